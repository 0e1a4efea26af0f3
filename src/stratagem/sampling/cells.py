"""The first scan, which finds a table's cells and counts the rows in each.

A cell is the set of rows that agree on every rule's condition and on every `each` column.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stratagem.arrays import IntArray
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sampling.rules import Rule, RuleExpressions
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import to_numpy
from stratagem.sql.column import Column
from stratagem.sql.types import BINARY, FLOAT, STRING, DataType

MAX_CELLS = 50_000
"""The maximum number of cells in one sample."""

MAX_VALUES_BY_CELLS = 100_000_000
"""The solver's time grows with the cells times the values of a rule's `each`."""

MAX_CELLS_OVER_GROUPS = 1_000_000

_BITS_PER_WORD = 62


def build_hashable_sql(name: str, data_type: DataType) -> str:
    """Return SQL that converts column `name` to a hashable type, so that equal numbers of any width hash equally."""
    if data_type.is_integral:
        return f"bigint({name})"
    if data_type == FLOAT:
        return f"double({name})"
    return name if data_type.is_comparable else f"string({name})"


def build_cell_key_columns(expressions: RuleExpressions, group: Column | None = None) -> dict[str, Column]:
    """Return the columns that determine a row's cell, by the names that `count_cells` expects.

    The `matches<n>` columns are bit masks of the rules' conditions, the `value<n>` columns are the `each` columns,
    and `group_value` is `group`, if it is given.
    """
    conditions = expressions.conditions
    columns = {}
    # Grouping by one bit mask is faster than grouping by many Booleans.
    for word_index, start in enumerate(range(0, max(len(conditions), 1), _BITS_PER_WORD)):
        bits = [
            f"if({condition.sql}, {2**bit}L, 0L)"
            for bit, condition in enumerate(conditions[start : start + _BITS_PER_WORD])
        ]
        columns[f"matches{word_index}"] = F.expr(" | ".join(bits) or "0L")
    columns |= {f"value{index}": value for index, value in enumerate(expressions.values.values())}
    return columns | ({} if group is None else {"group_value": group})


def build_cell_id_sql(table: Table) -> str:
    """Return SQL for a 64-bit cell id, given a table with the columns of `build_cell_key_columns`."""
    names = _get_cell_key_names(table)
    # Spark's hash ignores nulls, so each column's nullness is hashed too.
    return (
        names[0] if len(names) == 1 else f"xxhash64({', '.join(f'{name} IS NULL, {name}' for name in names)})"
    )


def _get_cell_key_names(table: Table) -> list[str]:
    return [name for name in table.columns if name.startswith(("matches", "value", "group_value"))]


@dataclass(frozen=True)
class Cells:
    """The cells of one sample, sorted by their key columns so that the order is deterministic."""

    rules: Sequence[Rule]
    ids: IntArray
    row_counts: IntArray
    matches: Sequence[IntArray]
    """The `matches<n>` columns."""
    values: Sequence[Sequence[str]]
    """The `value<n>` columns, as text."""

    def select_cells(self, indices: Sequence[int]) -> Cells:
        return Cells(
            self.rules,
            self.ids[indices],
            self.row_counts[indices],
            [word[indices] for word in self.matches],
            [[column[index] for index in indices] for column in self.values],
        )

    def find_segment_cells(self, rule_index: int) -> tuple[IntArray, dict[str, IntArray] | None]:
        """Return the indices of the cells that satisfy a rule's condition, and for an `each` rule the same by value."""
        word_index, bit = divmod(rule_index, _BITS_PER_WORD)
        cells = np.flatnonzero(self.matches[word_index] >> bit & 1)
        if not self.rules[rule_index].spec.each:
            return cells, None
        names = list_each_columns(self.rules)
        columns = [self.values[names.index(name)] for name in self.rules[rule_index].spec.each]
        cells_by_value: dict[str, list[int]] = {}
        for cell in cells.tolist():
            cells_by_value.setdefault(", ".join(column[cell] for column in columns), []).append(cell)
        return cells, {value: np.array(value_cells) for value, value_cells in cells_by_value.items()}


def list_each_columns(rules: Sequence[Rule]) -> list[str]:
    return list(dict.fromkeys(name for rule in rules for name in rule.spec.each))


def count_cells(table: Table, rules: Sequence[Rule], source: Table | None = None) -> dict[Any, Cells]:
    """Return the cells of each group, by `group_value`, or under the key None if `table` has no such column.

    Args:
        table: Rows with the columns of `build_cell_key_columns`.
        rules: The rules that those columns were built from.
        source: A table with the same cells whose first rows are cheaper to read. The default is `table`.

    Raises:
        InputError: The rules produce too many cells, or too many `each` values.
    """
    max_cells = MAX_CELLS_OVER_GROUPS if "group_value" in table.columns else MAX_CELLS
    if list_each_columns(rules):
        # The first rows reveal `each` on an id column, long before a large table could be grouped by it.
        _collect_cell_counts(
            (source or table).select(*_get_cell_key_names(table)).limit(2 * max_cells), rules, max_cells
        )
    return _collect_cell_counts(table, rules, max_cells)


