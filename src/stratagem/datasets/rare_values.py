"""Removes values that could identify a user from a stratification report, which `forget` does not erase."""

from collections.abc import Sequence
from dataclasses import replace

from stratagem.engine.table import Table
from stratagem.sampling import Report, Rule
from stratagem.sampling.cells import build_cell_key_columns, count_cells
from stratagem.sampling.report import ValueReport
from stratagem.sampling.rules import resolve_rule_expressions
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.sql import functions as F


def merge_rare_values(report: Report, examples: Table, rules: Sequence[Rule]) -> Report:
    """Return `report` with one entry for each rule's `each` values that too few users of `examples` hold."""
    rule_reports = list(report.rules)
    for index, rule in enumerate(rules):
        if values := rule_reports[index].values:
            common_values = _find_common_values(examples, rule)
            merged = [value for value in values if value.value in common_values]
            if rare_values := [value for value in values if value.value not in common_values]:
                available_count, sampled_count = (
                    sum(value.available for value in rare_values),
                    sum(value.got for value in rare_values),
                )
                merged.append(
                    ValueReport(
                        f"({len(rare_values):,} rare value{'s' * (len(rare_values) > 1)})",
                        available_count,
                        sampled_count,
                    )
                )
            rule_reports[index] = replace(rule_reports[index], values=tuple(merged))
    return replace(report, rules=tuple(rule_reports))


def _find_common_values(examples: Table, rule: Rule) -> set[str]:
    """Return the values of `rule`'s `each` that enough users hold, formatted as in the report."""
    columns = build_cell_key_columns(resolve_rule_expressions(examples, [rule]))
    common_cells = (
        examples.aggregate(
            F.count_distinct("user").alias("user_count"),
            by=[value.alias(name) for name, value in columns.items()],
        )
        .where(F.col("user_count") >= MIN_USERS_PER_VALUE)
        .drop("user_count")
    )
    return {
        value
        for cells in count_cells(common_cells, [rule]).values()
        for value in cells.find_segment_cells(0)[1] or ()
    }
