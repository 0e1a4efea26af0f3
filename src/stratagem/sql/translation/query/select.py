"""Translates one `SELECT` into nested stages: filter, aggregation, `HAVING`, windows or a generator, and output."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.ordering import format_sort_key, normalize_group_key
from stratagem.sql.translation.query.calls import has_aggregate, has_window
from stratagem.sql.translation.query.expressions import Grouping, QueryTranslator
from stratagem.sql.translation.query.from_clause import translate_from_clause
from stratagem.sql.translation.query.generators import translate_generator
from stratagem.sql.translation.query.join_conditions import translate_where
from stratagem.sql.translation.query.relations import ComputedColumns, QueryContext, Relation, require_only
from stratagem.sql.translation.query.select_list import SelectItem, expand_select_list
from stratagem.sql.translation.scope import Binding, Scope
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import NOT_CONSTANT, TypedSql, UnsupportedSqlError

MODIFIER_KEYS = ("with_", "order", "limit", "offset")
"""The clauses that any query may have."""
_SELECT_KEYS = ("expressions", "distinct", "hint", "from_", "joins", "laterals", "where", "group", "having")


def translate_select(context: QueryContext, select: exp.Select) -> Relation:
    require_only(select, *_SELECT_KEYS, "windows", "qualify", *MODIFIER_KEYS)
    source = translate_from_clause(context, select)
    translator = QueryTranslator.from_source(context, source)
    clauses = f"FROM {source.sql}{translate_where(translator, select)}"
    if not (items := list(expand_select_list(translator, select))):
        raise UnsupportedSqlError("a SELECT with no columns")
    alias_names = {name.lower() for item in items if isinstance(item, SelectItem) for name in item.aliases}
    translator = replace(translator, reserved_names=translator.reserved_names | alias_names)

    keys, grouping = ComputedColumns(context), None
    if select.args.get("group") or select.args.get("having") or any(map(has_aggregate, select.expressions)):
        values = _translate_group_keys(translator, select.args.get("group"), items)
        references = {value.sql: keys.add(normalize_group_key(value)) for value in values}
        grouping = Grouping(references, ComputedColumns(context))
    windows, generated = ComputedColumns(context), ComputedColumns(context)
    translator = replace(translator, grouping=grouping, windows=windows)
    columns = _translate_items(translator, items, generated)
    translator = replace(translator, aliases=Scope(columns), name_priority="neither")
    having = _format_filter(replace(translator, windows=None), select.args.get("having"))
    qualify = _format_filter(translator, select.args.get("qualify"))
    if qualify and has_aggregate(select.args["qualify"]):
        raise UnsupportedSqlError("an aggregate in QUALIFY, other than by its alias")
    if qualify and not windows.references:
        raise InputError("QUALIFY needs a window function, in its condition or in the SELECT list.")
    if distinct := select.args.get("distinct"):
        require_only(distinct)
    order = format_order(translator, select, columns)
    if generated.references and (grouping or windows.references):
        raise UnsupportedSqlError("a generator in the same SELECT as an aggregate or a window function")

    if grouping:
        positions = ", ".join(str(index + 1) for index in range(len(keys.references)))
        computed = ", ".join([*keys.format_items(), *grouping.aggregates.format_items()]) or "count(*)"
        clauses = f"FROM (SELECT {computed} {clauses} GROUP BY {positions or '()'}){having}"
    if computed := ", ".join([*windows.format_items(), *generated.format_items()]):
        clauses = f"FROM (SELECT *, {computed} {clauses}){qualify}"
    if distinct:
        columns = [replace(column, value=normalize_group_key(column.value)) for column in columns]
    return context.build_relation(
        columns, f"{clauses}{order}{format_limit(select)}", is_distinct=bool(distinct)
    )


def format_order(translator: QueryTranslator, query: exp.Expr, columns: Sequence[Binding]) -> str:
    """Return the `ORDER BY` clause of `query`, whose result is `columns`, with a leading space; or nothing."""
    if not (order := query.args.get("order")):
        return ""
    require_only(order, "expressions")
    translator = replace(translator, aliases=Scope(columns), name_priority="alias", windows=None)
    keys = []
    for key in order.expressions:
        require_only(key, "this", "desc", "nulls_first")
        if isinstance(key.this, exp.Var) and key.name.upper() == "ALL" and len(order.expressions) == 1:
            _require_keyword_all(translator)
            values = [column.value for column in columns]
        elif (index := _get_position_index(key.this, len(columns))) is not None:
            values = [columns[index].value]
        else:
            values = [translator.translate(key.this)]
        if isinstance(query, exp.Select) and query.args.get("distinct"):
            if not {value.sql for value in values} <= {column.value.sql for column in columns}:
                raise UnsupportedSqlError("SELECT DISTINCT that is ordered by anything but its own columns")
            values = list(map(normalize_group_key, values))
        # DuckDB would take a constant for a position.
        keys += [format_sort_key(value, key) for value in values if value.constant is NOT_CONSTANT]
    return f" ORDER BY {', '.join(keys)}" if keys else ""


def format_limit(query: exp.Expr) -> str:
    """Return the `LIMIT` and `OFFSET` clauses of `query`, each with a leading space."""
    sql = ""
    for key in ("limit", "offset"):
        if clause := query.args.get(key):
            require_only(clause, "expression")
            row_count = clause.expression
            if isinstance(row_count, exp.Literal) and row_count.is_int and int(row_count.name) < 2**31:
                sql += f" {key.upper()} {int(row_count.name)}"
            elif not (key == "limit" and isinstance(row_count, exp.Var) and row_count.name.upper() == "ALL"):
                raise UnsupportedSqlError(f"{key.upper()} of anything but an integer literal")
    return sql


def _translate_items(
    translator: QueryTranslator, items: Sequence[SelectItem | Binding], generated: ComputedColumns
) -> list[Binding]:
    """Return the output columns. Each item may refer to the aliases before it."""
    columns: list[Binding] = []
    aliases: list[Binding] = []
    for item in items:
        if isinstance(item, Binding):
            columns.append(Binding(item.name, translator.read_column(item.value, item.name)))
        elif item.is_generator:
            if generated.references:
                raise UnsupportedSqlError("more than one generator in a SELECT list")
            columns += translate_generator(translator, item.node, generated, item.aliases)
        else:
            value = replace(translator, aliases=Scope(aliases)).translate(item.node)
            columns.append(Binding(item.get_name(), value))
            aliases += columns[-1:] if item.aliases else []
    return columns


def _translate_group_keys(
    translator: QueryTranslator, group: exp.Group | None, items: Sequence[SelectItem | Binding]
) -> list[TypedSql]:
    if group is None:
        return []
    require_only(group, "expressions", "all")

    def translate_item(item: SelectItem | Binding) -> TypedSql:
        return item.value if isinstance(item, Binding) else translator.translate(item.node)

    row_items = [
        item
        for item in items
        if isinstance(item, Binding) or not (has_aggregate(item.node) or has_window(item.node))
    ]
    if group.args.get("all"):
        require_only(group, "all")
        _require_keyword_all(translator)
        return list(map(translate_item, row_items))
    keys = []
    for node in group.expressions:
        if (index := _get_position_index(node, len(items))) is not None:
            keys.append(translate_item(items[index]))
            continue
        names = {part.name.lower() for column in node.find_all(exp.Column) for part in column.parts[:1]}
        names -= {binding.name.lower() for binding in translator.source.bindings}
        aliases = [
            Binding(item.aliases[0], translate_item(item))
            for item in row_items
            if isinstance(item, SelectItem) and item.aliases and item.aliases[0].lower() in names
        ]
        keys.append(replace(translator, aliases=Scope(aliases)).translate(node))
    return keys


def _get_position_index(node: exp.Expr, column_count: int) -> int | None:
    """Return the index of the column that `node` refers to if it is a position, such as the 1 of `GROUP BY 1`."""
    if isinstance(node, exp.Literal) and node.is_int:
        if not 1 <= int(node.name) <= column_count:
            raise InputError(f"there is no column {node.name} to group or sort by. Give 1 to {column_count}.")
        return int(node.name) - 1
    if isinstance(node, exp.Paren | exp.Neg) and node.unnest().is_number:
        raise UnsupportedSqlError(f"`{format_fragment(node)}` as a key")
    return None


def _require_keyword_all(translator: QueryTranslator) -> None:
    if any(
        item.name.lower() == "all" for item in (*translator.source.bindings, *translator.aliases.bindings)
    ):
        raise UnsupportedSqlError("ALL where a column has that name")


def _format_filter(translator: QueryTranslator, clause: exp.Expr | None) -> str:
    return f" WHERE {translator.translate_condition(clause.this)}" if clause else ""
