"""Several model families, searched as one space."""

from collections.abc import Mapping
from functools import cache
from itertools import zip_longest
from typing import Any

from stratagem.errors import InputError
from stratagem.models.encoding import EncodedDataset
from stratagem.models.families.base import FoldEvaluator, FoldResult, ModelFamily
from stratagem.models.runtime import Predictor
from stratagem.models.search_space import FAMILY_PARAM, Params
from stratagem.spec.model import Choices, Range
from stratagem.tasks.problem import Problem


class CompositeFamily(ModelFamily):
    """A choice among families. A trial has a `kind` and that family's parameters, prefixed as in `mlp.l2`."""

    def __init__(self, families: Mapping[str, ModelFamily]) -> None:
        """Combine `families`, whose keys become the values of `kind`.

        Raises:
            InputError: The families require different engines.
        """
        self._families = families
        name_by_engine = {family.engine: name for name, family in families.items() if family.engine != "auto"}
        if len(name_by_engine) > 1:
            raise InputError(
                f"one search has one engine, but `{name_by_engine['spark']}` asks for spark and "
                f"`{name_by_engine['local']}` is local. Remove `engine: spark`, or give each its own experiment."
            )
        self.engine = next(iter(name_by_engine), "auto")
        self.encoded_text_width = max(family.encoded_text_width for family in families.values())
        space: dict[str, Range | Choices] = {FAMILY_PARAM: tuple(families)}
        for name, family in families.items():
            space |= _add_family_prefix(name, family.space)
        self.space = space
        points_by_family = [
            [
                {FAMILY_PARAM: name, **_add_family_prefix(name, point)}
                for point in family.initial_points or [_get_default_params(family)]
            ]
            for name, family in families.items()
        ]
        # Round robin, so that a short search tries every family.
        self.initial_points = [
            point for points in zip_longest(*points_by_family) for point in points if point
        ]

    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        @cache
        def get_family_evaluator(name: str) -> FoldEvaluator:
            return self._families[name].create_fold_evaluator(problem, train, held_out)

        def evaluate_params(params: Params) -> FoldResult:
            return get_family_evaluator(params[FAMILY_PARAM])(_strip_family_prefix(params))

        return evaluate_params

    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Predictor:
        return self._families[params[FAMILY_PARAM]].fit(problem, train, _strip_family_prefix(params), rounds)

    def may_bias_predictions(self, params: Params) -> bool:
        return self._families[params[FAMILY_PARAM]].may_bias_predictions(_strip_family_prefix(params))


def _add_family_prefix(family_name: str, params: Params) -> dict[str, Any]:
    return {f"{family_name}.{name}": value for name, value in params.items()}


def _strip_family_prefix(params: Params) -> Params:
    return {name.partition(".")[2]: value for name, value in params.items() if name != FAMILY_PARAM}


def _get_default_params(family: ModelFamily) -> Params:
    """Return the midpoint of each range in the family's space, and the first of each list of choices."""
    return {
        name: dimension.midpoint if isinstance(dimension, Range) else dimension[0]
        for name, dimension in family.space.items()
    }
