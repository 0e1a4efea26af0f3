"""Searching, sorting and combining arrays."""

from stratagem.sql.translation.collection_arguments import get_element_type
from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.ordering import build_sort_value
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql, to_duckdb_type
from stratagem.sql.types import BOOLEAN, DATE, INTEGER, LONG, STRING, VOID, ArrayType

_MAX_ARRAY_LENGTH = 2**31 - 16
"""Spark's limit."""


@register("array_contains")
def translate_array_contains(call: Call) -> TypedSql:
    def build_sql(array: TypedSql, value: TypedSql) -> str:
        has_no_null = f"list_position({array}, NULL) IS NULL"
        return f"CASE WHEN list_contains({array}, {value}) THEN true WHEN {has_no_null} THEN false END"

    return TypedSql(share_non_null_values(_coerce_array_and_value(call), build_sql), BOOLEAN)


@register("array_position")
def translate_array_position(call: Call) -> TypedSql:
    sql = share_non_null_values(
        _coerce_array_and_value(call),
        lambda array, value: f"CAST(coalesce(list_position({array}, {value}), 0) AS BIGINT)",
    )
    return TypedSql(sql, LONG)


@register("array_remove")
def translate_array_remove(call: Call) -> TypedSql:
    array, value = _coerce_array_and_value(call)
    if array.type != call.arguments[0].type:
        raise call.reject()
    sql = share_non_null_values(
        [array, value],
        lambda array, value: f"list_filter({array}, lambda element: element IS DISTINCT FROM {value})",
    )
    return TypedSql(sql, array.type)


@register("array_compact")
def translate_array_compact(call: Call) -> TypedSql:
    [array] = call.coerce_arguments(None)
    return TypedSql(_remove_nulls(array), ArrayType(get_element_type(call)))


@register("array_distinct")
def translate_array_distinct(call: Call) -> TypedSql:
    [array] = _coerce_sets(call, 1)
    return _remove_duplicates(array)


@register("array_union")
def translate_array_union(call: Call) -> TypedSql:
    left, right = _coerce_sets(call, 2)
    return _remove_duplicates(TypedSql(f"({left} || {right})", left.type))


@register("array_intersect", "array_except")
def translate_array_selection(call: Call) -> TypedSql:
    test = "IS NULL" if call.name == "array_except" else "IS NOT NULL"
    left, right = _coerce_sets(call, 2)
    sql = share_non_null_values(
        [left, right],
        lambda left, right: f"list_filter({left}, lambda element: list_position({right}, element) {test})",
    )
    return _remove_duplicates(TypedSql(sql, left.type))


@register("arrays_overlap")
def translate_arrays_overlap(call: Call) -> TypedSql:
    def build_sql(left: TypedSql, right: TypedSql) -> str:
        is_known = f"len({left}) = 0 OR len({right}) = 0 OR list_position({left} || {right}, NULL) IS NULL"
        return f"CASE WHEN list_has_any({left}, {right}) THEN true WHEN {is_known} THEN false END"

    return TypedSql(share_non_null_values(_coerce_sets(call, 2), build_sql), BOOLEAN)


@register("array_join")
def translate_array_join(call: Call) -> TypedSql:
    def build_sql(array: TypedSql, delimiter: TypedSql, null_text: TypedSql | None = None) -> str:
        texts = (
            f"list_transform({array}, lambda element: coalesce(element, {null_text}))" if null_text else array
        )
        return f"concat_ws({delimiter}, {texts})"

    if get_element_type(call).is_nested:
        raise call.reject()
    array, *texts = call.coerce_arguments(None, STRING, STRING, optional_count=1)
    return TypedSql(share_non_null_values([call.cast(array, ArrayType(STRING)), *texts], build_sql), STRING)


@register("sort_array")
def translate_sort_array(call: Call) -> TypedSql:
    array, *_ = call.coerce_arguments(None, BOOLEAN, optional_count=1)
    is_ascending = len(call.arguments) == 1 or call.get_constant(1, bool)
    return TypedSql(_build_sort(call, array.sql, is_ascending=is_ascending), array.type)


@register("array_max", "array_min")
def translate_array_extreme(call: Call) -> TypedSql:
    [array], element_type = call.coerce_arguments(None), get_element_type(call)
    if element_type.is_nested:
        ordered = _build_sort(call, _remove_nulls(array), is_ascending=call.name == "array_min")
        return TypedSql(f"list_extract({ordered}, 1)", element_type)
    return TypedSql(f"list_{call.name.removeprefix('array_')}({array})", element_type)


