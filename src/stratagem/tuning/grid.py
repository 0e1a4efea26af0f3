"""Discretizes a search space that may contain ranges into a grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stratagem.models.search_space import SearchSpace, split_space_by_family
from stratagem.spec.model import Choices, Range

_MIN_LEVELS = 3


def compute_level_count(space: SearchSpace, trial_count: int) -> int:
    """Return the most values per range for which `trial_count` trials cover the grid, and at least 3."""

    def count_points(level_count: int) -> int:
        return sum(
            math.prod(len(build_axis(dimension, level_count)) for dimension in branch.values())
            for branch in split_space_by_family(space)
        )

    level_count, point_count = _MIN_LEVELS, 0
    while point_count < (point_count := count_points(level_count + 1)) <= trial_count:
        level_count += 1
    return level_count


def build_axis(dimension: Range | Choices, level_count: int) -> Choices:
    """Return a list of choices unchanged, or up to `level_count` evenly spaced values of a range, bounds included."""
    if not isinstance(dimension, Range):
        return dimension
    low, high = dimension.low, dimension.high
    values = (
        np.geomspace(low, high, level_count) if dimension.log else np.linspace(low, high, level_count)
    ).tolist()
    if not (isinstance(low, int) and isinstance(high, int)):
        return tuple(float(f"{value:.12g}") for value in values)
    # On a log scale the first values would round to the same integer, so each is at least `low + index`.
    return tuple(
        dict.fromkeys(min(max(round(value), low + index), high) for index, value in enumerate(values))
    )


def list_discrete_values(dimension: Range | Choices) -> Sequence[Any]:
    """Return all values of a list or an integer range. Return no values for a continuous range."""
    if not isinstance(dimension, Range):
        return dimension
    low, high = dimension.low, dimension.high
    return range(low, high + 1) if isinstance(low, int) and isinstance(high, int) else ()
