"""A Metropolis-Hastings sampler for Optuna."""

import math
from bisect import bisect_left, insort
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

_STARTUP_TRIALS = 10
"""The number of trials that are sampled uniformly before the random walk starts."""
_STEP_SIZE_RANGE = (0.02, 0.4)
"""The minimum and maximum standard deviation of a step, as fractions of each range."""
_RESTART_PROBABILITY, _CATEGORY_SWITCH_PROBABILITY = 0.1, 0.25
"""The probability that a step is a uniform restart, and that it changes a given categorical parameter."""
_TEMPERATURE = 1.0


class MetropolisSampler(BaseSampler):
    """A random-walk sampler that accepts a worse point with a probability that decreases with the gap.

    Every proposal is symmetric, so a move is accepted with probability `exp(-gap / temperature)`. The gap is
    measured in ranks among the trials so far: the objective's units do not matter, and the walk cools as
    trials concentrate near the best. The chain is derived from the study, so it can be resumed or shared by
    workers.

    Args:
        seed: The random seed. None draws one from the operating system.
    """

    def __init__(self, *, seed: int | None = None) -> None:
        self._entropy = np.random.SeedSequence(seed).entropy

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        self._raise_error_if_multi_objective(study)
        # All of a trial's parameters share the restart decision and the step size.
        restart_draw, step_size_draw = self._create_rng(trial.number).random(2)
        current = (
            None
            if trial.number < _STARTUP_TRIALS or restart_draw < _RESTART_PROBABILITY
            else self.get_current_trial(study)
        )
        has_same_distribution = current and current.distributions.get(param_name) == param_distribution
        origin = (
            param_distribution.to_internal_repr(current.params[param_name])
            if current and has_same_distribution
            else None
        )
        rng = self._create_rng(trial.number, *param_name.encode())
        if isinstance(param_distribution, CategoricalDistribution):
            proposal = _propose_category(len(param_distribution.choices), origin, rng)
        else:
            assert isinstance(param_distribution, FloatDistribution | IntDistribution)
            step_size = _STEP_SIZE_RANGE[0] * (_STEP_SIZE_RANGE[1] / _STEP_SIZE_RANGE[0]) ** step_size_draw
            proposal = _propose_number(param_distribution, origin, step_size, rng)
        return param_distribution.to_external_repr(proposal)

    def get_current_trial(self, study: Study) -> FrozenTrial | None:
        """Return the chain's current state, or None if no trial is complete.

        A failed or pruned trial counts as a rejected move.
        """
        trials = study.get_trials(deepcopy=False)
        sign = 1 if study.direction == StudyDirection.MINIMIZE else -1
        # An exponential draw exceeds a gap with probability exp(-gap).
        tolerances = _TEMPERATURE * self._create_rng().standard_exponential(len(trials))
        current, current_loss, losses = None, math.inf, list[float]()
        for trial, tolerance in zip(trials, tolerances, strict=True):
            if trial.state != TrialState.COMPLETE or trial.value is None:
                continue
            insort(losses, loss := sign * trial.value)
            if bisect_left(losses, loss) - bisect_left(losses, current_loss) <= tolerance:
                current, current_loss = trial, loss
        return current

    def _create_rng(self, *key: int) -> np.random.Generator:
        """Return a generator for `key`. Workers that share a seed draw different values, since trial numbers differ."""
        return np.random.default_rng(np.random.SeedSequence(self._entropy, spawn_key=key))


def _propose_category(choice_count: int, origin: float | None, rng: np.random.Generator) -> float:
    """Return a choice's index: uniform if `origin` is None, else `origin` or occasionally another."""
    if origin is None or choice_count == 1:
        return int(rng.integers(choice_count))
    return (
        (origin + int(rng.integers(1, choice_count))) % choice_count
        if rng.random() < _CATEGORY_SWITCH_PROBABILITY
        else origin
    )


def _propose_number(
    distribution: FloatDistribution | IntDistribution,
    origin: float | None,
    step_size: float,
    rng: np.random.Generator,
) -> float:
    """Return a Gaussian step from `origin` on the distribution's scale, reflected at its bounds.

    `step_size` is the standard deviation as a fraction of the range. If `origin` is None, the value is
    uniform.
    """
    scale, unscale = (math.log, math.exp) if distribution.log else (float, float)
    # Widen a discrete range by half a step on each side, or its bounds would be drawn half as often.
    half_step = (distribution.step or 0) / 2
    low, high = scale(distribution.low - half_step), scale(distribution.high + half_step)
    if origin is None or distribution.single():
        fraction = rng.random()
    else:
        start = scale(origin + rng.uniform(-half_step, half_step))
        fraction = 1 - abs(1 - ((start - low) / (high - low) + step_size * rng.normal()) % 2)
    value = unscale(low + fraction * (high - low))
    if distribution.step:
        value = distribution.low + round((value - distribution.low) / distribution.step) * distribution.step
    return min(max(value, distribution.low), distribution.high)
