"""Expands `each` into one measure for each of a column's most frequent values in the training period."""

from collections.abc import Mapping
from datetime import datetime

from stratagem.datasets.naming import generate_unique_name
from stratagem.datasets.training_facts import select_training_facts
from stratagem.engine.expressions import (
    infer_expression_type,
    parse_condition,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.facts.batches import USER
from stratagem.facts.table import Facts, with_user_and_time
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.sql import functions as F
from stratagem.sql.quoting import quote_identifier_if_needed, to_sql_literal

_MAX_EACH_VALUES = 10
_LITERAL_TYPES = ("string", "boolean", "byte", "short", "integer", "long")
"""Values of other types are compared as strings."""


def expand_each(
    measures: Mapping[str, MeasureSpec],
    facts: Mapping[str, Facts],
    until: datetime | None,
    min_user_count: int = MIN_USERS_PER_VALUE,
) -> dict[str, MeasureSpec]:
    """Return `measures`, with each one that has `each` replaced by one measure per value.

    Args:
        measures: The definitions, by name.
        facts: The facts of each source.
        until: The time of the last training example. If None, `each` is validated and removed, and no row is read.
        min_user_count: A value that fewer users hold gets no measure.

    Raises:
        InputError: `each` or `where` is invalid, or no value has enough users.
    """
    expanded: dict[str, MeasureSpec] = {}
    for name, measure in measures.items():
        if not (measure.each and measure.source):
            expanded[name] = measure
            continue
        source = facts[measure.source]
        rows = with_user_and_time(select_training_facts(source, until) if until else source.table)
        with prefix_issue_keys(name, "each"):
            has_literal_type = infer_expression_type(rows, measure.each).name in _LITERAL_TYPES
        base_fields = measure.model_dump(exclude={"each"}, exclude_none=True)
        if until is None:
            expanded[name] = MeasureSpec(**base_fields)
            continue
        sql = _to_subexpression(measure.each, rows)
        sql = sql if has_literal_type else f"string({sql})"
        if measure.where:
            with prefix_issue_keys(name, "where"):
                rows = rows.where(parse_condition(rows, measure.where))
        counts = rows.aggregate(
            F.count_rows().alias("row_count"),
            F.count_distinct(USER).alias("user_count"),
            by=[F.expr(sql).alias("value")],
        ).where(F.isnotnull("value") & (F.col("user_count") >= min_user_count))
        values = [
            row.value
            for row in counts.order_by(F.col("row_count").desc(), "value", limit=_MAX_EACH_VALUES).collect()
        ]
        if not values:
            raise InputError(
                f"`{measure.each}` has no value that {min_user_count} or more users hold in the training "
                "period, and a rarer value could identify a user. Use a coarser column, or one measure with "
                "`where` per value.",
                key=(name, "each"),
            )
        for value in values:
            where = f"{sql} = {to_sql_literal(value)}"
            if measure.where:
                where = f"{_to_subexpression(measure.where, rows)} AND {where}"
            expanded[generate_unique_name([name, value], [*measures, *expanded])] = MeasureSpec(
                **base_fields | {"where": where}
            )
    return expanded


def _to_subexpression(sql: str, rows: Table) -> str:
    """Return `sql` quoted or in parentheses, so that it can be an operand."""
    return quote_identifier_if_needed(sql) if sql.lower() in map(str.lower, rows.columns) else f"({sql})"
