"""Translated queries, and the state that the parts of one query share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.scope import Binding, Scope
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import DataType, Field

UNNAMED = ""
"""The name of a column that Spark names after its expression, in a way that is not reproduced here."""
_MAX_SQL_LENGTH = 2**22
"""Each use of a common table expression repeats its text, so a short query can have a very long translation."""


@dataclass(frozen=True)
class Relation:
    """A DuckDB query, whose columns correspond to `fields` by position."""

    sql: str
    fields: Sequence[Field]

    def rename_columns(self, alias: exp.Expr | None) -> Relation:
        """Return the relation with the column names that the table alias `alias` lists, if it lists any.

        Raises:
            InputError: It lists too few or too many.
        """
        if not alias or not (names := alias.args.get("columns")):
            return self
        if len(names) != len(self.fields):
            raise InputError(
                f"`{alias.name}` has {len(self.fields)} columns, but {len(names)} names are given."
            )
        pairs = zip(self.fields, names, strict=True)
        return Relation(self.sql, [replace(old, name=name.name) for old, name in pairs])


@dataclass(frozen=True)
class RowSource:
    """The body of a DuckDB `FROM` clause, and its columns.

    Attributes:
        hidden_bindings: The keys of `USING` joins that only a qualified name refers to.
    """

    sql: str
    bindings: Sequence[Binding]
    hidden_bindings: Sequence[Binding] = ()


@dataclass(frozen=True)
class QueryContext:
    """What a query or a subquery can refer to.

    Attributes:
        tables: The input tables and common table expressions, by name in lower case.
        translate_subquery: Translates a nested query. It is a field because queries and their parts are recursive.
        outer_scopes: The columns of the enclosing query that a `WHERE` clause may refer to.
        enclosing_names: The lower-case names of all columns of enclosing queries, which Spark may resolve.
        metadata: The metadata of each generated column name.
    """

    tables: Mapping[str, Relation]
    timezone: str
    translate_subquery: Callable[[QueryContext, exp.Expr], Relation]
    outer_scopes: Sequence[Scope] = ()
    enclosing_names: frozenset[str] = frozenset()
    metadata: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)

    def generate_name(self) -> str:
        """Return a name that is unique in the whole query, so that no reference to it needs a qualifier."""
        return f"name_{next(self.numbers)}"

    def bind_relation(self, relation: Relation, qualifier: str | None = None) -> RowSource:
        """Return `relation` as an item of a `FROM` clause, with generated names for its columns."""
        if len(relation.sql) > _MAX_SQL_LENGTH:
            raise UnsupportedSqlError("such a long query")
        names = [self.generate_name() for _ in relation.fields]
        pairs = list(zip(names, relation.fields, strict=True))
        self.metadata.update((name, item.metadata) for name, item in pairs)
        return RowSource(
            f"({relation.sql}) {self.generate_name()}({', '.join(names)})",
            [Binding(item.name, TypedSql(name, item.type), qualifier) for name, item in pairs],
        )

    def build_relation(
        self, columns: Sequence[Binding], clauses: str, *, is_distinct: bool = False
    ) -> Relation:
        """Return `SELECT columns clauses`. As in Spark, a column that is selected unchanged keeps its metadata."""
        return Relation(
            f"SELECT {'DISTINCT ' * is_distinct}{format_columns(column.value for column in columns)} {clauses}",
            [Field(item.name, item.value.type, self.metadata.get(item.value.sql, {})) for item in columns],
        )

    def cast(self, value: TypedSql, target: DataType) -> TypedSql:
        if value.type == target:
            return value
        return cast_value(value, target, self.timezone, f"CAST(... AS {target})")


class ComputedColumns:
    """The distinct expressions that one stage of a query computes, such as its aggregates."""

    def __init__(self, context: QueryContext) -> None:
        self._context = context
        self.references: dict[str, TypedSql] = {}
        """The column by which later stages read each expression, by the expression's SQL."""

    def add(self, value: TypedSql) -> TypedSql:
        if value.sql not in self.references:
            self.references[value.sql] = TypedSql(self._context.generate_name(), value.type)
        return self.references[value.sql]

    def format_items(self) -> list[str]:
        return [f"{sql} AS {reference}" for sql, reference in self.references.items()]


def format_columns(values: Iterable[TypedSql]) -> str:
    return ", ".join(f"{value} AS c{index}" for index, value in enumerate(values))


def require_only(node: exp.Expr, *keys: str) -> None:
    """Raise `UnsupportedSqlError` if `node` has a part other than `keys`, which would otherwise be ignored."""
    if extra_keys := [key for key, value in node.args.items() if value and key not in keys]:
        raise UnsupportedSqlError(f"`{extra_keys[0].strip('_').upper()}` in a query's `{node.key.upper()}`")
