"""Logs each trial of a search as a child run, and the best scores on the parent run."""

from collections.abc import Mapping, Sequence

from mlflow import MlflowClient
from mlflow.entities import Metric
from mlflow.entities import Run as MlflowRun

from stratagem.tracking.batch import log_batch
from stratagem.tracking.connection import Connection, suppress_deleted_run
from stratagem.tracking.tags import PARENT_RUN_TAG
from stratagem.tuning.trial import Trial

_MLFLOW_STATUSES = {"running": "RUNNING", "complete": "FINISHED", "pruned": "FINISHED", "failed": "FAILED"}


class TrialRunLogger:
    """Logs the trials of the study `study_name` as children of the run `parent_run_id`."""

    def __init__(
        self, connection: Connection, experiment_id: str, parent_run_id: str, study_name: str, metric: str
    ) -> None:
        self._client, self._catalog = connection.get_client(), connection.catalog
        self._experiment_id, self._parent_run_id = experiment_id, parent_run_id
        self._study_name, self._metric = study_name, metric
        self._active_run_ids: dict[int, str] = {}
        """The child runs that this logger has started and not ended, by trial number."""

    def log_trial(self, trial: Trial) -> None:
        """Record that `trial` has started or ended, even if a worker that has since died started it."""
        child_id = self._active_run_ids.get(trial.number)
        if child_id is None and trial.state != "running":
            children = self._search_children(
                f"tags.study = '{self._study_name}'", f"tags.trial = '{trial.number}'"
            )
            child_id = children[0].info.run_id if children else None
        with suppress_deleted_run():
            self._write_child_run(trial, child_id)

    def log_best_trials(self, best_trials: Mapping[int, Trial]) -> None:
        """Log the curve of the best score on the parent run. A point that is logged twice is stored once.

        Args:
            best_trials: Each trial that improved the best score, by the number of trials finished at that time.
        """
        points = [
            Metric(f"cv/{self._metric}", trial.value or 0, int((trial.ended or 0) * 1000), finished_count)
            for finished_count, trial in best_trials.items()
        ]
        best_trial = best_trials[max(best_trials)]
        # MLflow skips a point that it has, but fails if another worker inserts the same point concurrently.
        with self._catalog.acquire_mutex("mlflow best trial"):
            self._client.log_batch(self._parent_run_id, points)
            tags = {"best_trial": best_trial.number, "best_params": best_trial.params}
            log_batch(self._client, self._parent_run_id, tags=tags)

    def sync_trials(self, trials: Sequence[Trial]) -> None:
        """Make the child runs match `trials`, even if a worker died or the search was reused from another run."""
        unmatched_trials = {(self._study_name, str(trial.number)): trial for trial in trials}
        for child in self._search_children():
            tags = child.data.tags
            trial = unmatched_trials.pop((tags.get("study", ""), tags.get("trial", "")), None)
            if trial is None and "study" in tags:
                # The run started its own search before another run's became reusable.
                self._client.delete_run(child.info.run_id)
            elif trial and child.info.status != _get_mlflow_status(trial):
                self._write_child_run(trial, child.info.run_id)
        for trial in unmatched_trials.values():
            self._write_child_run(trial, None)

    def _search_children(self, *conditions: str) -> list[MlflowRun]:
        return search_child_runs(self._client, self._experiment_id, self._parent_run_id, *conditions)

    def _write_child_run(self, trial: Trial, child_id: str | None) -> None:
        """Update the child run `child_id` from `trial`, or create one if `child_id` is None."""
        state_tags = {"state": trial.state} | ({"cause": trial.cause} if trial.cause else {})
        if child_id is None:
            tags = {PARENT_RUN_TAG: self._parent_run_id, "study": self._study_name}
            tags |= {"trial": str(trial.number), "worker": str(trial.worker)}
            tags |= {"rows": "subsample" if trial.on_subsample else "all"}
            child_id = self._client.create_run(
                self._experiment_id, int(trial.started * 1000), tags, f"trial-{trial.number}"
            ).info.run_id
        fold_scores = {f"cv/{self._metric}_fold_{fold}": score for fold, score in enumerate(trial.scores, 1)}
        log_batch(
            self._client,
            child_id,
            metrics={f"cv/{self._metric}": trial.value} | fold_scores,
            params={} if self._active_run_ids.pop(trial.number, None) else trial.params,
            tags=state_tags,
        )
        if trial.ended is None:
            self._active_run_ids[trial.number] = child_id
        else:
            self._client.set_terminated(child_id, _get_mlflow_status(trial), int(trial.ended * 1000))


def search_child_runs(
    client: MlflowClient, experiment_id: str, parent_run_id: str, *conditions: str
) -> list[MlflowRun]:
    """Return all children of `parent_run_id` that match `conditions`, which are in MLflow's filter syntax."""
    filter_string = " AND ".join([f"tags.`{PARENT_RUN_TAG}` = '{parent_run_id}'", *conditions])
    page = client.search_runs([experiment_id], filter_string)
    children = list(page)
    while page.token:
        page = client.search_runs([experiment_id], filter_string, page_token=page.token)
        children += page
    return children


def _get_mlflow_status(trial: Trial) -> str:
    return "KILLED" if trial.interrupted else _MLFLOW_STATUSES[trial.state]
