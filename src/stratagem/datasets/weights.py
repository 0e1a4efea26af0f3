"""Computes fit weights, which keep the rules' emphasis on groups and undo their shift of the label distribution."""

from collections.abc import Sequence

from stratagem.datasets.columns import FIT_WEIGHT
from stratagem.engine.table import Table
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import (
    DOUBLE,
    DecimalType,
)

_GROUP_COLUMN = "_group"
_MAX_OUTCOMES = 200


def with_fit_weights(
    sample: Table, cell_columns: Sequence[Column], outcome_columns: Sequence[str], is_classification: bool
) -> Table:
    """Return `sample` with `FIT_WEIGHT`, which is `sample_weight` rescaled to mean 1 within each group.

    Rows are in one group if, for every outcome, they would be in the same cell when both had that outcome.

    Args:
        sample: The stratified training examples.
        cell_columns: The expressions that determine a row's cell.
        outcome_columns: The label and the columns that give it, if `cell_columns` read any of them.
        is_classification: Whether the label has classes.
    """
    table = sample.with_column(_GROUP_COLUMN, F.lit(0))
    original_outcomes = {f"_outcome_{index}": F.col(name) for index, name in enumerate(outcome_columns)}
    group_hash = F.xxhash64(_GROUP_COLUMN, *cell_columns, *(column.is_null() for column in cell_columns))
    if outcome_columns:
        table = table.with_columns(original_outcomes)
        for values in _select_representative_outcomes(
            sample, cell_columns, outcome_columns, is_classification
        ):
            hypothetical_outcome = {
                name: F.lit(value).cast(sample.schema[name].type)
                for name, value in zip(outcome_columns, values, strict=True)
            }
            table = table.with_columns(hypothetical_outcome).with_column(_GROUP_COLUMN, group_hash)
        table = table.with_columns(
            dict(zip(outcome_columns, map(F.col, original_outcomes), strict=True))
        ).drop(*original_outcomes)
    else:
        table = table.with_column(_GROUP_COLUMN, group_hash)
    # Unlike a sum of doubles, a sum of decimals does not depend on the order of the rows.
    mean = F.avg(F.col("sample_weight").cast(DecimalType(30, 12))).cast(DOUBLE)
    means = table.aggregate(mean.alias(FIT_WEIGHT), by=[_GROUP_COLUMN])
    weighted = table.join(means, [_GROUP_COLUMN], "inner", is_other_small=True).drop(_GROUP_COLUMN)
    return weighted.with_column(FIT_WEIGHT, F.coalesce(F.try_divide("sample_weight", FIT_WEIGHT), F.lit(0.0)))


def _select_representative_outcomes(
    sample: Table, cell_columns: Sequence[Column], outcome_columns: Sequence[str], is_classification: bool
) -> list[tuple[object, ...]]:
    """Return at most `_MAX_OUTCOMES` outcomes: the minimum and maximum of each cell, per class if any."""
    fields = {f"outcome_{index}": name for index, name in enumerate(outcome_columns)}
    outcome = F.struct(**fields)
    keys = [*cell_columns, *([F.col("label")] if is_classification else [])]
    cells = sample.aggregate(F.array(F.min(outcome), F.max(outcome)).alias("_extremes"), by=keys)
    extremes = cells.select(F.explode("_extremes").alias("_outcome"))
    outcomes = (
        extremes.select(*map(F.col("_outcome").get_field, fields)).distinct().order_by(*fields).collect()
    )
    return outcomes[:: -(-len(outcomes) // _MAX_OUTCOMES)]
