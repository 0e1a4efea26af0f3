"""Draws a weighted, class-stratified subsample of a fold's rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stratagem.models.examples import Examples

_MIN_CLASS_FRACTION = 0.2
"""A class keeps all its rows, or at least this fraction of an equal share of the subsample."""


def draw_subsample(
    examples: Examples, mask: NDArray[np.bool_], fraction: float, classes: Sequence[Any], seed: int
) -> Examples:
    """Return a subsample in which rare classes are oversampled, and reweighted to compensate.

    Args:
        examples: One partition's examples.
        mask: The rows to sample from.
        fraction: The approximate fraction of those rows to keep.
        classes: The label's classes, or an empty sequence for regression.
        seed: The random seed.
    """
    row_indices = np.random.default_rng(seed).permutation(np.flatnonzero(mask))
    row_classes = examples.label[row_indices].astype(int) if classes else np.zeros(len(row_indices), int)
    class_counts = np.bincount(row_classes, minlength=1)
    min_quota = _MIN_CLASS_FRACTION * fraction * len(row_indices) / len(class_counts)
    quotas = np.minimum(class_counts, np.ceil(np.maximum(fraction * class_counts, min_quota))).astype(int)
    weight_factor = np.zeros(len(examples))
    for class_index in np.flatnonzero(class_counts):
        weight_factor[row_indices[row_classes == class_index][: quotas[class_index]]] = (
            fraction * class_counts[class_index] / quotas[class_index]
        )
    subsample, weight_factor = examples[weight_factor > 0], weight_factor[weight_factor > 0]
    return replace(
        subsample,
        sample_weight=subsample.sample_weight * weight_factor,
        fit_weight=subsample.fit_weight * weight_factor,
    )
