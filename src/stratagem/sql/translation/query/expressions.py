"""Translates the expressions of a query, which may refer to aliases, groups, windows and other queries."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Literal, Self

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.expressions import ExpressionTranslator
from stratagem.sql.translation.query.calls import has_aggregate, has_window, is_aggregate, iter_nodes
from stratagem.sql.translation.query.relations import (
    UNNAMED,
    ComputedColumns,
    QueryContext,
    RowSource,
    require_only,
)
from stratagem.sql.translation.registry import FunctionKind
from stratagem.sql.translation.scope import Binding, Scope, extract_field
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, build_error
from stratagem.sql.types import BOOLEAN

_AGGREGATE_KINDS: tuple[FunctionKind, ...] = ("aggregate",)
_WINDOW_KINDS: tuple[FunctionKind, ...] = ("window",)
_IMPLICIT_NAMES = frozenset(
    ["_metadata", "current_date", "current_time", "current_timestamp", "current_user", "grouping__id"]
) | {"session_user", "user"}
"""Spark gives these a meaning if no column has the name."""


@dataclass(frozen=True)
class Grouping:
    """What the aggregation stage of a query computes. Later stages can read nothing else."""

    keys: dict[str, TypedSql]
    """The column that holds each grouping expression, by the expression's SQL."""
    aggregates: ComputedColumns


