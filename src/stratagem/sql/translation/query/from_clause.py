"""Translates a `FROM` clause: tables, subqueries, inline tables, joins and lateral views."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from stratagem.errors import InputError, format_unknown_name
from stratagem.sql.translation.coercion import find_common_type
from stratagem.sql.translation.query.expressions import QueryTranslator
from stratagem.sql.translation.query.generators import translate_generator
from stratagem.sql.translation.query.join_conditions import JoinCondition
from stratagem.sql.translation.query.relations import (
    ComputedColumns,
    QueryContext,
    Relation,
    RowSource,
    require_only,
)
from stratagem.sql.translation.scope import Binding
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import STRING, VOID, Field

SINGLE_ROW = RowSource("(SELECT 1)", [])

_JOIN_TYPES = {
    "": "INNER",
    "INNER": "INNER",
    "CROSS": "INNER",
    **{f"{side}{suffix}": side for side in ("LEFT", "RIGHT", "FULL") for suffix in ("", " OUTER")},
    **{f"{prefix}{kind}": kind for kind in ("SEMI", "ANTI") for prefix in ("", "LEFT ")},
}


def translate_from_clause(context: QueryContext, select: exp.Select) -> RowSource:
    clause = select.args.get("from_")
    source = _translate_item(context, clause.this) if clause else SINGLE_ROW
    for join in select.args.get("joins") or ():
        source = _translate_join(context, source, join)
    for view in select.args.get("laterals") or ():
        source = _translate_lateral_view(context, source, view)
    return source


def translate_values(context: QueryContext, node: exp.Values) -> Relation:
    require_only(node, "expressions", "alias")
    translator = QueryTranslator.from_source(context, SINGLE_ROW)
    rows = [[translator.translate(item) for item in row.expressions] for row in node.expressions]
    if len(set(map(len, rows))) != 1 or not rows[0]:
        raise InputError("the rows of VALUES must all have the same number of columns.")
    fields = []
    for number, values in enumerate(zip(*rows, strict=True), 1):
        data_types = list(dict.fromkeys(value.type for value in values if value.type != VOID))
        if STRING in data_types and len(data_types) > 1:
            raise UnsupportedSqlError("a column of VALUES that mixes text with another type")
        fields.append(Field(f"col{number}", find_common_type(data_types)))
    texts = (
        ", ".join(context.cast(value, field.type).sql for value, field in zip(row, fields, strict=True))
        for row in rows
    )
    return Relation(f"VALUES {', '.join(f'({text})' for text in texts)}", fields)


def _translate_item(context: QueryContext, node: exp.Expr) -> RowSource:
    alias = node.args.get("alias")
    match node:
        case exp.Table(this=exp.Identifier()) if not node.db and node.name.lower() in context.tables:
            require_only(node, "this", "alias")
            relation = context.tables[node.name.lower()]
        case exp.Table(this=exp.Identifier()):
            name = ".".join(part.name for part in node.parts)
            raise UnsupportedSqlError(
                f"the table `{name}`, which is not a source and may be in Spark's catalog"
            )
        case exp.Subquery():
            require_only(node, "this", "alias")
            relation = context.translate_subquery(context, node.this)
        case exp.Values():
            relation = translate_values(context, node)
        case _:
            raise UnsupportedSqlError(f"`{format_fragment(node)}` in FROM")
    qualifier = node.alias or (node.name if isinstance(node, exp.Table) else None)
    return context.bind_relation(relation.rename_columns(alias), qualifier)


def _translate_join(context: QueryContext, left: RowSource, node: exp.Join) -> RowSource:
    require_only(node, "this", "on", "using", "side", "kind", "method")
    join_type = _JOIN_TYPES.get(f"{node.side} {node.kind}".strip())
    if join_type is None or node.method not in ("", "NATURAL"):
        raise UnsupportedSqlError(f"`{format_fragment(node)}`")
    right = _translate_item(context, node.this)
    both = RowSource("", [*left.bindings, *right.bindings], left.hidden_bindings)
    translator = QueryTranslator.from_source(context, both)
    key_names = [name.name for name in node.args.get("using") or ()]
    if node.method:
        right_names = {binding.name.lower() for binding in right.bindings}
        key_names = [binding.name for binding in left.bindings if binding.name.lower() in right_names]
    if len({name.lower() for name in key_names}) < len(key_names):
        raise UnsupportedSqlError("a join that names a key twice")
    left_keys, right_keys = (_find_keys(side, key_names) for side in (left, right))
    pairs = list(zip(left_keys, right_keys, strict=True))
    condition = JoinCondition(context, left, right)
    for first, second in pairs:
        condition.add_keys(first.value, second.value)
    if on_clause := node.args.get("on"):
        condition.add_condition(on_clause)

    keys, hidden_keys = (right_keys, left_keys) if join_type == "RIGHT" else (left_keys, right_keys)
    others = [binding for binding in both.bindings if binding not in (*left_keys, *right_keys)]
    if join_type == "FULL":
        hidden_keys = left_keys + right_keys
        keys = [
            Binding(first.name, translator.apply_operator("coalesce(a, b)", first.value, second.value))
            for first, second in pairs
        ]
    elif join_type in ("SEMI", "ANTI"):
        hidden_keys, others = [], [binding for binding in left.bindings if binding not in left_keys]
    return RowSource(condition.format_join(join_type), keys + others, [*hidden_keys, *left.hidden_bindings])


def _find_keys(source: RowSource, names: Sequence[str]) -> list[Binding]:
    keys = []
    for name in names:
        matches = [binding for binding in source.bindings if binding.name.lower() == name.lower()]
        if not matches:
            raise InputError(
                format_unknown_name("column", name, (binding.name for binding in source.bindings))
            )
        if len(matches) > 1:
            raise UnsupportedSqlError(f"a join on `{name}`, which is the name of more than one column")
        keys += matches
    return keys


def _translate_lateral_view(context: QueryContext, source: RowSource, node: exp.Lateral) -> RowSource:
    require_only(node, "this", "view", "outer", "alias")
    if not node.args.get("view"):
        raise UnsupportedSqlError("a lateral subquery")
    columns = ComputedColumns(context)
    bindings = translate_generator(
        QueryTranslator.from_source(context, source),
        node.this,
        columns,
        node.alias_column_names,
        is_outer=bool(node.args.get("outer")),
    )
    return RowSource(
        f"(SELECT *, {', '.join(columns.format_items())} FROM {source.sql})",
        [*source.bindings, *(replace(binding, qualifier=node.alias or None) for binding in bindings)],
        source.hidden_bindings,
    )
