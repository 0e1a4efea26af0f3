"""Cross-validates trials, one fold at a time."""

from collections.abc import Iterator
from functools import cache, cached_property
from threading import Lock
from typing import NamedTuple

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset
from stratagem.models.examples import Examples
from stratagem.models.families.base import FoldEvaluator, ModelFamily
from stratagem.tasks.problem import Problem
from stratagem.tuning.folds import Fold
from stratagem.tuning.subsample import draw_subsample
from stratagem.tuning.trial import Trial

ROUNDS_GROWTH_EXPONENT = 0.25
"""More rows allow more rounds before overfitting. The round count scales with this power of the row count."""


class FoldScore(NamedTuple):
    """A fold's metric value and, with early stopping, its round count scaled to all training rows."""

    value: float
    rounds: float | None = None


class CrossValidation:
    """Scores trials on folds. An instance is thread-safe.

    Each fold has its own feature transform, fitted on first use and only on that fold's training rows.
    """

    def __init__(
        self,
        family: ModelFamily,
        problem: Problem,
        examples: PartitionedDataset[Examples],
        folds: PartitionedDataset[list[Fold]],
        subsample_fraction: float | None = None,
    ) -> None:
        self._family, self._problem, self._examples = family, problem, examples
        self._folds, self._subsample_fraction = folds, subsample_fraction
        sizes = list(
            folds.map_collect(lambda partition_folds: (len(partition_folds), len(partition_folds[0].train)))
        )
        self._fold_count, self._row_count = sizes[0][0], sum(row_count for _, row_count in sizes)
        self._get_prepared_fold, self._prepare_lock = cache(self._prepare_fold), Lock()

    def __call__(self, trial: Trial) -> Iterator[FoldScore]:
        """Yield the score of `trial` on each fold. A fold is fitted only when its score is requested."""
        # A finalist was already scored on the subsample's folds, and one full-size fold is enough to rank it.
        is_finalist = self._subsample_fraction and not trial.on_subsample
        for fold in range(1 if is_finalist else self._fold_count):
            with self._prepare_lock:
                evaluate_fold, rounds_factor = self._get_prepared_fold(fold, trial.on_subsample)
            predictions, rounds = evaluate_fold(trial.params)
            yield FoldScore(self._problem.metric.compute(predictions), rounds and rounds * rounds_factor)

    def _prepare_fold(self, fold: int, on_subsample: bool) -> tuple[FoldEvaluator, float]:
        """Return the fold's evaluator, and the factor that scales its round count to all training rows."""
        if on_subsample:
            train_examples, held_out_examples = map(
                PartitionedDataset.from_partitions, self._subsamples[2 * fold : 2 * fold + 2]
            )
        else:
            train_examples = self._examples.map(
                lambda partition, partition_folds: partition[partition_folds[fold].train], self._folds
            )
            held_out_examples = self._examples.map(
                lambda partition, partition_folds: partition[partition_folds[fold].held_out], self._folds
            )
        train = EncodedDataset.encode_for_training(train_examples)
        held_out = EncodedDataset.encode_for_scoring(held_out_examples, train.transform)
        return self._family.create_fold_evaluator(self._problem, train, held_out), (
            self._row_count / train.row_count
        ) ** ROUNDS_GROWTH_EXPONENT

    @cached_property
    def _subsamples(self) -> list[Examples]:
        """The training and held-out subsamples of each fold, alternating.

        Their size is bounded, so they are collected into this process with either engine.
        """
        fraction = self._subsample_fraction or 1
        classes, seed = self._problem.task.classes, self._problem.seed

        def draw_subsamples(partition: Examples, partition_folds: list[Fold]) -> list[Examples]:
            masks = (mask for fold in partition_folds for mask in (fold.train, fold.held_out))
            return [draw_subsample(partition, mask, fraction, classes, seed) for mask in masks]

        return [
            Examples.concat(partition_subsamples)
            for partition_subsamples in zip(
                *self._examples.map_collect(draw_subsamples, self._folds), strict=True
            )
        ]
