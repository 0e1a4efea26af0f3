"""Computes the shares that `share: reference` copies from another table."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stratagem.engine.expressions import infer_expression_type
from stratagem.engine.frames import to_table
from stratagem.engine.table import Table
from stratagem.errors import InputError, transform_issues
from stratagem.sampling.cells import build_cell_key_columns, count_cells
from stratagem.sampling.rules import Rule, resolve_rule_expressions

type ReferenceShares = dict[int, dict[str | None, float]]
"""Shares by rule index, and then by `each` value, or under None for a rule without `each`."""


def compute_reference_shares(reference: Any, table: Table, rules: Sequence[Rule]) -> ReferenceShares:
    """Return the share of `reference`'s rows in each segment of the rules that have `share: reference`.

    Args:
        reference: A `Table`, a user's data frame, or None.
        table: The table being sampled, to whose types the reference's `each` values are cast.
        rules: All of the sample's rules.

    Raises:
        InputError: A rule needs `reference`, and it is None, empty or lacks the rule's columns.
    """
    rule_indices = [index for index, rule in enumerate(rules) if rule.spec.share == "reference"]
    if not rule_indices:
        return {}
    if reference is None:
        raise InputError(
            "there is no table to copy from. Give `reference`.", key=("rules", rule_indices[0], "share")
        )
    reference_rules = [rules[index] for index in rule_indices]
    with transform_issues(lambda issue: replace(issue, key=("reference",))):
        source = reference if isinstance(reference, Table) else to_table(table.engine, reference)
        expressions = resolve_rule_expressions(source, reference_rules)
        # Values are matched as text, in which 1 and 1.0 differ, so the types must agree.
        values = {
            name: value.cast(infer_expression_type(table, name)) for name, value in expressions.values.items()
        }
        columns = build_cell_key_columns(replace(expressions, values=values))
        cells = count_cells(
            expressions.table.select(*(value.alias(name) for name, value in columns.items())), reference_rules
        ).get(None)
        if cells is None:
            raise InputError("the table has no rows, so it has no shares to copy.")
    shares = {}
    for reference_index, index in enumerate(rule_indices):
        matching_cells, cells_by_value = cells.find_segment_cells(reference_index)
        segments: dict[Any, Any] = {None: matching_cells} if cells_by_value is None else cells_by_value
        shares[index] = {
            value: cells.row_counts[segment_cells].sum() / cells.row_counts.sum()
            for value, segment_cells in segments.items()
        }
    return shares
