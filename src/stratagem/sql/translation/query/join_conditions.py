"""Writes conditions so that DuckDB joins by hashing.

DuckDB compares every pair of rows if a condition can raise an error, as an implicit cast of text to a number can.
"""

from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.coercion import find_common_type
from stratagem.sql.translation.query.expressions import QueryTranslator
from stratagem.sql.translation.query.relations import ComputedColumns, QueryContext, RowSource
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import STRING


class JoinCondition:
    """The condition of one join. A key that can fail is computed on its own side first, as Spark computes it."""

    def __init__(self, context: QueryContext, left: RowSource, right: RowSource) -> None:
        self._context = context
        self._sides = [(source, ComputedColumns(context)) for source in (left, right)]
        both = RowSource("", [*left.bindings, *right.bindings], left.hidden_bindings)
        self._translator = QueryTranslator.from_source(context, both)
        self._conjuncts: list[str] = []

    def add_keys(self, left: TypedSql, right: TypedSql) -> None:
        """Require that `left`, a value of the left side, equals `right`."""
        apply_operator = self._translator.apply_operator
        if apply_operator("a = b", left, right).can_fail:
            if STRING in (left.type, right.type):
                common_type = find_common_type([left.type, right.type])
                left, right = (self._context.cast(value, common_type) for value in (left, right))
            left, right = (
                columns.add(value) for (_, columns), value in zip(self._sides, (left, right), strict=True)
            )
        self._conjuncts.append(apply_operator("a = b", left, right).sql)

    def add_condition(self, node: exp.Expr) -> None:
        """Require the `ON` condition `node`."""
        remaining = []
        for conjunct in _split_conjuncts(node):
            if self._translator.translate(conjunct).can_fail and (keys := self._find_keys(conjunct)):
                self.add_keys(*keys)
            else:
                remaining.append(conjunct)
        if remaining:
            self._conjuncts.append(self._translator.translate_condition(exp.and_(*remaining)))

    def format_join(self, join_type: str) -> str:
        left, right = (
            f"(SELECT *, {', '.join(columns.format_items())} FROM {source.sql})"
            if columns.references
            else source.sql
            for source, columns in self._sides
        )
        return f"{left} {join_type} JOIN {right} ON {' AND '.join(self._conjuncts) or 'true'}"

    def _find_keys(self, node: exp.Expr) -> list[TypedSql] | None:
        """Return the left and the right side's value if `node` is an equality between them."""
        if _is_column_equality(node):
            translators = [QueryTranslator.from_source(self._context, source) for source, _ in self._sides]
            for operands in ((node.this, node.expression), (node.expression, node.this)):
                with suppress(InputError, UnsupportedSqlError):
                    return list(map(QueryTranslator.translate, translators, operands, strict=True))
        return None


def translate_where(translator: QueryTranslator, select: exp.Select) -> str:
    """Return the `WHERE` clause of `select`, with a leading space; or nothing.

    Raises:
        UnsupportedSqlError: It joins tables, or correlates a subquery, by an equality that can fail.
    """
    if not (where := select.args.get("where")):
        return ""
    outer_translator = replace(translator, outer_scopes=translator.context.outer_scopes)
    condition = outer_translator.translate_condition(where.this)
    has_cross_join = any(join.kind == "CROSS" for join in select.args.get("joins") or ())
    for conjunct in filter(_is_column_equality, _split_conjuncts(where.this)):
        if outer_translator.translate(conjunct).can_fail and (
            has_cross_join or not _can_translate(translator, conjunct)
        ):
            raise UnsupportedSqlError(f"`{format_fragment(conjunct)}` as a join key outside an ON clause")
    return f" WHERE {condition}"


def _can_translate(translator: QueryTranslator, node: exp.Expr) -> bool:
    try:
        translator.translate(node)
    except InputError, UnsupportedSqlError:
        return False
    return True


def _split_conjuncts(node: exp.Expr) -> list[exp.Expr]:
    if not isinstance(node := node.unnest() if isinstance(node, exp.Paren) else node, exp.And):
        return [node]
    return [*_split_conjuncts(node.this), *_split_conjuncts(node.expression)]


def _is_column_equality(node: exp.Expr) -> bool:
    """Return whether `node` is an equality whose two operands read columns, and have no subquery."""
    return (
        isinstance(node, exp.EQ)
        and not node.find(exp.Query)
        and all(operand.find(exp.Column) for operand in (node.left, node.right))
    )
