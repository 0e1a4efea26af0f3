"""Imputation, one-hot encoding and standardisation, for models that cannot take the transform's output directly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .transform import FloatArray

BLOCK_ROWS = 4096
"""With this many rows at a time, a network's activations fit in the CPU cache."""


class ScaledInput(NamedTuple):
    """One input column of the model: `(form(value) - centre) / spread`, and 0 for a null."""

    place: int
    """The index of the feature in the transform's matrix."""
    form: Literal["plain", "log", "null", "equals"]
    centre: float = 0.0
    """For `equals`, the category's code."""
    spread: float = 1.0
    low: float = 0.0
    high: float = 0.0
    """`low` and `high` are the extremes of the training values, which replace the infinities."""


@dataclass(frozen=True)
class Scaling:
    """Maps the transform's matrix to a finite matrix with one column for each of `inputs`."""

    inputs: Sequence[ScaledInput]

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Any]]) -> Self:
        return cls([ScaledInput(*row) for row in rows])

    def __call__(self, matrix: FloatArray) -> FloatArray:
        scaled = np.empty((len(matrix), len(self.inputs)))
        for form, (
            input_indices,
            feature_indices,
            (center, spread, low, high),
        ) in self._inputs_by_form.items():
            values = matrix[:, feature_indices]
            if form in ("null", "equals"):
                scaled[:, input_indices] = np.isnan(values) if form == "null" else values == center
                continue
            values = np.arcsinh(values) if form == "log" else values
            if not np.isfinite(values).all():
                values = np.nan_to_num(values, nan=center, neginf=low, posinf=high)
            scaled[:, input_indices] = values / spread - center / spread
        return scaled

    def iter_blocks(self, matrix: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield the row slice and scaled values of each block, since the whole scaled matrix may be very wide."""
        for start in range(0, len(matrix), BLOCK_ROWS):
            yield slice(start, start + BLOCK_ROWS), self(matrix[start : start + BLOCK_ROWS])

    @cached_property
    def _inputs_by_form(self) -> dict[str, tuple[list[int], list[int], FloatArray]]:
        """For each form, the indices of its inputs, the indices of their features, and their statistics."""
        groups = {}
        for form in {column.form for column in self.inputs}:
            columns = {index: column for index, column in enumerate(self.inputs) if column.form == form}
            statistics = np.array([column[2:] for column in columns.values()], np.float64).T
            groups[str(form)] = list(columns), [column.place for column in columns.values()], statistics
        return groups
