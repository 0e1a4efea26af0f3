"""The in-memory form of examples, for training and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stratagem.arrays import FloatArray


@dataclass(frozen=True)
class Examples:
    """One partition of examples, as columns of equal length."""

    features: pd.DataFrame
    label: FloatArray
    """The output of `Task.encode_labels`: a number, or the index of the example's class."""
    user: NDArray[Any]
    sample_weight: FloatArray
    """How much of the population the example represents. Metrics are weighted by it."""
    fit_weight: FloatArray
    """The example's weight in the training loss."""
    time: NDArray[np.datetime64]
    label_known_at: NDArray[np.datetime64]
    """When the example's horizon ends. Like `time`, it is in UTC, and NaT in a plain table."""

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, mask: NDArray[np.bool_]) -> Self:
        return type(self)(*(getattr(self, field.name)[mask] for field in fields(self)))

    @classmethod
    def concat(cls, partitions: Sequence[Self]) -> Self:
        columns = (
            np.concatenate([getattr(partition, field.name) for partition in partitions])
            for field in fields(cls)[1:]
        )
        return cls(pd.concat([partition.features for partition in partitions], ignore_index=True), *columns)

    def count_classes(self, classes: Sequence[Any]) -> NDArray[np.intp]:
        """Return the number of examples of each of `classes`."""
        return np.bincount(self.label.astype(int), minlength=len(classes))
