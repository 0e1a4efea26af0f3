"""Fits the `Scaling` for models that cannot take nulls, categories or unstandardised values."""

from functools import partial
from typing import Any, Literal

import numpy as np

from stratagem.engine.partitions import add_elementwise
from stratagem.engine.statistics import Moments, round_statistic
from stratagem.models.encoding import EncodedBlock, EncodedDataset
from stratagem.models.runtime.scaling import ScaledInput, Scaling

MAX_ONE_HOT_CATEGORIES = 100
"""The limit per feature. Its less frequent values, like unseen ones, are 0 in every indicator."""
LONG_TAIL_DEVIATIONS = 6
"""A feature with a value beyond this many standard deviations from its mean also gets a logarithmic input."""


def fit_scaling(train: EncodedDataset) -> Scaling:
    """Choose the inputs for each feature: category indicators, standardised values and a null indicator."""

    def compute_statistics(block: EncodedBlock) -> list[Any]:
        return [np.isnan(block.matrix).sum(axis=0), *map(Moments.from_values, block.matrix.T)]

    null_counts, *column_moments = train.partitions.map_reduce(compute_statistics, add_elementwise)
    columns = train.transform.columns
    varying_indices = {
        index
        for index, moments in enumerate(column_moments)
        if columns[index].type != "text" and moments.minimum < moments.maximum
    }
    long_tail_indices = [index for index in sorted(varying_indices) if _has_long_tail(column_moments[index])]
    log_moments = (
        train.partitions.map_reduce(partial(_compute_log_moments, long_tail_indices), add_elementwise)
        if long_tail_indices
        else []
    )
    log_moments_by_index = dict(zip(long_tail_indices, log_moments, strict=True))
    inputs = []
    for index, column in enumerate(columns):
        inputs += [
            ScaledInput(index, "equals", code)
            for code in range(min(len(column.vocabulary), MAX_ONE_HOT_CATEGORIES))
        ]
        if index in varying_indices:
            inputs.append(_build_standardized_input(index, "plain", column_moments[index]))
        if index in log_moments_by_index:
            inputs.append(_build_standardized_input(index, "log", log_moments_by_index[index]))
        if null_counts[index]:
            inputs.append(ScaledInput(index, "null"))
    # Libraries require at least one column, even if no feature varies.
    return Scaling(inputs or [ScaledInput(0, "equals", np.inf)])


def _has_long_tail(moments: Moments) -> bool:
    max_deviation = max(moments.maximum - moments.mean, moments.mean - moments.minimum)
    return max_deviation > LONG_TAIL_DEVIATIONS * (moments.std or 1.0)


def _compute_log_moments(column_indices: list[int], block: EncodedBlock) -> list[Moments]:
    return [Moments.from_values(np.arcsinh(block.matrix[:, index])) for index in column_indices]


def _build_standardized_input(
    column_index: int, form: Literal["plain", "log"], moments: Moments
) -> ScaledInput:
    low, high = round_statistic(moments.minimum), round_statistic(moments.maximum)
    return ScaledInput(column_index, form, moments.mean, moments.std or 1.0, low, high)
