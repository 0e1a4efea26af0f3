"""Proposes the next trial's parameters. A proposal depends only on the trials so far, so any worker can compute it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from stratagem.errors import InputError
from stratagem.models.search_space import Params, SearchSpace, select_applicable, split_space_by_family
from stratagem.spec.model import Choices, Range
from stratagem.spec.tune import TuneSpec
from stratagem.tuning import grid
from stratagem.tuning.metropolis import MetropolisSampler
from stratagem.tuning.trial import Trial

optuna.logging.set_verbosity(optuna.logging.WARNING)


def require_sampler(spec: TuneSpec) -> None:
    """Raise `InputError` if the sampler in `spec` needs a package that is not installed."""
    if spec.sampler == "gp" and not find_spec("torch"):
        raise InputError(
            "`gp` needs PyTorch, which is not installed. Install the `gp` extra, or use `tpe`.",
            key=("tune", "sampler"),
        )


@dataclass(frozen=True)
class ParamProposer:
    """Proposes untried parameters from a search space."""

    spec: TuneSpec
    space: SearchSpace
    initial_points: Sequence[Params]
    sign: int
    """1 to maximize the score, -1 to minimize it."""
    previous_best: Params | None = None
    """The best parameters of an earlier search, which may lie outside `space`."""

    def __post_init__(self) -> None:
        require_sampler(self.spec)

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: _to_distribution(dimension) for name, dimension in self._effective_space.items()}

    @cached_property
    def _effective_space(self) -> SearchSpace:
        if self.spec.sampler != "grid":
            return self.space
        level_count = grid.compute_level_count(self.space, self.spec.trials)
        return {name: grid.build_axis(dimension, level_count) for name, dimension in self.space.items()}

    @property
    def direction(self) -> Literal["maximize", "minimize"]:
        return "maximize" if self.sign > 0 else "minimize"

    def propose_params(self, trials: Sequence[Trial]) -> dict[str, Any] | None:
        """Return parameters that none of `trials` has used, or None if a finite space is exhausted."""
        tried_points = {frozenset(trial.params.items()) for trial in trials}
        candidates = itertools.chain(
            self._iter_initial_points(), self._iter_sampled_points(trials), self._iter_all_points()
        )
        points = (select_applicable(params, params) for params in candidates)
        return next((params for params in points if frozenset(params.items()) not in tried_points), None)

    def compute_importances(self, trials: Sequence[Trial]) -> dict[str, float]:
        """Return each parameter's importance as a fraction, in descending order. Empty if all scores are equal."""
        finished = [trial for trial in trials if trial.finished]
        if len({trial.value for trial in finished}) < 2:
            return {}
        importances = optuna.importance.get_param_importances(
            self._create_study_copy(RandomSampler(), finished)
        )
        return {name: float(importance) for name, importance in importances.items()}

    def _iter_initial_points(self) -> Iterator[Params]:
        if self.previous_best is not None and self._is_in_space(self.previous_best):
            yield self.previous_best
        # These two samplers must cover the space uniformly.
        if self.spec.sampler not in ("random", "grid"):
            yield from self.initial_points

    def _is_in_space(self, params: Params) -> bool:
        try:
            self._to_frozen_trial(Trial(number=0, worker=0, params=dict(params), started=0))
        except KeyError, TypeError, ValueError:
            return False
        return True

    def _iter_sampled_points(self, trials: Sequence[Trial]) -> Iterator[Params]:
        """Yield points sampled in a copy of the study, so that discarding a duplicate has no side effect."""
        # Workers that shared one seed would all draw the same first trials.
        sampler_seed, fallback_seed = map(
            int, np.random.SeedSequence([self.spec.seed, len(trials)]).generate_state(2)
        )
        if sampler := self._create_sampler(sampler_seed):
            yield from self._draw_params(self._create_study_copy(sampler, trials), 3)
        yield from self._draw_params(self._create_study_copy(RandomSampler(seed=fallback_seed), []), 30)

    def _create_sampler(self, seed: int) -> BaseSampler | None:
        match self.spec.sampler:
            case "tpe":
                return TPESampler(seed=seed)
            case "gp":
                return GPSampler(seed=seed)
            case "metropolis":
                # The seed is fixed, so that the chain is the same each time it is derived from the trials.
                return MetropolisSampler(seed=self.spec.seed)
        return None

    def _create_study_copy(self, sampler: BaseSampler, trials: Sequence[Trial]) -> optuna.Study:
        study = optuna.create_study(sampler=sampler, direction=self.direction)
        study.add_trials(map(self._to_frozen_trial, trials))
        return study

    def _draw_params(self, study: optuna.Study, count: int) -> Iterator[Params]:
        for _ in range(count):
            yield study.ask(self.distributions).params

    def _to_frozen_trial(self, trial: Trial) -> FrozenTrial:
        # Samplers ignore a failed trial and would propose it again; a pruned one with no value ranks last.
        states = {"running": TrialState.RUNNING, "failed": TrialState.PRUNED}
        state = states.get(trial.state, TrialState.COMPLETE)
        distributions = select_applicable(self.distributions, trial.params)
        return create_trial(state=state, value=trial.value, params=trial.params, distributions=distributions)

    def _iter_all_points(self) -> Iterator[Params]:
        """Yield every point of a finite space, since random sampling rarely finds the last untried ones."""
        for branch in split_space_by_family(self._effective_space):
            axes = [grid.list_discrete_values(dimension) for dimension in branch.values()]
            yield from (dict(zip(branch, point, strict=True)) for point in itertools.product(*axes))


def _to_distribution(dimension: Range | Choices) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int) and isinstance(dimension.high, int):
        return IntDistribution(dimension.low, dimension.high, log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
