"""Rounding functions."""

from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Context, Decimal

import pyarrow as pa

from stratagem.sql.translation.arrow_functions import map_rows, register_arrow_function
from stratagem.sql.translation.coercion import MAX_PRECISION, to_decimal_type
from stratagem.sql.translation.decimals import count_integer_digits, from_unscaled, to_unscaled
from stratagem.sql.translation.evaluation import require_result, share_values
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql, to_duckdb_type
from stratagem.sql.types import DOUBLE, INTEGER, LONG, STRING, VOID, DataType, DecimalType

_MAX_SCALE = 22
"""The largest power of ten that a double holds exactly."""


@register("floor", "ceil", "ceiling")
def translate_floor_or_ceiling(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if isinstance(value.type, DecimalType):
        result_type = DecimalType(count_integer_digits(value.type) + bool(value.type.scale), 0)
        return TypedSql(f"CAST({call.name}({value}) AS {to_duckdb_type(result_type)})", result_type)
    if value.type.is_integral:
        return TypedSql(f"CAST({value} AS BIGINT)", LONG)
    [value] = call.coerce_arguments(DOUBLE)

    def build_body(number: TypedSql) -> str:
        error = call.build_error("The result for ", number, " overflows the type bigint.")
        return (
            f"coalesce(TRY_CAST({call.name}({number}) AS BIGINT), "
            f"CASE WHEN isnan({number}) THEN 0 WHEN {number} IS NOT NULL THEN {error} END)"
        )

    return TypedSql(share_values([value], build_body), LONG)


@register("round", "bround")
def translate_round(call: Call) -> TypedSql:
    value, *_ = call.coerce_arguments(None, INTEGER, optional_count=1)
    scale = call.get_constant(1, int) if len(call.arguments) > 1 else 0
    if value.type in (STRING, VOID):
        value = call.cast(value, DOUBLE)
    if not value.type.is_numeric or abs(scale) > _MAX_SCALE:
        raise call.reject()
    if not value.type.is_floating:
        return _round_exact_number(call, value, scale)
    sql = share_values([call.cast(value, DOUBLE)], lambda number: _round_double(number, scale, call.name))
    return call.cast(TypedSql(sql, DOUBLE), value.type)


def _round_double(value: TypedSql, scale: int, function_name: str) -> str:
    """Return SQL that rounds the shortest decimal text of `value`, as Spark does."""
    shift, unshift = (f"{operator} 1e{abs(scale)}" for operator in ("*/" if scale >= 0 else "/*"))
    scaled = f"abs({value}) {shift}"
    # With at most 15 digits, the text is a tie exactly if the value is the double that is nearest to the tie.
    tie = f"(floor({scaled}) + 5e-1) {unshift}"
    rounds_up = f"abs({value}) >= {tie}"
    if function_name == "bround":
        rounds_up = f"abs({value}) > {tie} OR abs({value}) = {tie} AND floor({scaled}) % 2 = 1"
    # Adding zero turns -0.0 into 0.0.
    rounded = f"sign({value}) * (floor({scaled}) + CAST({rounds_up} AS DOUBLE)) {unshift} + 0e0"
    return (
        f"CASE WHEN {scaled} < 1e14 THEN {rounded} "
        f"WHEN {scaled} < 1e18 THEN round_double({value}, {scale}, {function_name == 'bround'}) ELSE {value} END"
    )


def _round_exact_number(call: Call, value: TypedSql, scale: int) -> TypedSql:
    source_scale = to_decimal_type(value.type).scale
    result_type: DataType = value.type
    if isinstance(value.type, DecimalType):
        result_scale = max(min(source_scale, scale), 0)
        precision = max(count_integer_digits(value.type) + 1 + result_scale, 1 - scale)
        result_type = DecimalType(min(precision, MAX_PRECISION), result_scale)
    if scale >= source_scale or (scale >= 0 and call.name == "round"):
        return TypedSql(f"CAST({value} AS {to_duckdb_type(result_type)})", result_type)
    if source_scale - scale >= MAX_PRECISION:
        raise call.reject()
    unit = 10 ** (source_scale - scale)

    def build_body(number: TypedSql) -> str:
        magnitude = f"abs({to_unscaled(number)})"
        count = f"({magnitude} + {unit // 2}) // {unit}"
        if call.name == "bround":
            count += f" - CAST({magnitude} % {2 * unit} = {unit // 2} AS INTEGER)"
        digits = f"sign({number}) * ({count})"
        if scale >= 0:
            return from_unscaled(digits, to_decimal_type(result_type))
        error = call.build_error("The result for ", number, f" overflows the type {result_type}.")
        return require_result(
            f"TRY_CAST({digits} * {10**-scale} AS {to_duckdb_type(result_type)})", [number], error
        )

    return TypedSql(share_values([value], build_body), result_type)


@register_arrow_function("round_double", "DOUBLE")
def _round_doubles(*columns: pa.ChunkedArray) -> pa.Array:
    def round_number(number: float, scale: int, is_half_even: bool) -> float:
        context = Context(prec=MAX_PRECISION, rounding=ROUND_HALF_EVEN if is_half_even else ROUND_HALF_UP)
        return float(context.quantize(Decimal(repr(number)), Decimal(f"1e{-scale}")))

    return map_rows(round_number, columns, pa.float64())
