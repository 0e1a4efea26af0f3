"""The trial record that workers, MLflow and the report share. It does not import Optuna."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel

type TrialStatus = Literal["running", "complete", "pruned", "failed"]


class Trial(BaseModel, frozen=True):
    """One evaluation of a set of parameters."""

    number: int
    place: int = 0
    """The position in the search. It differs from `number` because an interrupted trial's rerun keeps it."""
    worker: int
    params: dict[str, Any]
    on_subsample: bool = False
    """Whether it ran on the subsample. Scores are comparable only between trials on the same rows."""
    started: float
    """In seconds since the epoch, like `ended`."""
    ended: float | None = None
    state: TrialStatus = "running"
    scores: tuple[float, ...] = ()
    """The score of each fold that was evaluated."""
    value: float | None = None
    """The mean score. For a pruned trial, the best trial's value plus the gap on the evaluated folds."""
    rounds: float | None = None
    """The number of rounds for a fit on all training rows, if the model uses early stopping."""
    cause: str | None = None
    """The error message, if it failed."""
    interrupted: bool = False
    """Whether it failed because its worker died, and not because of its parameters."""

    @property
    def finished(self) -> bool:
        """Whether it counts towards the budget."""
        return self.state in ("complete", "pruned")

    def as_started(self) -> Self:
        """Return a copy without the outcome, as the trial was when it started."""
        initial_fields = {"number", "place", "worker", "params", "on_subsample", "started"}
        return self.model_validate(self.model_dump(include=initial_fields))


def rank_trials(trials: Iterable[Trial], sign: int) -> list[Trial]:
    """Return the finished trials, best first. `sign` is 1 if a higher value is better, and -1 otherwise.

    Trials on all rows precede those on the subsample. The earlier trial wins a tie.
    """
    finished = (trial for trial in trials if trial.finished)
    return sorted(finished, key=lambda trial: (trial.on_subsample, -sign * (trial.value or 0), trial.place))


def find_best_trial(trials: Iterable[Trial], sign: int) -> Trial | None:
    """Return the best complete trial, or None if there is none."""
    return next((trial for trial in rank_trials(trials, sign) if trial.state == "complete"), None)


def find_improving_trials(trials: Iterable[Trial], sign: int) -> dict[int, Trial]:
    """Return each trial that was the best when it ended, by the number of trials finished at that time."""
    improving_trials, best_so_far = dict[int, Trial](), list[Trial]()
    trials_by_end_time = sorted(
        (trial for trial in trials if trial.finished), key=lambda trial: trial.ended or 0
    )
    for finished_count, trial in enumerate(trials_by_end_time, 1):
        if find_best_trial([*best_so_far, trial], sign) is trial:
            improving_trials[finished_count], best_so_far = trial, [trial]
    return improving_trials
