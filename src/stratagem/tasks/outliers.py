"""Detection of label values that come from a totals row or a missing-value code, and would change the task."""

from collections.abc import Mapping
from math import isclose
from typing import Any

_MIN_ROWS = 10
"""With fewer rows, no value counts as an outlier."""
_MAX_OUTLIER_SHARE = 0.05


def describe_binary_outliers(value_counts: Mapping[Any, int]) -> str | None:
    """Describe the rare values that make an otherwise binary label look like another task.

    Args:
        value_counts: The row count of each label value.

    Returns:
        A predicate for a sentence about the label ("is 0 or 1 in all but ..."), or None if there are no outliers.
    """
    row_count = sum(value_counts.values())
    by_frequency = sorted(value_counts, key=lambda value: (-value_counts[value], value))
    if len(by_frequency) < 3 or row_count < _MIN_ROWS or value_counts[by_frequency[1]] < 2:
        return None
    (low, high), outliers = sorted(by_frequency[:2]), by_frequency[2:]
    outlier_count = sum(value_counts[value] for value in outliers)
    if outlier_count > (max(1, _MAX_OUTLIER_SHARE * row_count) if (low, high) == (0, 1) else 1):
        return None
    if not isinstance(low, str):
        # If the label is a Poisson count, the frequencies of its first two values predict that of the third.
        expected_count = value_counts[high] ** 2 / (2 * value_counts[low])
        is_count = high == low + 1 and value_counts.get(high + 1, 0) > expected_count / 20
        if is_count or (high - low != 1 and (low, high) != (-1, 1)):
            return None
    return (
        f"is {low!r} or {high!r} in all but {outlier_count:,} of {row_count:,} rows, where it is "
        f"{', '.join(map(repr, outliers[:3]))}, as in a totals row or a code for a missing value"
    )


def describe_total(nonzero_count: int, total: float, maximum: float) -> str | None:
    """Describe the `maximum` of a numeric label if it is the sum of all other values, and otherwise return None.

    Args:
        nonzero_count: The number of rows whose label is not 0.
        total: The sum of all labels, including `maximum`.
        maximum: The greatest label.
    """
    if nonzero_count >= _MIN_ROWS and maximum > 0 and isclose(total, 2 * maximum, rel_tol=1e-6):
        return f"is {maximum!r} in one row, which is the sum of all other rows, as in a totals row"
    return None
