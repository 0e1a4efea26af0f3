"""Translates `explode` and the other functions that give a row for each element of an array or a map."""

from collections.abc import Sequence

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.query.calls import get_function_name
from stratagem.sql.translation.query.relations import ComputedColumns
from stratagem.sql.translation.registry import Translator
from stratagem.sql.translation.scope import Binding, extract_field
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import INTEGER, ArrayType, MapType, StructType

GENERATOR_NAMES = ("explode", "explode_outer", "inline", "inline_outer", "posexplode", "posexplode_outer")


def translate_generator(
    translator: Translator,
    node: exp.Expr,
    columns: ComputedColumns,
    names: Sequence[str],
    *,
    is_outer: bool = False,
) -> list[Binding]:
    """Add the columns that the call `node` generates to `columns`, and return them.

    Args:
        names: Their aliases. If there are none, they have Spark's default names.
        is_outer: Whether a null or empty argument gives one row of nulls, as it does for `explode_outer`.

    Raises:
        InputError: There are too few or too many `names`.
    """
    name = get_function_name(node) or ""
    if name not in GENERATOR_NAMES or len(node.expressions) != 1:
        raise UnsupportedSqlError(f"`{format_fragment(node)}` as a generator")
    value = translator.translate(node.expressions[0])
    arrays = _split_into_arrays(name, value)
    if name.startswith("pos"):
        positions = f"CAST(range(len({arrays[0][1]})) AS INTEGER[])"
        arrays.insert(0, ("pos", TypedSql(positions, ArrayType(INTEGER))))
    if names and len(names) != len(arrays):
        raise InputError(
            f"`{format_fragment(node)}` gives {len(arrays)} columns, but {len(names)} names are given."
        )
    bindings = []
    for index, (default_name, array) in enumerate(arrays):
        assert isinstance(array.type, ArrayType)
        sql = array.sql
        if is_outer or name.endswith("_outer"):
            sql = f"CASE WHEN len({sql}) > 0 THEN {sql} ELSE [NULL] END"
        # DuckDB unnests the arrays of one SELECT list side by side.
        element = columns.add(TypedSql(f"unnest({sql})", array.type.element_type))
        bindings.append(Binding(names[index] if names else default_name, element))
    return bindings


def _split_into_arrays(function_name: str, value: TypedSql) -> list[tuple[str, TypedSql]]:
    """Return the default name of each generated column, and the array of its values."""
    match function_name.startswith("inline"), value.type:
        case True, ArrayType(element_type=StructType(names=names)):
            return [(name, extract_field(value, name)) for name in names]
        case False, ArrayType():
            return [("col", value)]
        case False, MapType(key_type=key_type, value_type=value_type):
            return [
                ("key", TypedSql(f"map_keys({value})", ArrayType(key_type))),
                ("value", TypedSql(f"map_values({value})", ArrayType(value_type))),
            ]
    raise UnsupportedSqlError(f"`{function_name}` of {value.type}")
