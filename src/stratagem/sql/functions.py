"""Builds calls of Spark SQL functions. Import it as `F`.

A `str` argument names a column; use `lit` for text. Any other argument that is not a `Column` is a literal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from stratagem.sql.column import Column, ColumnLike, Precedence, resolve_column, to_column


@dataclass(frozen=True, eq=False)
class CaseExpression(Column):
    """A `CASE` that is null where no branch matches, unless `otherwise` is called."""

    def when(self, condition: Column, value: Any) -> CaseExpression:
        branch = f"WHEN {condition.sql} THEN {to_column(value).sql}"
        return CaseExpression(f"{self.sql.removesuffix('END')}{branch} END")

    def otherwise(self, value: Any) -> Column:
        return Column(f"{self.sql.removesuffix('END')}ELSE {to_column(value).sql} END")


def col(name: str) -> Column:
    """Return the column with that name in any letter case, whatever dots, spaces or backticks it has."""
    return resolve_column(name)


def lit(value: Any) -> Column:
    return to_column(value)


def expr(sql: str) -> Column:
    """Return an expression from Spark SQL text, which may end in a comment."""
    return Column(f"{sql}\n" if "--" in sql else sql, Precedence.UNKNOWN)


def when(condition: Column, value: Any) -> CaseExpression:
    """Start a `CASE`. Here, as in its other branches, a `str` value is text."""
    return CaseExpression("CASE END").when(condition, value)


def call(function_name: str, *arguments: Any) -> Column:
    texts = (col(value).sql if isinstance(value, str) else to_column(value).sql for value in arguments)
    return Column(f"{function_name}({', '.join(texts)})")


def count_rows() -> Column:
    return Column("count(*)")


def count_distinct(value: ColumnLike) -> Column:
    return Column(f"count(DISTINCT {resolve_column(value).sql})")


def struct(**fields: ColumnLike) -> Column:
    return call("named_struct", *(part for name, value in fields.items() for part in (lit(name), value)))


def _define(function_name: str) -> Callable[..., Column]:
    return partial(call, function_name)


abs = _define("abs")
array = _define("array")
avg = _define("avg")
bool_or = _define("bool_or")
coalesce = _define("coalesce")
collect_list = _define("collect_list")
collect_set = _define("collect_set")
count = _define("count")
count_if = _define("count_if")
explode = _define("explode")
greatest = _define("greatest")
isnotnull = _define("isnotnull")
isnull = _define("isnull")
least = _define("least")
max = _define("max")
min = _define("min")
row_number = _define("row_number")
sum = _define("sum")
timestamp_micros = _define("timestamp_micros")
to_date = _define("to_date")
try_divide = _define("try_divide")
unix_micros = _define("unix_micros")
xxhash64 = _define("xxhash64")
