"""Column expressions, built as Spark SQL text. Spark evaluates the text, and the local engine translates it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from math import isfinite
from typing import Any

from stratagem.sql.quoting import quote_identifier, to_sql_literal
from stratagem.sql.types import DataType

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Precedence(IntEnum):
    """How tightly an expression binds. Parentheses are omitted where possible, since parsers recurse on them."""

    UNKNOWN = 0
    OR = 1
    AND = 2
    PREDICATE = 3
    SUM = 4
    PRODUCT = 5
    ATOM = 6


@dataclass(frozen=True, eq=False)
class Column:
    """An expression over a table's columns. An operand that is not a `Column` is a literal."""

    sql: str
    precedence: Precedence = Precedence.ATOM
    name: str | None = None
    """The name of the result, if it has one."""
    source_name: str | None = None
    """The name of the table's column, if the expression is only a reference to it."""
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        raise TypeError("A Column has no truth value. Use `&`, `|` and `~`, or `is None`.")

    def __add__(self, other: Any) -> Column:
        return _build_binary(self, "+", other, Precedence.SUM)

    def __radd__(self, other: Any) -> Column:
        return to_column(other) + self

    def __sub__(self, other: Any) -> Column:
        return _build_binary(self, "-", other, Precedence.SUM)

    def __rsub__(self, other: Any) -> Column:
        return to_column(other) - self

    def __mul__(self, other: Any) -> Column:
        return _build_binary(self, "*", other, Precedence.PRODUCT)

    def __rmul__(self, other: Any) -> Column:
        return to_column(other) * self

    def __truediv__(self, other: Any) -> Column:
        return _build_binary(self, "/", other, Precedence.PRODUCT)

    def __mod__(self, other: Any) -> Column:
        return _build_binary(self, "%", other, Precedence.PRODUCT)

    def __eq__(self, other: Any) -> Column:  # type: ignore[override]
        return self._compare("=", other)

    def __ne__(self, other: Any) -> Column:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Any) -> Column:
        return self._compare("<", other)

    def __le__(self, other: Any) -> Column:
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Column:
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Column:
        return self._compare(">=", other)

    def __and__(self, other: Any) -> Column:
        return _build_binary(self, "AND", other, Precedence.AND)

    def __or__(self, other: Any) -> Column:
        return _build_binary(self, "OR", other, Precedence.OR)

    def __invert__(self) -> Column:
        return Column(f"NOT {self.to_operand()}", Precedence.PREDICATE)

    def alias(self, name: str, metadata: Mapping[str, Any] | None = None) -> Column:
        """Return the expression under `name`. `metadata` is kept in the schema of the table that selects it."""
        return replace(self, name=name, metadata=metadata or {})

    def cast(self, data_type: DataType) -> Column:
        return Column(f"CAST({self.sql} AS {data_type.to_sql()})")

    def try_cast(self, data_type: DataType) -> Column:
        """Return a cast that gives null where `cast` would fail."""
        return Column(f"TRY_CAST({self.sql} AS {data_type.to_sql()})")

    def is_null(self) -> Column:
        return Column(f"{self.to_operand()} IS NULL", Precedence.PREDICATE)

    def is_not_null(self) -> Column:
        return Column(f"{self.to_operand()} IS NOT NULL", Precedence.PREDICATE)

    def is_in(self, values: Iterable[Any]) -> Column:
        if not (items := ", ".join(to_column(value).sql for value in values)):
            return to_column(False)
        return Column(f"{self.to_operand()} IN ({items})", Precedence.PREDICATE)

    def is_between(self, low: Any, high: Any) -> Column:
        """Return whether the value is from `low` to `high`, both inclusive."""
        return self._compare(">=", low) & self._compare("<=", high)

    def is_null_safe_equal(self, other: Any) -> Column:
        return self._compare("<=>", other)

    def get_field(self, name: str) -> Column:
        """Return the field `name` of a struct, under that name."""
        return Column(f"{self.to_operand()}.{quote_identifier(name)}", name=name)

    def desc(self) -> SortKey:
        return SortKey(self, is_descending=True, nulls_first=False)

    def over(
        self,
        partition_by: Sequence[ColumnLike],
        order_by: Sequence[ColumnLike | SortKey] = (),
    ) -> Column:
        """Return this aggregate or ranking function over a window.

        With `order_by`, an aggregate covers the rows up to the current one; without, the whole partition.
        """
        clauses = {
            "PARTITION BY": [resolve_column(key).sql for key in partition_by],
            "ORDER BY": [to_sort_key(key).sql for key in order_by],
        }
        window = " ".join(f"{keyword} {', '.join(keys)}" for keyword, keys in clauses.items() if keys)
        return Column(f"{self.sql} OVER ({window})", Precedence.UNKNOWN)

    def to_operand(self, min_precedence: int = Precedence.ATOM) -> str:
        """Return the SQL, in parentheses if it binds less tightly than `min_precedence`."""
        return self.sql if self.precedence >= min_precedence else f"({self.sql})"

    def _compare(self, operator: str, other: Any) -> Column:
        left, right = (operand.to_operand(Precedence.SUM) for operand in (self, to_column(other)))
        return Column(f"{left} {operator} {right}", Precedence.PREDICATE)


@dataclass(frozen=True, eq=False)
class SortKey:
    column: Column
    is_descending: bool = False
    nulls_first: bool = True

    @property
    def modifiers(self) -> str:
        return f"{'DESC' if self.is_descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"

    @property
    def sql(self) -> str:
        return f"{self.column.sql} {self.modifiers}"


type ColumnLike = Column | str
"""An expression, or the exact name of a column. The name is never parsed."""


def resolve_column(column: ColumnLike) -> Column:
    if isinstance(column, str):
        return Column(quote_identifier(column), name=column, source_name=column)
    return column


def to_sort_key(key: ColumnLike | SortKey) -> SortKey:
    """Return `key` as a sort key, by default ascending with nulls first."""
    return key if isinstance(key, SortKey) else SortKey(resolve_column(key))


def to_column(value: Any) -> Column:
    """Return `value` if it is a `Column`, and otherwise a literal.

    An aware `datetime` becomes a `timestamp`, and a naive one a `timestamp_ntz`.
    """
    match value:
        case Column():
            return value
        case None:
            return Column("NULL")
        case bool() | str():
            return Column(to_sql_literal(value))
        case int():
            return Column(str(value))
        case float():
            return Column(f"{float(value)!r}D" if isfinite(value) else f"double('{value}')")
        case Decimal():
            return Column(f"{value:f}BD")
        case bytes():
            return Column(f"X'{value.hex()}'")
        case datetime(tzinfo=None):
            return Column(f"CAST('{value}' AS timestamp_ntz)")
        case datetime():
            return Column(f"timestamp_micros({(value - _EPOCH) // timedelta(microseconds=1)})")
        case date():
            return Column(f"DATE '{value}'")
        case list() | tuple():
            return Column(f"array({', '.join(to_column(item).sql for item in value)})")
    raise TypeError(f"A {type(value).__name__} cannot be a SQL literal.")


def _build_binary(left: Column, operator: str, right: Any, precedence: Precedence) -> Column:
    right_sql = to_column(right).to_operand(precedence + 1)
    return Column(f"{left.to_operand(precedence)} {operator} {right_sql}", precedence)