def _collect_cell_counts(table: Table, rules: Sequence[Rule], max_cells: int) -> dict[Any, Cells]:
    key_names = _get_cell_key_names(table)
    value_types = {name: table.schema[name].type for name in key_names if name.startswith("value")}
    cell_counts = table.count_by(*key_names).select(
        F.expr(build_cell_id_sql(table)).alias("cell"),
        "count",
        *(
            _convert_to_text(name, value_types[name]).alias(name) if name in value_types else name
            for name in key_names
        ),
    )
    # A `limit` costs an extra Spark job, and is unnecessary when a few conditions cannot exceed it.
    is_bounded = key_names == ["matches0"] and 2 ** len(rules) <= max_cells
    collected = (cell_counts if is_bounded else cell_counts.limit(max_cells + 1)).to_arrow()
    group_values = (
        collected["group_value"].to_pylist() if "group_value" in key_names else [None] * len(collected)
    )
    all_cells = Cells(
        rules,
        to_numpy(collected["cell"], np.int64),
        to_numpy(collected["count"], np.int64),
        [to_numpy(collected[name], np.int64) for name in key_names if name.startswith("matches")],
        [
            [_format_value(text, data_type) for text in collected[name].to_pylist()]
            for name, data_type in value_types.items()
        ],
    )
    if len(collected) > max_cells:
        raise _build_cell_limit_error(all_cells, max_cells)
    if len(set(all_cells.ids.tolist())) < len(collected):
        raise ArithmeticError("Two cells have the same 64-bit hash.")
    sort_keys = list(zip(*(word.tolist() for word in all_cells.matches), *all_cells.values, strict=True))
    indices_by_group: dict[Any, list[int]] = {}
    for index in sorted(range(len(collected)), key=sort_keys.__getitem__):
        indices_by_group.setdefault(group_values[index], []).append(index)
    groups = {value: all_cells.select_cells(indices) for value, indices in indices_by_group.items()}
    for cells in groups.values():
        if len(cells.ids) > MAX_CELLS:
            raise _build_cell_limit_error(cells, MAX_CELLS)
        if len(cells.ids) ** 2 > MAX_VALUES_BY_CELLS:
            _check_value_counts(cells)
    return groups


def _convert_to_text(name: str, data_type: DataType) -> Column:
    """Return column `name` as the text that `_format_value` expects."""
    if data_type == BINARY:
        return F.call("hex", name)
    return F.call("to_json", F.array(name)) if data_type.is_nested else F.col(name).cast(STRING)


def _format_value(text: str | None, data_type: DataType) -> str:
    """Return a value as reports show it. Distinct values stay distinct, even when joined by commas."""
    if text is None:
        return "null"
    if data_type.is_nested:
        return text[1:-1]
    if data_type == BINARY or not (text in ("", "null") or "," in text or '"' in text):
        return text
    # The text orders the cells, so it is exactly Spark's JSON, which has upper-case hexadecimal digits.
    return re.sub(
        r"(\\u00)(..)|\\.",
        lambda match: match[1] + match[2].upper() if match[1] else match[0],
        json.dumps(text, ensure_ascii=False),
    )


def _check_value_counts(cells: Cells) -> None:
    max_values = MAX_VALUES_BY_CELLS // len(cells.ids)
    for index, rule in enumerate(cells.rules):
        if (value_count := len(cells.find_segment_cells(index)[1] or ())) > max_values:
            raise InputError(
                f"`{rule.name}` has {value_count:,} values, and among {len(cells.ids):,} cells a rule can have "
                f"{max_values:,}. Use a coarser column, or group its values with an expression.",
                key=("rules", index, "each"),
            )


def _build_cell_limit_error(cells: Cells, max_cells: int) -> InputError:
    rule_value_counts = [len(cells.find_segment_cells(index)[1] or ()) for index in range(len(cells.rules))]
    column_value_counts = [len(set(column)) for column in cells.values]
    if max(column_value_counts, default=0) <= 2:
        return InputError(
            f"these rules split the table into more than {max_cells:,} cells. Use fewer conditions.",
            key=("rules",),
        )
    name = list_each_columns(cells.rules)[int(np.argmax(column_value_counts))]
    index = max(
        range(len(rule_value_counts)),
        key=lambda rule_index: (name in cells.rules[rule_index].spec.each, rule_value_counts[rule_index]),
    )
    return InputError(
        f"`{cells.rules[index].name}` splits the table into more than {max_cells:,} cells: `{name}` has at least "
        f"{max(column_value_counts):,} values. Use a coarser column, or group its values with an expression.",
        key=("rules", index, "each"),
    )
