"""Encoding of examples as numeric matrices: fits a `Transform` and applies it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.statistics import Moments, find_top_values, round_statistic
from stratagem.models.examples import Examples
from stratagem.models.runtime import Column, Predictor, Transform
from stratagem.models.runtime.model import run_predictor
from stratagem.tasks.metrics import ScoredRows

MAX_VOCABULARY = 1000


class EncodedBlock(NamedTuple):
    """One encoded partition. `matrix` has a column per feature, with NaN for null."""

    matrix: FloatArray
    label: FloatArray
    weight: FloatArray


@dataclass(frozen=True)
class EncodedDataset:
    """Transformed examples, with either their fit weights or their sample weights."""

    transform: Transform
    partitions: PartitionedDataset[EncodedBlock]

    @classmethod
    def encode_for_training(cls, examples: PartitionedDataset[Examples]) -> Self:
        """Fit a transform to `examples`, and encode them with their fit weights."""
        transform = fit_transform(examples)
        return cls(
            transform,
            examples.map(
                lambda partition: EncodedBlock(
                    transform(partition.features), partition.label, partition.fit_weight
                )
            ).persist(),
        )

    @classmethod
    def encode_for_scoring(cls, examples: PartitionedDataset[Examples], transform: Transform) -> Self:
        """Encode `examples` with an existing `transform` and their sample weights."""
        blocks = examples.map(
            lambda partition: EncodedBlock(
                transform(partition.features), partition.label, partition.sample_weight
            )
        )
        return cls(transform, blocks.persist())

    @cached_property
    def partition_sizes(self) -> list[int]:
        return list(self.partitions.map_collect(lambda block: len(block.label)))

    @property
    def row_count(self) -> int:
        return sum(self.partition_sizes)

    @cached_property
    def majority_class_count(self) -> int:
        """The number of rows of the most frequent class."""
        counts = self.partitions.map_reduce(
            lambda block: Counter(dict(enumerate(np.bincount(block.label.astype(int)))))
        )
        return int(max(counts.values()))

    def predict_with(self, predictor: Predictor) -> PartitionedDataset[ScoredRows]:
        """Return the rows with the uncalibrated predictions of `predictor`."""
        return self.partitions.map(
            lambda block: ScoredRows(block.label, run_predictor(predictor, block.matrix), block.weight)
        )


def fit_transform(examples: PartitionedDataset[Examples]) -> Transform:
    """Determine each feature's type and mean, and each text feature's vocabulary."""
    stats_by_name = examples.map_reduce(
        lambda partition: {
            name: _ColumnStats.from_series(name, values) for name, values in partition.features.items()
        },
        lambda left, right: {name: left[name] + right[name] for name in left},
    )
    text_names = [name for name, stats in stats_by_name.items() if stats.type == "text"]

    def select_text_columns(partition: Examples) -> dict[str, pd.Series]:
        return {name: partition.features[name] for name in text_names}

    vocabularies = (
        find_top_values(examples, select_text_columns, MAX_VOCABULARY, lambda partition: partition.user)
        if text_names
        else {}
    )
    columns = []
    for name, stats in stats_by_name.items():
        vocabulary = vocabularies[name].values if name in text_names else ()
        columns.append(Column(name, stats.type, round_statistic(stats.moments.mean), vocabulary))
    return Transform(columns)


@dataclass(frozen=True)
class _ColumnStats:
    """The type and moments of one feature, which add up over partitions."""

    type: Literal["number", "whole", "boolean", "text"]
    moments: Moments

    @classmethod
    def from_series(cls, name: str, values: pd.Series) -> Self:
        is_boolean = pd.api.types.infer_dtype(values) == "boolean"
        if not (is_boolean or pd.api.types.is_numeric_dtype(values)):
            return cls("text", Moments())
        numbers = Column(name, "number").encode(values)
        is_fractional = (np.round(numbers) != numbers) & np.isfinite(numbers)
        return cls(
            "boolean" if is_boolean else "number" if is_fractional.any() else "whole",
            Moments.from_values(numbers),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(other.type if self.type == "whole" else self.type, self.moments + other.moments)
