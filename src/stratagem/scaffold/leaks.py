"""Detects columns that leak the label, such as a cancellation reason in a churn table."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stratagem.scaffold.tables import TableSample
from stratagem.tasks.multiclass import MAX_CLASSES

_MAX_CATEGORY_COUNT = 60
_MIN_ROWS = 10
"""With fewer rows per value, or outside the majority class, a column can match the label by chance."""
_MAX_ERROR_RATIO = 0.01
"""A column leaks if it misclassifies at most this fraction of the rows that a constant prediction does."""


def find_leaking_columns(table: TableSample, label: str, columns: Iterable[str]) -> dict[str, str]:
    """Return the reason for each of `columns` that predicts the `label` column almost perfectly."""
    if table.count_distinct(label) > MAX_CLASSES:
        return {}
    has_label = table.get_codes(label) >= 0
    classes = table.get_codes(label)[has_label]
    class_sizes = np.bincount(classes)
    minority_count = len(classes) - class_sizes.max()
    if minority_count < _MIN_ROWS:
        return {}

    def predicts_label(groups: NDArray[np.integer | np.bool_]) -> bool:
        counts = np.zeros((int(groups.max()) + 1, len(class_sizes)), np.int64)
        np.add.at(counts, (groups.astype(np.int64), classes), 1)
        return bool(len(classes) - counts.max(axis=1).sum() <= _MAX_ERROR_RATIO * minority_count)

    def is_specific_to_one_class(is_non_null: NDArray[np.bool_]) -> bool:
        """Return whether the column is non-null for most rows of one class, and for no other class."""
        counts = np.bincount(classes[is_non_null], minlength=len(class_sizes))
        return np.count_nonzero(counts) == 1 and bool(
            counts.max() >= max(_MIN_ROWS, class_sizes[counts.argmax()] / 2)
        )

    reasons = {}
    for name in columns:
        codes = table.get_codes(name)[has_label] + 1
        is_categorical = table.count_distinct(name) <= min(_MAX_CATEGORY_COUNT, len(codes) / _MIN_ROWS)
        if predicts_label(codes > 0) or is_specific_to_one_class(codes > 0):
            reasons[name] = f"whether it is null leaks `{label}`"
        # In a high-cardinality column, the most frequent value may be a null placeholder such as 0 or `n/a`.
        elif predicts_label(codes if is_categorical else codes == np.bincount(codes).argmax()):
            reasons[name] = f"its values leak `{label}`"
    return reasons