@dataclass(frozen=True, kw_only=True)
class QueryTranslator(ExpressionTranslator):
    """Translates the expressions of one clause.

    Attributes:
        outer_scopes: Where a name is looked up if `source` has no such column.
        aliases: The columns of the `SELECT` list that the clause can refer to.
        name_priority: What a name means if it is both one of `aliases` and a column of `source`.
        reserved_names: Lower-case names that are out of scope here, but that Spark may resolve.
        grouping: Present if the clause is evaluated after aggregation.
        windows: Collects the window functions, if the clause may have any.
    """

    context: QueryContext
    source: RowSource
    outer_scopes: Sequence[Scope] = ()
    aliases: Scope = field(default_factory=lambda: Scope([]))
    name_priority: Literal["column", "alias", "neither"] = "column"
    reserved_names: frozenset[str] = frozenset()
    grouping: Grouping | None = None
    windows: ComputedColumns | None = None

    @classmethod
    def from_source(cls, context: QueryContext, source: RowSource) -> Self:
        return cls(
            Scope(source.bindings),
            context.timezone,
            context=context,
            source=source,
            reserved_names=context.enclosing_names | _IMPLICIT_NAMES,
        )

    def translate(self, node: exp.Expr) -> TypedSql:
        if is_aggregate(node):
            return self._translate_aggregate(node)
        match node:
            case exp.Window():
                return self._translate_window_column(node)
            case exp.Column(this=exp.Identifier()):
                return self._resolve_name([part.name for part in node.parts])
            case exp.Subquery():
                return self._translate_scalar_subquery(node)
            case exp.Exists(this=exp.Query()):
                require_only(node, "this")
                return TypedSql(f"(EXISTS (FROM {self._translate_subquery(node.this).sql}))", BOOLEAN)
            case exp.In() if node.args.get("query"):
                return self._translate_in_subquery(node)
        return self._find_group_key(node) or super().translate(node)

    def translate_condition(self, node: exp.Expr) -> str:
        """Return a DuckDB condition. The operands of `AND` that cannot fail are separate, so joins can use them."""
        condition = self.translate_filter(node)
        if condition.type != BOOLEAN:
            raise UnsupportedSqlError(f"a condition of type {condition.type}")
        if not condition.can_fail or not isinstance(node := node.unnest(), exp.And):
            return condition.sql
        operands = map(self.translate, node.flatten())
        separate_operands = [value.sql for value in operands if value.type == BOOLEAN and not value.can_fail]
        return " AND ".join([*separate_operands, condition.sql])

    def apply_operator(self, sql: str, left: TypedSql, right: TypedSql) -> TypedSql:
        """Return the Spark SQL expression `sql`, in which `a` stands for `left` and `b` for `right`."""
        scope = Scope([Binding("a", left), Binding("b", right)])
        return ExpressionTranslator(scope, self.timezone).translate_text(sql)

    def read_column(self, value: TypedSql, name: str) -> TypedSql:
        """Return the column `value` of `source` as this clause can read it."""
        if not self.grouping:
            return value
        if value.sql not in self.grouping.keys:
            raise UnsupportedSqlError(f"the column `{name}`, which is neither in GROUP BY nor aggregated")
        return self.grouping.keys[value.sql]

    def _to_row_translator(self) -> Self:
        """Return the translator for an expression over one row of `source`."""
        return replace(self, aliases=Scope([]), grouping=None, windows=None, allowed_kinds=())

    def _translate_aggregate(self, node: exp.Expr) -> TypedSql:
        if not self.grouping:
            raise UnsupportedSqlError(f"the aggregate `{format_fragment(node)}` in this position")
        if self.name_priority == "alias" and self._has_shadowed_column(node):
            raise UnsupportedSqlError(
                f"`{format_fragment(node)}` in ORDER BY, where an alias hides its column"
            )
        translator = replace(self._to_row_translator(), allowed_kinds=_AGGREGATE_KINDS)
        return self.grouping.aggregates.add(ExpressionTranslator.translate(translator, node))

    def _translate_window_column(self, node: exp.Window) -> TypedSql:
        if not self.windows:
            raise UnsupportedSqlError(f"the window function `{format_fragment(node)}` in this position")
        aliases = Scope([]) if self.name_priority == "column" else self.aliases
        translator = replace(self, windows=None, aliases=aliases, allowed_kinds=_WINDOW_KINDS)
        return self.windows.add(ExpressionTranslator.translate(translator, node))

    def _find_group_key(self, node: exp.Expr) -> TypedSql | None:
        """Return the key's column if `node` is one of the grouping expressions."""
        if not self.grouping or not node.find(exp.Column) or has_aggregate(node) or has_window(node):
            return None
        if self.name_priority == "alias" and self._has_shadowed_column(node):
            return None
        with suppress(InputError, UnsupportedSqlError):
            return self.grouping.keys.get(self._to_row_translator().translate(node).sql)
        return None

    def _has_shadowed_column(self, node: exp.Expr) -> bool:
        """Return whether `node` has a name that is an alias for something other than the column of that name."""
        for column in iter_nodes(node):
            if isinstance(column, exp.Column) and _can_resolve(self.aliases, parts := [column.parts[0].name]):
                value = None
                with suppress(InputError, UnsupportedSqlError):
                    value = self._resolve_column(parts)
                if not value or value.sql != self.aliases.resolve(parts).sql:
                    return True
        return False

    def _resolve_name(self, parts: Sequence[str]) -> TypedSql:
        source_bindings = set(map(id, self.source.bindings))
        if any(id(item) not in source_bindings and _matches(item, parts) for item in self.scope.bindings):
            # The parameter of a lambda function.
            return self.scope.resolve(parts)
        all_bindings = [*self.source.bindings, *self.source.hidden_bindings]
        if not _can_resolve(self.aliases, parts) or any(_is_qualified(item, parts) for item in all_bindings):
            return self._resolve_column(parts)
        if self.name_priority == "alias" or not _can_resolve(self.scope, parts):
            return self.aliases.resolve(parts)
        if self.name_priority == "column":
            return self._resolve_column(parts)
        alias = self.aliases.resolve(parts)
        try:
            column = self._resolve_column(parts)
        except InputError, UnsupportedSqlError:
            return alias
        if column.sql != alias.sql:
            raise UnsupportedSqlError(f"`{parts[0]}` here, where it names both a column and an alias")
        return column

    def _resolve_column(self, parts: Sequence[str]) -> TypedSql:
        hidden_scope = Scope(item for item in self.source.hidden_bindings if _is_qualified(item, parts))
        scopes = (self.scope, hidden_scope, *self.outer_scopes)
        scope = next((scope for scope in scopes if _can_resolve(scope, parts)), None)
        if scope is None:
            has_unnamed = (
                any(item.name == UNNAMED for item in self.scope.bindings) and not parts[-1].isidentifier()
            )
            if has_unnamed or self.reserved_names.intersection(part.lower() for part in parts[:2]):
                raise UnsupportedSqlError(f"the reference to `{'.'.join(parts)}` in this position")
            return self.scope.resolve(parts)
        if not self.grouping:
            return scope.resolve(parts)
        column_length = 2 if any(_is_qualified(item, parts) for item in scope.bindings) else 1
        for length in range(len(parts), column_length, -1):
            if key := self.grouping.keys.get(scope.resolve(parts[:length]).sql):
                return reduce(extract_field, parts[length:], key)
        column = self.read_column(scope.resolve(parts[:column_length]), ".".join(parts))
        return reduce(extract_field, parts[column_length:], column)

    def _translate_subquery(self, node: exp.Expr) -> RowSource:
        bindings = [*self.scope.bindings, *self.source.hidden_bindings]
        context = replace(
            self.context,
            outer_scopes=() if self.grouping else (self.scope, Scope(self.source.hidden_bindings)),
            enclosing_names=self.reserved_names | {binding.name.lower() for binding in bindings},
        )
        return context.bind_relation(context.translate_subquery(context, node))

    def _translate_single_column(self, node: exp.Expr) -> tuple[TypedSql, str]:
        """Return the column of the subquery `node`, and the body of the `FROM` clause that has it."""
        rows = self._translate_subquery(node)
        if len(rows.bindings) != 1:
            raise UnsupportedSqlError(f"a subquery with {len(rows.bindings)} columns as a value")
        return rows.bindings[0].value, rows.sql

    def _translate_scalar_subquery(self, node: exp.Subquery) -> TypedSql:
        value, rows = self._translate_single_column(node)
        error = build_error(format_fragment(node), "It gives more than one row.")
        return TypedSql(
            f"(SELECT CASE WHEN count(*) > 1 THEN {error} ELSE first({value}) END FROM {rows})", value.type
        )

    def _translate_in_subquery(self, node: exp.In) -> TypedSql:
        require_only(node, "this", "query")
        consumer = node.parent.parent if isinstance(node.parent, exp.Not) else node.parent
        while isinstance(consumer, exp.And | exp.Or | exp.Paren):
            consumer = consumer.parent
        # Spark gives false where SQL defines null. The difference has no effect only on a filter's rows.
        if not isinstance(consumer, exp.Where | exp.Having) or isinstance(consumer.parent, exp.Filter):
            raise UnsupportedSqlError("`IN` with a subquery, except as a condition of WHERE or HAVING")
        value = self.translate(node.this)
        item, rows = self._translate_single_column(node.args["query"])
        common_type = self.apply_operator("coalesce(a, b)", value, item).type
        if common_type.is_nested:
            raise UnsupportedSqlError(f"`IN` with a subquery of {common_type}")
        value, item = (self.context.cast(operand, common_type) for operand in (value, item))
        return TypedSql(f"({value} IN (SELECT {item} FROM {rows}))", BOOLEAN)


def _can_resolve(scope: Scope, parts: Sequence[str]) -> bool:
    return any(_matches(binding, parts) for binding in scope.bindings)


def _matches(binding: Binding, parts: Sequence[str]) -> bool:
    return binding.name.lower() == parts[0].lower() or _is_qualified(binding, parts)


def _is_qualified(binding: Binding, parts: Sequence[str]) -> bool:
    """Return whether `parts` starts with the table and the name of `binding`."""
    return [part.lower() for part in parts[:2]] == [(binding.qualifier or "").lower(), binding.name.lower()]