@register("slice")
def translate_slice(call: Call) -> TypedSql:
    def build_sql(array: TypedSql, start: TypedSql, length: TypedSql) -> str:
        error = call.build_error(
            "The start is ",
            start,
            " and the length is ",
            length,
            ". The start must not be 0, or the length negative.",
        )
        first = f"CASE WHEN {start} < 0 THEN len({array}) + {start} + 1 ELSE {start} END"
        return (
            f"CASE WHEN {start} = 0 OR {length} < 0 THEN {error} WHEN {first} < 1 THEN [] "
            f"ELSE list_slice({array}, {first}, {first} + {length} - 1) END"
        )

    arguments = call.coerce_arguments(None, INTEGER, INTEGER)
    return TypedSql(share_non_null_values(arguments, build_sql), ArrayType(get_element_type(call)))


@register("flatten")
def translate_flatten(call: Call) -> TypedSql:
    if not isinstance(inner_type := get_element_type(call), ArrayType):
        raise call.reject()
    sql = share_values(
        call.coerce_arguments(None),
        lambda arrays: f"CASE WHEN len({_remove_nulls(arrays)}) = len({arrays}) THEN flatten({arrays}) END",
    )
    return TypedSql(sql, inner_type)


@register("sequence")
def translate_sequence(call: Call) -> TypedSql:
    def build_sql(start: TypedSql, stop: TypedSql, step: TypedSql | None = None) -> str:
        step_sql = step or f"CASE WHEN {start} <= {stop} THEN 1 ELSE -1 END"
        distance = f"(CAST({stop} AS HUGEINT) - {start})"
        error = call.build_error(
            "The step does not lead from ", start, " to ", stop, f" within {_MAX_ARRAY_LENGTH:,} elements."
        )
        return (
            f"CASE WHEN {start} = {stop} THEN [{start}] "
            f"WHEN sign({distance}) <> sign({step_sql}) THEN {error} "
            f"WHEN {distance} // {step_sql} >= {_MAX_ARRAY_LENGTH} THEN {error} "
            f"ELSE generate_series({start}, {stop}, {step_sql}) END"
        )

    arguments = call.coerce_arguments(None, None, None, optional_count=1)
    if [value.type for value in arguments] == [DATE, DATE]:
        day_numbers = [TypedSql(f"({value} - DATE '1970-01-01')", LONG) for value in arguments]
        days = share_non_null_values(day_numbers, build_sql)
        sql = f"list_transform({days}, lambda element: DATE '1970-01-01' + CAST(element AS INTEGER))"
        return TypedSql(sql, ArrayType(DATE))
    if not all(value.type.is_integral for value in arguments):
        raise call.reject()
    arguments = call.unify(arguments)
    result_type = ArrayType(arguments[0].type)
    return TypedSql(
        f"CAST({share_non_null_values(arguments, build_sql)} AS {to_duckdb_type(result_type)})", result_type
    )


def _coerce_array_and_value(call: Call) -> tuple[TypedSql, TypedSql]:
    """Return the call's array and the scalar to search it for, with the same element type."""
    (array, value), element_type = call.coerce_arguments(None, None), get_element_type(call)
    are_numbers = value.type.is_numeric and element_type.is_numeric
    if value.type.is_nested or value.type == VOID or not (are_numbers or element_type in (value.type, VOID)):
        raise call.reject()
    value, _ = call.unify([value, TypedSql("NULL", element_type)])
    return call.cast(array, ArrayType(value.type)), value


def _coerce_sets(call: Call, array_count: int) -> list[TypedSql]:
    """Return the call's arrays, which must have one element type in which equal values are identical."""
    element_type, arrays = get_element_type(call), call.coerce_arguments(*[None] * array_count)
    if (
        element_type.is_nested
        or element_type.is_floating
        or any(array.type != arrays[0].type for array in arrays)
    ):
        raise call.reject()
    return arrays


def _remove_nulls(array: TypedSql) -> str:
    return f"list_filter({array}, lambda element: element IS NOT NULL)"


def _remove_duplicates(array: TypedSql) -> TypedSql:
    sql = share_values(
        [array],
        lambda array: (
            f"list_filter({array}, lambda element, number: list_position({array}, element) = number)"
        ),
    )
    return TypedSql(sql, array.type)


def _build_sort(call: Call, array_sql: str, *, is_ascending: bool) -> str:
    """Return `array_sql`, which has the type of the call's first argument, sorted with null as the least value."""
    element_type = get_element_type(call)
    order = "'ASC', 'NULLS FIRST'" if is_ascending else "'DESC', 'NULLS LAST'"
    if not element_type.is_nested:
        return f"list_sort({array_sql}, {order})"
    key = build_sort_value(TypedSql("element", element_type))
    entries = f"list_transform({array_sql}, lambda element: row(element IS NOT NULL, {key}, element))"
    return f"list_transform(list_sort({entries}, {order}), lambda element: struct_extract_at(element, 3))"
