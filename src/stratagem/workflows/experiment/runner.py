"""Runs an experiment's steps, for both Airflow and the command line, and decides which outputs are reused."""

import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from importlib import import_module
from importlib.metadata import version
from operator import attrgetter
from typing import Any
from uuid import uuid4

from stratagem.catalog.steps import StepOutput, StepRecord
from stratagem.errors import InputError, format_unknown_name
from stratagem.progress import report_progress
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.storage.directories import parse_model_directory
from stratagem.workflows.experiment.launcher import start_launcher
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.experiment.step_outputs import list_step_directories
from stratagem.workflows.experiment.termination import close_orphaned_runs, end_run, fail_run
from stratagem.workspace import Workspace

# Each step, with the keys of the experiment that it reads and no earlier step does. The last two also
# depend on the current champion, so they are never reused. A step's module is imported only to
# run it: every Airflow task is a new process, and most need few of the libraries.
STEPS: dict[str, set[str] | None] = {
    "labels": {"cohort", "examples", "label", "task", "context", "split"},
    "stratify": {"segments", "stratify"},
    "features": {"features", "slices"},
    "tune": {"model", "tune"},
    "train": {"gate.metric"},
    "evaluate": None,
    "register": None,
}


def start_run(
    workspace: Workspace,
    name: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    replay: str | None = None,
    origin: Mapping[str, str] | None = None,
    lock_name: str | None = None,
) -> Run:
    """Pin the definitions and the facts, and create the run in MLflow and in the catalog.

    Args:
        workspace: The project.
        name: The name of the experiment.
        overrides: Values by key, such as `tune.trials`, that replace those in the experiment's file.
        replay: The id of an earlier run whose pin to use.
        origin: MLflow tags that identify what started the run.
        lock_name: If one process runs all steps, the lock that it holds until it exits.
    """
    from stratagem.workflows.experiment import pins
    from stratagem.workflows.experiment.recording import create_mlflow_run

    with workspace.acquire_shared_lock():
        _require_champion_files(workspace, name)
        pin = (
            pins.create_replay_pin(workspace, name, replay, overrides)
            if replay
            else workspace.run_with_fallback(lambda: pins.create_pin(workspace, name, overrides))
        )
        experiment_id = workspace.tracker.open_experiment(name)
        pin = pin.model_copy(
            update={"mlflow_experiment": experiment_id, "origin": dict(origin or {}), "holder": lock_name}
        )
        close_orphaned_runs(workspace)
        run = create_mlflow_run(workspace, name, pin, origin or {})
        workspace.catalog.runs.create_run(run.id, name, pin)
    return run


def run_step(run: Run, step_name: str) -> None:
    """Compute or reuse one step, and record its output. For `tune`, this selects the best of the workers' trials."""
    started, steps = time.time(), run.workspace.catalog.steps
    step: Step[Any] = import_module(f"stratagem.workflows.experiment.{step_name}").STEP
    with run.workspace.acquire_shared_lock():
        run.require_data()
        run.require_outputs()
        reusable_step = _find_reusable_step(run, step_name)
        output = reusable_step.parse_output(step.output_type) if reusable_step else _compute_step(run, step)
        step.record(run, output)
        if step_name == "tune" and (features_step := steps.find_step(run.id, "features")):
            # The search started in other processes, when the `features` step finished.
            started = features_step.finished_at
        steps.create_step(
            run.id,
            output,
            fingerprint=_compute_step_fingerprint(run, step_name),
            seconds=time.time() - started,
            is_reused=reusable_step is not None,
        )
    if step_name == list(STEPS)[-1]:
        end_run(run)


def create_study(run: Run) -> int:
    """Create the study unless a search can be reused, and return the number of workers to start."""
    if _find_reusable_step(run, "tune") is None:
        from stratagem.workflows.experiment import tune

        with run.workspace.acquire_shared_lock(), run.pin.experiment.locate_issues():
            run.require_outputs()
            tune.create_study(run)
    return run.experiment.tune.workers


def run_worker(run: Run, index: int) -> None:
    """Run the tuning worker with the zero-based `index`, unless a search can be reused."""
    if _find_reusable_step(run, "tune") is None:
        from stratagem.workflows.experiment import tune

        with run.workspace.acquire_shared_lock(), run.pin.experiment.locate_issues():
            run.require_outputs()
            tune.run_search_worker(run, index)


