"""Expands measure definitions into output columns, and orders derived measures by their dependencies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stratagem.errors import IssueCollector
from stratagem.spec.measure import MeasureSpec, describe_column_excess
from stratagem.spec.time import Duration
from stratagem.sql.references import references_column


@dataclass(frozen=True)
class MeasureColumn:
    """One column: a measure at one of its windows."""

    name: str
    measure: MeasureSpec
    window: Duration | None
    measure_name: str
    """The name of the measure, without the window's suffix."""


def expand_windows(measures: Mapping[str, MeasureSpec]) -> list[MeasureColumn]:
    """Return one column for each window of each measure.

    Raises:
        InputError: There are too many columns, or two have the same name, ignoring case.
    """
    columns, issues = {}, IssueCollector()
    if limit_message := describe_column_excess(measures):
        issues.add_issue(limit_message)
    for name, measure in measures.items():
        for suffix, window in measure.get_windows().items():
            if (column_name := name + suffix).lower() in columns:
                issues.add_issue(f"two measures produce a column named `{column_name}`. Rename one.", name)
            columns[column_name.lower()] = MeasureColumn(column_name, measure, window, name)
    issues.raise_if_any()
    return list(columns.values())


def group_by_dependency_level(derived: list[MeasureColumn]) -> Iterator[list[MeasureColumn]]:
    """Yield the `derived` measures in levels, each of which refers only to earlier levels.

    Measures in a dependency cycle are yielded last, and the engine rejects them.
    """
    while derived:
        level = [
            column
            for column in derived
            if not any(references_column(column.measure.expr, other.name) for other in derived)
        ]
        yield level or derived
        derived = [column for column in derived if level and column not in level]
