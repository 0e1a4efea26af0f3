"""The Optuna study that all workers share. It keeps the trial budget exact across worker crashes and retries."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Self
from uuid import uuid4

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState, create_trial

from stratagem.catalog import database
from stratagem.catalog.catalog import Catalog
from stratagem.models.search_space import select_applicable
from stratagem.spec.settings import Settings
from stratagem.tuning.plan import SearchPlan, TrialRequest
from stratagem.tuning.trial import Trial, TrialStatus

type TrialCallback = Callable[[Trial], None]
"""Called with a trial when it starts and when it ends."""

_OPTUNA_STATES: dict[TrialStatus, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}
_INTERRUPTED_OUTCOME = {
    "state": "failed",
    "interrupted": True,
    "cause": "Its worker stopped before it ended.",
}
_MAX_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class WorkerAttempt:
    """One execution of a worker. A later attempt of the same worker revokes this one's write access."""

    worker: int
    token: str
    on_trial: TrialCallback


class SharedStudy:
    """A study whose writes are serialized by one catalog lock, which is released if its holder dies."""

    def __init__(self, settings: Settings, catalog: Catalog, name: str, plan: SearchPlan) -> None:
        """Open an existing study. Use `create` if it may not exist."""
        self.plan = plan
        self._catalog, self._name = catalog, name
        self._storage = _create_storage(settings, skip_table_creation=True, skip_compatibility_check=True)
        self._study = optuna.load_study(study_name=name, storage=self._storage)
        self._id = self._storage.get_study_id_from_name(name)
        self._finished_trials: dict[int, Trial] = {}

    @classmethod
    def create(cls, settings: Settings, catalog: Catalog, name: str, plan: SearchPlan) -> Self:
        """Open the study `name`, creating it if necessary. Optuna's schema creation is not concurrency-safe."""
        with catalog.acquire_mutex("optuna schema"):
            database.connect_database(settings, "optuna").dispose()
            optuna.create_study(
                storage=_create_storage(settings),
                study_name=name,
                direction=plan.proposer.direction,
                load_if_exists=True,
            )
        return cls(settings, catalog, name, plan)

    def list_trials(self) -> list[Trial]:
        return [self._parse_trial(frozen_trial) for frozen_trial in self._study.get_trials(deepcopy=False)]

    @contextmanager
    def register_worker(
        self, worker: int, on_trial: TrialCallback, *, exclusive: bool = False
    ) -> Iterator[WorkerAttempt]:
        """Start and yield an attempt of `worker`, and fail the trial that its previous attempt left running.

        Args:
            worker: The worker's index.
            on_trial: Called when the attempt starts or ends a trial.
            exclusive: Also revoke all other workers' attempts, and fail their running trials.
        """
        attempt = WorkerAttempt(worker, uuid4().hex, on_trial)
        # Other workers test this lock to determine whether the attempt is alive.
        with self._catalog.acquire_mutex(attempt.token):
            with self._acquire_lock():
                tokens = {} if exclusive else self._get_attempt_tokens()
                self._study.set_user_attr("attempts", tokens | {str(worker): attempt.token})
                self._fail_orphaned_trials(attempt, lambda owner: exclusive or owner == worker)
            yield attempt

    def start_trial(self, attempt: WorkerAttempt) -> Trial | None:
        """Start and return the next trial, waiting for running trials if the plan requires it.

        Returns:
            The trial, or None if the search needs no more trials or `attempt` has been revoked.
        """
        start_time = time.monotonic()
        while True:
            with self._acquire_lock():
                if not self._is_current_attempt(attempt):
                    return None
                trials = self.list_trials()
                action = self.plan.get_next_action(trials)
                if isinstance(action, TrialRequest):
                    return self._create_trial(attempt, len(trials), action)
                if self._fail_orphaned_trials(attempt, self._is_dead):
                    continue
            if action == "stop":
                return None
            time.sleep(min(0.02 + (time.monotonic() - start_time) / 10, _MAX_POLL_SECONDS))

    def finish_trial(self, attempt: WorkerAttempt, trial: Trial, outcome: dict[str, Any]) -> None:
        """Update `trial` with the fields in `outcome`, unless `attempt` has been revoked."""
        with self._acquire_lock():
            if not self._is_current_attempt(attempt):
                return
            ended_trial = self._store_outcome(trial, outcome)
        attempt.on_trial(ended_trial)

    def _create_trial(self, attempt: WorkerAttempt, number: int, request: TrialRequest) -> Trial:
        trial = Trial(number=number, worker=attempt.worker, started=time.time(), **request._asdict())
        # One transaction, so that a crash cannot leave a trial without its worker or its parameters.
        self._storage.create_new_trial(
            self._id,
            create_trial(
                state=TrialState.RUNNING,
                params=trial.params,
                distributions=select_applicable(self.plan.proposer.distributions, trial.params),
                user_attrs={"trial": trial.model_dump(mode="json")},
            ),
        )
        # Still under the lock, or a retry could report the trial's end before its start.
        attempt.on_trial(trial)
        return trial

    def _store_outcome(self, trial: Trial, outcome: dict[str, Any]) -> Trial:
        ended_trial = trial.model_copy(update=outcome | {"ended": time.time()})
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number)
        self._storage.set_trial_user_attr(trial_id, "trial", ended_trial.model_dump(mode="json"))
        values = None if ended_trial.value is None else [ended_trial.value]
        self._storage.set_trial_state_values(trial_id, _OPTUNA_STATES[ended_trial.state], values)
        return ended_trial

    def _fail_orphaned_trials(self, attempt: WorkerAttempt, is_worker_dead: Callable[[int], bool]) -> bool:
        """Mark the running trials of dead workers as interrupted, and return whether there were any."""
        orphaned_trials = [
            trial for trial in self.list_trials() if trial.state == "running" and is_worker_dead(trial.worker)
        ]
        for trial in orphaned_trials:
            attempt.on_trial(self._store_outcome(trial, _INTERRUPTED_OUTCOME))
        return bool(orphaned_trials)

    def _is_dead(self, worker: int) -> bool:
        """Return whether `worker` has released its liveness lock, and if so revoke its attempt.

        A worker that has only lost its connection also counts as dead, so it must not write again.
        """
        tokens = self._get_attempt_tokens()
        if (token := tokens.pop(str(worker), None)) and self._catalog.is_locked(token):
            return False
        self._study.set_user_attr("attempts", tokens)
        return True

    def _parse_trial(self, frozen_trial: FrozenTrial) -> Trial:
        if not frozen_trial.state.is_finished():
            # An outcome is written before Optuna's state, and is valid only once the state is written too.
            return Trial.model_validate(frozen_trial.user_attrs["trial"]).as_started()
        if frozen_trial.number not in self._finished_trials:
            self._finished_trials[frozen_trial.number] = Trial.model_validate(
                frozen_trial.user_attrs["trial"]
            )
        return self._finished_trials[frozen_trial.number]

    def _is_current_attempt(self, attempt: WorkerAttempt) -> bool:
        return self._get_attempt_tokens().get(str(attempt.worker)) == attempt.token

    def _get_attempt_tokens(self) -> dict[str, str]:
        return dict(self._study.user_attrs.get("attempts", {}))

    def _acquire_lock(self) -> AbstractContextManager[None]:
        return self._catalog.acquire_mutex(f"study {self._name}")


def _create_storage(settings: Settings, **options: Any) -> RDBStorage:
    return RDBStorage(settings.get_database_url("optuna"), database.get_engine_options(settings), **options)