def run_experiment(
    workspace: Workspace,
    name: str,
    overrides: Mapping[str, Any] | None = None,
    *,
    until: str | None = None,
    replay: str | None = None,
) -> dict[str, Any]:
    """Run an experiment with no scheduler, and return its summary.

    Args:
        workspace: The project.
        name: The name of the experiment.
        overrides: As for `start_run`.
        until: The last step to run. By default, all steps run.
        replay: As for `start_run`.
    """
    if until and until not in STEPS:
        raise InputError(f"There is {format_unknown_name('step', until, STEPS)}")
    with workspace.acquire_shared_lock(), workspace.catalog.acquire_mutex(lock_name := f"run {uuid4().hex}"):
        run = start_run(workspace, name, overrides, replay=replay, lock_name=lock_name)
        run_steps(run, until)
    from stratagem.workflows.experiment.summary import summarize_run

    return summarize_run(run)


def run_steps(run: Run, until: str | None = None) -> None:
    """Run the steps up to and including `until` in this process, with local processes as the tuning workers."""
    step_names = list(STEPS)[: list(STEPS).index(until) + 1 if until else None]
    try:
        needs_search = "tune" in step_names and _find_reusable_step(run, "tune") is None
        with start_launcher(run) if needs_search else nullcontext() as launcher:
            for name in step_names:
                with report_progress(name):
                    if name == "tune" and launcher and _find_reusable_step(run, name) is None:
                        from stratagem.workflows.experiment import tune

                        run.workspace.release_local_engine()
                        create_study(run)
                        with run.pin.experiment.locate_issues():
                            tune.run_local_workers(run, launcher)
                    run_step(run, name)
        if until:
            end_run(run)
    except BaseException as error:
        fail_run(run, error)
        raise


def _compute_step[Output: StepOutput](run: Run, step: Step[Output]) -> Output:
    """Return the output of `step`. If it needs Spark, only this step is repeated there."""
    run.workspace.select_engine(experiments=[run.pin.experiment])

    def compute_output() -> Output:
        with run.pin.experiment.locate_issues():
            return step.compute(run)

    return run.workspace.run_with_fallback(compute_output)


def _require_champion_files(workspace: Workspace, name: str) -> None:
    """Fail before the search, rather than at the gate, if the champion cannot be loaded."""
    has_missing_models = any(map(parse_model_directory, workspace.missing_directories.paths))
    if has_missing_models and (champion := workspace.tracker.registry.get_aliases(name).get("champion")):
        workspace.require_model_files(champion.uri, champion.number)


def _compute_step_fingerprint(run: Run, name: str) -> str:
    """Return a hash of the inputs of the step `name`. It is unique to the run if the step is never reused."""
    keys_by_step = list(STEPS.values())[: list(STEPS).index(name) + 1]
    if None in keys_by_step:
        return compute_fingerprint(name, run.id)
    keys = {key for step_keys in keys_by_step for key in step_keys or ()}
    if not run.project.sources[run.experiment.label.source].user:
        # The features decide which rows are duplicates, and therefore the split.
        keys.add("features")
    return compute_fingerprint(
        name,
        version("stratagem"),
        run.project.model_dump(mode="json", exclude={"schedule"}),
        {key: attrgetter(key)(run.experiment) for key in keys},
        run.pin.captures,
        run.pin.copies,
        run.pin.forgotten,
    )


def _find_reusable_step(run: Run, name: str) -> StepRecord | None:
    """Return a finished step `name` with the same inputs, or None if there is none whose files all exist.

    The run's own step takes precedence, and then the earliest.
    """
    steps, missing_paths = run.workspace.catalog.steps, run.workspace.missing_directories.paths
    if original_id := run.pin.replay_of:
        # A replay recomputes every step except the search, whose result depends on the workers' timing.
        is_same_search = name == "tune" and _has_same_search_inputs(run, Run.open(run.workspace, original_id))
        records = steps.list_steps([run.id, original_id] if is_same_search else [run.id], name)
        records.sort(key=lambda record: record.run_id != run.id)
    else:
        records = steps.list_by_fingerprint(
            _compute_step_fingerprint(run, name), preferred_run_id=run.id, limit=None if missing_paths else 1
        )
    if missing_paths:
        records = [record for record in records if missing_paths.isdisjoint(list_step_directories(record))]
    return next(iter(records), None)


def _has_same_search_inputs(replay: Run, original: Run) -> bool:
    """Compare the definitions, since another release of Stratagem may have computed the stored fingerprint."""
    original_spec_pin = replay.pin.model_copy(update={"experiment": original.pin.experiment})
    original_fingerprint = _compute_step_fingerprint(replace(replay, pin=original_spec_pin), "tune")
    return original_fingerprint == _compute_step_fingerprint(replay, "tune")
