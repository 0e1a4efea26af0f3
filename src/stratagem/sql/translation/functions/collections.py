"""Arrays, maps and structs."""

from collections.abc import Sequence

from sqlglot import exp

from stratagem.sql.translation.collection_arguments import get_element_type, get_map_type
from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.registry import Call, Translator, register, register_special_form
from stratagem.sql.translation.scope import extract_field
from stratagem.sql.translation.values import (
    NOT_CONSTANT,
    TypedSql,
    UnsupportedSqlError,
    quote_duckdb_name,
    to_duckdb_type,
)
from stratagem.sql.types import (
    BOOLEAN,
    BYTE,
    INTEGER,
    SHORT,
    STRING,
    VOID,
    ArrayType,
    Field,
    MapType,
    StructType,
)


@register("array")
def translate_array(call: Call) -> TypedSql:
    return _build_array(call.unify(call.arguments))


@register("map")
def translate_map(call: Call) -> TypedSql:
    keys, values = call.arguments[::2], call.arguments[1::2]
    # With distinct literals as keys, no row can have a null or a duplicate key.
    literals = {key.constant for key in keys} - {None, NOT_CONSTANT}
    if not len(literals) == len(keys) == len(values) or {key.type for key in keys} not in (
        {STRING},
        {INTEGER},
    ):
        raise UnsupportedSqlError("`map` unless its keys are distinct text or integer literals")
    values = call.unify(values)
    return TypedSql(
        f"map({_build_array(keys)}, {_build_array(values)})", MapType(keys[0].type, values[0].type)
    )


@register("named_struct")
def translate_named_struct(call: Call) -> TypedSql:
    if len(call.arguments) % 2:
        raise call.reject()
    names = [call.get_constant(index, str) for index in range(0, len(call.arguments), 2)]
    return _build_struct(names, call.arguments[1::2])


@register_special_form("struct")
def translate_struct(translator: Translator, node: exp.Anonymous) -> TypedSql:
    names = []
    for number, argument in enumerate(node.expressions, 1):
        match argument.unnest():
            case exp.Alias() | exp.Column() | exp.Identifier() | exp.Dot() as named:
                names.append(named.alias_or_name)
            case exp.Bracket():
                raise UnsupportedSqlError("`struct` of a subscript without `AS`")
            case _:
                names.append(f"col{number}")
    return _build_struct(names, [translator.translate(argument.unalias()) for argument in node.expressions])


@register("[]")
def translate_subscript(call: Call) -> TypedSql:
    container, _ = call.coerce_arguments(None, None)
    if isinstance(container.type, MapType):
        return _get_map_value(call)
    if isinstance(container.type, StructType) or call.arguments[1].type == STRING:
        return extract_field(container, call.get_constant(1, str))
    if not call.arguments[1].type.is_integral:
        raise call.reject()

    def build_sql(array: TypedSql, index: TypedSql) -> str:
        error = _build_index_error(call, array, index, "get")
        element = f"list_extract({array}, CAST({index} AS BIGINT) + 1)"
        return f"CASE WHEN {index} < 0 OR {index} >= len({array}) THEN {error} ELSE {element} END"

    return TypedSql(
        share_non_null_values(call.coerce_arguments(None, INTEGER), build_sql), get_element_type(call)
    )


@register("get")
def translate_get(call: Call) -> TypedSql:
    sql = share_values(
        call.coerce_arguments(None, INTEGER),
        lambda array, index: (
            f"CASE WHEN {index} >= 0 THEN list_extract({array}, CAST({index} AS BIGINT) + 1) END"
        ),
    )
    return TypedSql(sql, get_element_type(call))


