"""The interface that every model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset
from stratagem.models.runtime import Predictor
from stratagem.models.scaling import MAX_ONE_HOT_CATEGORIES
from stratagem.models.search_space import Params, SearchSpace
from stratagem.spec.model import Engine
from stratagem.tasks.metrics import ScoredRows
from stratagem.tasks.problem import Problem

type FoldResult = tuple[PartitionedDataset[ScoredRows], float | None]
"""The held-out rows with a trial's predictions and, if the trial stops early, its best training length, in the
unit of the `rounds` parameter of `ModelFamily.fit`."""

type FoldEvaluator = Callable[[Params], FoldResult]
"""Fits one trial's parameters on one fold."""


class ModelFamily(ABC):
    """A type of model, configured with the user's fixed `params`.

    A registered family's constructor takes the `ModelSpec`, and raises an InputError if it is invalid.
    """

    space: SearchSpace
    """The user's `search`, or else the family's default space without the fixed parameters."""
    initial_points: Sequence[Params]
    """Points in `space` that are often good, which a search tries first."""
    engine: Engine = "auto"
    """The engine that the user requested, or `local` if no other engine can fit this family."""
    local_only_reason: str | None = None
    """The estimator or parameter that Spark cannot fit, if there is one, formatted for an error message."""
    encoded_text_width: int = MAX_ONE_HOT_CATEGORIES // 4
    """The approximate number of input columns per text feature, for estimating memory use."""

    @abstractmethod
    def create_fold_evaluator(
        self, problem: Problem, train: EncodedDataset, held_out: EncodedDataset
    ) -> FoldEvaluator:
        """Prepare whatever the trials on one fold can share, and return the function that runs a trial."""

    @abstractmethod
    def fit(self, problem: Problem, train: EncodedDataset, params: Params, rounds: float | None) -> Predictor:
        """Fit the final predictor, which may train more slowly and precisely than a trial does.

        Args:
            problem: The task and the metric.
            train: The training rows.
            params: The chosen point in `space`.
            rounds: The training length that the fold evaluators returned, or None if they did not stop early.
        """

    def may_bias_predictions(self, params: Params) -> bool:
        """Return whether a fit with `params` may miss the weighted mean label, as one that reweights classes does."""
        return False
