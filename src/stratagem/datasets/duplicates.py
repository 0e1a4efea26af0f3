"""Gives the copies of a row one `user`, in a plain table that has none.

The split, the folds and the confidence intervals all group by `user`, so each then treats the copies as one row.
"""

from collections.abc import Sequence
from math import gcd, prod, sqrt

from stratagem.cohorts.history import History
from stratagem.datasets.features import (
    get_referenced_row_columns,
    get_usable_columns,
    resolve_context_columns,
)
from stratagem.engine.expressions import (
    hash_columns,
)
from stratagem.engine.table import Table
from stratagem.spec.experiment import ExperimentSpec
from stratagem.sql import functions as F
from stratagem.sql.types import (
    DOUBLE,
    LONG,
    STRING,
)

_KEY, _GROUP_USER = "_feature_hash", "_group_user"
_MAX_NATURAL_COMBINATIONS = 32
"""Features that allow at most this many combinations repeat them naturally."""
_LARGE_GROUP_ROWS, _LARGE_GROUP_SHARE = 50, 0.01
"""A group of equal rows is large if it reaches either."""
_MIN_UNIQUE_SHARE = 0.8
"""A column is unique if its distinct count is at least this share of the row count."""


def group_duplicate_rows(history: History, examples: Table, experiment: ExperimentSpec) -> Table:
    """Return `examples` with one `user` for each group of copies. Every other row keeps its `user`."""
    source = history.project.spec.sources[experiment.label.source]
    if source.user:
        return examples
    features = [
        *resolve_context_columns(history, experiment),
        *get_referenced_row_columns(history, experiment, experiment.features.explicit_measures),
    ]
    row_count, cardinalities = _count_values(examples, list(dict.fromkeys(features)))
    if prod(cardinalities.values()) <= _MAX_NATURAL_COMBINATIONS:
        return examples
    keyed = examples.with_column(_KEY, hash_columns(examples, cardinalities))
    groups = _aggregate_groups(keyed, get_usable_columns(history, experiment))
    groups = groups.checkpoint(history.scratch, "duplicates")
    group_count, sizes = groups.compute(F.count_rows(), F.collect_set("size"))
    is_dense = _is_dense(group_count, list(cardinalities.values()))
    # A common divisor of all group sizes shows that every row was copied.
    if group_count == row_count or (is_dense and gcd(*sizes) == 1):
        return examples
    candidates = _drop_natural_groups(groups, row_count, group_count, is_dense)
    if not _has_copied_labels(candidates, examples):
        candidates = candidates.where(F.col("has_identical_rows"))
    return (
        keyed.join(candidates.select(_KEY, _GROUP_USER), [_KEY], "left")
        .with_column("user", F.coalesce(_GROUP_USER, "user"))
        .select(*examples.columns)
    )


def _count_values(examples: Table, features: Sequence[str]) -> tuple[int, dict[str, int]]:
    """Return the count of labelled rows, and the distinct count of each feature.

    Row numbers and unique text are omitted: they differ between copies, and do not stop a model from memorising one.
    """
    if not features:
        return 0, {}
    types = [examples.schema[name].type for name in features]
    # With one distinct count per feature, Spark would copy each row at its full width for each of them.
    entries = (
        F.struct(
            index=F.lit(index),
            hash=hash_columns(examples, [name]),
            number=(F.col(name) if types[index].is_integral else F.lit(None)).cast(LONG),
        )
        for index, name in enumerate(features)
    )
    values = examples.where(F.isnotnull("label")).select(F.explode(F.array(*entries)).alias("entry"))
    values = values.select(*map(F.col("entry").get_field, ("index", "hash", "number")))
    statistics = values.aggregate(
        F.count_rows(), F.count_distinct("hash"), F.max("number").cast(DOUBLE) - F.min("number"), by=["index"]
    )
    row_count, cardinalities = 0, {}
    for index, row_count, distinct_count, value_range in sorted(statistics.collect()):
        is_serial = types[index].is_integral and (value_range or 0) < 2 * row_count
        is_unique = distinct_count >= _MIN_UNIQUE_SHARE * row_count
        if not (is_unique and (is_serial or types[index] == STRING)):
            cardinalities[features[index]] = distinct_count
    return row_count, cardinalities


def _aggregate_groups(keyed: Table, row_columns: Sequence[str]) -> Table:
    """Return one row for each combination of feature values."""
    by_label = keyed.where(F.isnotnull("label")).aggregate(
        F.count_rows().alias("size"),
        F.count_distinct(hash_columns(keyed, row_columns)).alias("distinct_rows"),
        F.min("user").alias(_GROUP_USER),
        by=[_KEY, "label"],
    )
    return by_label.aggregate(
        F.sum("size").alias("size"),
        F.count_rows().alias("label_count"),
        F.sum(F.col("size") * (F.col("size") - 1)).alias("equal_label_pairs"),
        F.bool_or(F.col("distinct_rows") < F.col("size")).alias("has_identical_rows"),
        F.min(_GROUP_USER).alias(_GROUP_USER),
        by=[_KEY],
    )


def _is_dense(group_count: int, cardinalities: Sequence[int]) -> bool:
    """Return whether half of the features' combinations occur, and no single feature almost identifies a group."""
    return prod(cardinalities) <= 2 * group_count and max(cardinalities) <= 0.75 * group_count


def _drop_natural_groups(groups: Table, row_count: int, group_count: int, is_dense: bool) -> Table:
    """Return the groups of several rows, except the large ones that copying does not explain."""
    size = F.col("size")
    is_large = size >= min(_LARGE_GROUP_ROWS, _LARGE_GROUP_SHARE * row_count)
    # Such as the rows in which every feature has its default value.
    is_outlier = size > 10 * row_count / group_count
    is_natural = is_large & (F.lit(is_dense) | is_outlier | (F.col("label_count") > 1))
    return groups.where((size > 1) & ~is_natural)


def _has_copied_labels(groups: Table, examples: Table) -> bool:
    """Return whether labels differ within `groups` significantly less than half as often as between random rows.

    This distinguishes copies that have their own row numbers from different rows whose features are equal by chance.
    """
    size = F.col("size")
    repeat_count, observed_disagreements = groups.compute(
        F.sum(size - 1), F.sum(size - 1 - F.col("equal_label_pairs") / size)
    )
    if not repeat_count:
        return False
    label_counts = examples.where(F.isnotnull("label")).count_by("label")
    agreement = label_counts.compute(F.sum(F.call("pow", "count", 2)) / F.call("pow", F.sum("count"), 2))[0]
    expected_disagreements = repeat_count * (1 - agreement)
    return bool(observed_disagreements + 2 * sqrt(expected_disagreements) < expected_disagreements / 2)