@register("element_at", "try_element_at")
def translate_element_at(call: Call) -> TypedSql:
    container, position = call.coerce_arguments(None, None)
    if isinstance(container.type, MapType):
        return _get_map_value(call)
    if position.type not in (BYTE, SHORT, INTEGER):
        raise call.reject()

    def build_sql(array: TypedSql, index: TypedSql) -> str:
        zero_error = call.build_error("The index is 0. Elements are numbered from 1, or backwards from -1.")
        branches = f"WHEN {index} = 0 THEN {zero_error}"
        if call.name == "element_at":
            error = _build_index_error(call, array, index, "try_element_at")
            branches += f" WHEN abs(CAST({index} AS BIGINT)) > len({array}) THEN {error}"
        return f"CASE {branches} ELSE list_extract({array}, {index}) END"

    return TypedSql(
        share_non_null_values(call.coerce_arguments(None, INTEGER), build_sql), get_element_type(call)
    )


@register("size", "cardinality", "array_size")
def translate_size(call: Call) -> TypedSql:
    [container] = call.coerce_arguments(None)
    if isinstance(container.type, MapType) and call.name != "array_size":
        return TypedSql(f"CAST(cardinality({container}) AS INTEGER)", INTEGER)
    get_element_type(call)
    return TypedSql(f"CAST(len({container}) AS INTEGER)", INTEGER)


@register("map_keys", "map_values", "map_entries")
def translate_map_contents(call: Call) -> TypedSql:
    [value], map_type = call.coerce_arguments(None), get_map_type(call)
    element_types = {
        "map_keys": map_type.key_type,
        "map_values": map_type.value_type,
        "map_entries": StructType({"key": map_type.key_type, "value": map_type.value_type}),
    }
    return TypedSql(f"{call.name}({value})", ArrayType(element_types[call.name]))


@register("map_contains_key")
def translate_map_contains_key(call: Call) -> TypedSql:
    key = _get_map_key(call)
    sql = share_non_null_values([call.arguments[0], key], lambda value, key: f"map_contains({value}, {key})")
    return TypedSql(sql, BOOLEAN)


@register("explode", "explode_outer", kind="generator")
def translate_explode(call: Call) -> TypedSql:
    [array], element_type = call.coerce_arguments(None), get_element_type(call)
    if call.name == "explode":
        return TypedSql(f"unnest({array})", element_type)
    padded = share_values([array], lambda array: f"CASE WHEN len({array}) > 0 THEN {array} ELSE [NULL] END")
    return TypedSql(f"unnest({padded})", element_type)


def _build_array(values: Sequence[TypedSql]) -> TypedSql:
    data_type = ArrayType(values[0].type if values else VOID)
    return TypedSql(f"CAST([{', '.join(map(str, values))}] AS {to_duckdb_type(data_type)})", data_type)


def _build_struct(names: Sequence[str], values: Sequence[TypedSql]) -> TypedSql:
    pairs = list(zip(names, values, strict=True))
    data_type = StructType(Field(name, value.type) for name, value in pairs)
    to_duckdb_type(data_type)  # Refuses the field names that DuckDB cannot hold.
    fields = ", ".join(f"{quote_duckdb_name(name)} := {value}" for name, value in pairs)
    return TypedSql(f"struct_pack({fields})", data_type)


def _build_index_error(call: Call, array: TypedSql, index: TypedSql, lenient_function: str) -> str:
    size = TypedSql(f"len({array})", INTEGER)
    remedy = f" elements. Use `{lenient_function}` to get null instead."
    return call.build_error("The index ", index, " is out of bounds for an array of ", size, remedy)


def _get_map_key(call: Call) -> TypedSql:
    """Return the call's second argument as a key of the map that is its first."""
    key_type, (_, key) = get_map_type(call).key_type, call.coerce_arguments(None, None)
    is_widened = key.type.is_integral and key_type.is_integral
    if key_type.is_nested or key_type.is_floating or not (key.type == key_type or is_widened):
        raise call.reject()
    key, _ = call.unify([key, TypedSql("NULL", key_type)])
    if key.type != key_type:
        raise call.reject()
    return key


def _get_map_value(call: Call) -> TypedSql:
    return TypedSql(
        f"map_extract_value({call.arguments[0]}, {_get_map_key(call)})", get_map_type(call).value_type
    )
