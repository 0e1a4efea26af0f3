"""The worker loop, which runs in an Airflow task or in a local process."""

import math
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any

from stratagem.errors import EngineError, ExecutorError
from stratagem.tuning.study import SharedStudy, TrialCallback
from stratagem.tuning.trial import Trial
from stratagem.tuning.validation import FoldScore

type Objective = Callable[[Trial], Iterable[FoldScore]]
"""Yields a trial's score on each fold."""

PRUNING_MARGIN = 0.001
"""A trial is pruned if it is worse than the best by more than this fraction of the best's score."""


def run_trials(
    study: SharedStudy,
    worker: int,
    load_objective: Callable[[], Objective],
    on_trial: TrialCallback,
    *,
    exclusive: bool = False,
) -> None:
    """Run trials until finished and running trials fill the budget.

    Args:
        study: The shared study.
        worker: This worker's index.
        load_objective: Loads the data and returns the objective. It is not called if no trial is left to run.
        on_trial: Called when a trial starts and when it ends.
        exclusive: Revoke all other workers' attempts first.
    """
    with study.register_worker(worker, on_trial, exclusive=exclusive) as attempt:
        objective = None
        while trial := study.start_trial(attempt):
            objective = objective or load_objective()
            study.finish_trial(attempt, trial, _evaluate_trial(study, objective, trial))


def _evaluate_trial(study: SharedStudy, objective: Objective, trial: Trial) -> dict[str, Any]:
    """Score `trial` until it completes, fails or is pruned, and return its outcome as `Trial` fields."""
    scores: list[float] = []
    rounds: list[float] = []
    for score in _iter_scores_or_error(objective, trial):
        if isinstance(score, str):
            return {"state": "failed", "scores": tuple(scores), "cause": score}
        scores.append(score.value)
        rounds += [score.rounds] if score.rounds else []
        reference = study.plan.get_pruning_reference(trial, study.list_trials())
        if reference and reference.value is not None and len(scores) < len(reference.scores):
            reference_mean = fmean(reference.scores[: len(scores)])
            gap = fmean(scores) - reference_mean
            if -study.plan.proposer.sign * gap > PRUNING_MARGIN * abs(reference_mean):
                return {"state": "pruned", "scores": tuple(scores), "value": reference.value + gap}
    outcome = {"state": "complete", "scores": tuple(scores), "value": fmean(scores)}
    return outcome | {"rounds": fmean(rounds) if rounds else None}


def _iter_scores_or_error(objective: Objective, trial: Trial) -> Iterable[FoldScore | str]:
    """Yield fold scores, or an error message. Model errors are caught; database and Spark errors propagate."""
    try:
        for fold, score in enumerate(objective(trial), 1):
            yield score if math.isfinite(score.value) else f"It scored {score.value} on fold {fold}."
    except EngineError, ExecutorError:
        raise
    except Exception as error:
        yield f"{type(error).__name__}: {error}".strip()
