"""Translates a whole query: its common table expressions, and the set operations between its parts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.parser import tokenize_sql
from stratagem.sql.translation.coercion import find_common_type
from stratagem.sql.translation.ordering import normalize_group_key
from stratagem.sql.translation.query.calls import (
    depends_on_row_order,
    inline_named_windows,
    require_defined_element_order,
)
from stratagem.sql.translation.query.expressions import QueryTranslator
from stratagem.sql.translation.query.from_clause import translate_values
from stratagem.sql.translation.query.relations import (
    UNNAMED,
    QueryContext,
    Relation,
    format_columns,
    require_only,
)
from stratagem.sql.translation.query.select import MODIFIER_KEYS, format_limit, format_order, translate_select
from stratagem.sql.translation.syntax import format_fragment, parse_verbatim
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import StructType


@dataclass(frozen=True)
class TranslatedQuery:
    """A DuckDB query whose columns are named `c0`, `c1` and so on.

    Attributes:
        is_repeatable: Whether every evaluation gives exactly the same rows.
    """

    sql: str
    schema: StructType
    is_repeatable: bool


def translate_query(sql: str, tables: Mapping[str, Relation], timezone: str) -> TranslatedQuery:
    """Return the translation of the Spark SQL query `sql`, which can read only `tables`.

    Raises:
        InputError: Spark would refuse it too, as for an unknown column.
        UnsupportedSqlError: Some part is not on the allowlist, whether or not Spark accepts it.
    """
    tree = parse_verbatim(sql).copy()
    # sqlglot ignores a comma at the end of a list, which Spark refuses.
    words = [token.syntax for token in tokenize_sql(sql) or ()]
    if any(word == "," and next_word in ("from", ")", None) for word, next_word in pairwise([*words, None])):
        raise UnsupportedSqlError("a comma at the end of a list")
    inline_named_windows(tree)
    require_defined_element_order(tree)
    context = QueryContext({name.lower(): table for name, table in tables.items()}, timezone, _translate_node)
    try:
        result = context.bind_relation(_translate_node(context, tree))
    except RecursionError:
        raise UnsupportedSqlError("such a deeply nested query") from None
    for number, column in enumerate(result.bindings, 1):
        if any(part.name.startswith("interval") for part in column.value.type.walk()):
            raise UnsupportedSqlError(f"a result of the type {column.value.type}")
        if column.name == UNNAMED:
            raise UnsupportedSqlError(f"an expression without an alias, as in column {number} of the query")
    relation = context.build_relation(result.bindings, f"FROM {result.sql}")
    return TranslatedQuery(relation.sql, StructType(relation.fields), not depends_on_row_order(tree))


def _translate_node(context: QueryContext, node: exp.Expr) -> Relation:
    if clause := node.args.get("with_"):
        context = _add_common_tables(context, clause)
    match node:
        case exp.Select():
            return translate_select(context, node)
        case exp.Values():
            return translate_values(context, node).rename_columns(node.args.get("alias"))
        case exp.Subquery():
            require_only(node, "this", *MODIFIER_KEYS)
            return _apply_modifiers(context, _translate_node(context, node.this), node)
        case exp.SetOperation():
            return _apply_modifiers(context, _translate_set_operation(context, node), node)
    raise UnsupportedSqlError(f"`{format_fragment(node)}` as a query")


def _add_common_tables(context: QueryContext, clause: exp.With) -> QueryContext:
    require_only(clause, "expressions")
    if len({table.alias.lower() for table in clause.expressions}) < len(clause.expressions):
        raise InputError("two tables of a WITH clause have the same name. Rename one.")
    for table in clause.expressions:
        require_only(table, "this", "alias")
        relation = _translate_node(replace(context, outer_scopes=()), table.this).rename_columns(
            table.args["alias"]
        )
        context = replace(context, tables={**context.tables, table.alias.lower(): relation})
    return context


def _translate_set_operation(context: QueryContext, node: exp.SetOperation) -> Relation:
    require_only(node, "this", "expression", "distinct", *MODIFIER_KEYS)
    left, right = (_translate_node(context, side) for side in (node.this, node.expression))
    operator = f"{node.key.upper()}{'' if node.args.get('distinct') else ' ALL'}"
    if len(left.fields) != len(right.fields):
        raise InputError(
            f"the two sides of {operator} must have equally many columns, but have {len(left.fields)} and "
            f"{len(right.fields)}."
        )
    fields = [
        replace(first, type=find_common_type([first.type, second.type]))
        for first, second in zip(left.fields, right.fields, strict=True)
    ]
    selects = []
    for side in map(context.bind_relation, (left, right)):
        values = [
            context.cast(column.value, field.type)
            for column, field in zip(side.bindings, fields, strict=True)
        ]
        values = values if operator == "UNION ALL" else list(map(normalize_group_key, values))
        selects.append(f"SELECT {format_columns(values)} FROM {side.sql}")
    return Relation(f" {operator} ".join(selects), fields)


def _apply_modifiers(context: QueryContext, relation: Relation, node: exp.Expr) -> Relation:
    """Return `relation` with the `ORDER BY`, `LIMIT` and `OFFSET` clauses of `node`."""
    source = context.bind_relation(relation)
    translator = QueryTranslator.from_source(context, source)
    # After parentheses, Spark can also sort by a column that the query inside them does not select.
    inner_names = {column.name.lower() for column in node.this.find_all(exp.Column)}
    translator = replace(translator, reserved_names=translator.reserved_names | inner_names)
    modifiers = format_order(translator, node, source.bindings) + format_limit(node)
    return context.build_relation(source.bindings, f"FROM {source.sql}{modifiers}") if modifiers else relation
