"""Aggregate functions. Each also works over a window."""

from decimal import Decimal

from sqlglot import exp

from stratagem.sql.translation.coercion import MAX_PRECISION
from stratagem.sql.translation.ordering import build_sort_value, normalize_group_key
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, to_duckdb_type
from stratagem.sql.types import BOOLEAN, DOUBLE, LONG, STRING, VOID, ArrayType, DecimalType

_MAX_DOUBLE_DIGITS = 15
"""Spark computes a decimal average in doubles if the result's precision is at most this."""
_SUM_EXTRA_DIGITS = 10
_AVERAGE_EXTRA_DIGITS = 4


@register("count", kind="aggregate")
def translate_count(call: Call) -> TypedSql:
    values = call.arguments
    if not values and not isinstance(next(iter(call.node.expressions), None), exp.Star):
        raise call.reject()
    if call.is_distinct and not all(value.type.is_comparable for value in values):
        raise call.reject()
    if len(values) < 2:
        return TypedSql(_format_call(call, "count", *values), LONG)
    is_complete = " AND ".join(f"{value} IS NOT NULL" for value in values)
    row = f"CASE WHEN {is_complete} THEN row({', '.join(map(str, values))}) END"
    return TypedSql(_format_call(call, "count", row), LONG)


@register("count_if", kind="aggregate")
def translate_count_if(call: Call) -> TypedSql:
    [condition] = call.coerce_arguments(BOOLEAN)
    return TypedSql(_format_call(call, "count", f"CASE WHEN {condition} THEN true END"), LONG)


@register("bool_or", "any", "some", "bool_and", "every", kind="aggregate")
def translate_boolean_aggregate(call: Call) -> TypedSql:
    name = "bool_and" if call.name in ("bool_and", "every") else "bool_or"
    return TypedSql(_format_call(call, name, *call.coerce_arguments(BOOLEAN)), BOOLEAN)


@register("bit_and", "bit_or", "bit_xor", kind="aggregate")
def translate_bitwise_aggregate(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if not value.type.is_integral:
        raise call.reject()
    return TypedSql(_format_call(call, call.name, value), value.type)


@register("min", "max", kind="aggregate")
def translate_extreme(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if (sort_value := build_sort_value(value)) == value.sql:
        return TypedSql(_format_call(call, call.name, value), value.type)
    return TypedSql(_format_call(call, f"arg_{call.name}", value, sort_value), value.type)


@register("min_by", "max_by", kind="aggregate")
def translate_extreme_by(call: Call) -> TypedSql:
    value, ordering = call.coerce_arguments(None, None)
    name = f"arg_{call.name.removesuffix('_by')}_null"
    return TypedSql(_format_call(call, name, value, build_sort_value(ordering)), value.type)


@register("sum", kind="aggregate")
def translate_sum(call: Call) -> TypedSql:
    value = _get_numeric_argument(call)
    if isinstance(value.type, DecimalType):
        return _sum_decimals(call, value, value.type)
    if not value.type.is_integral:
        return TypedSql(_format_call(call, "sum", call.cast(value, DOUBLE)), DOUBLE)
    # DuckDB sums in 128 bits, so an overflow is a failure of this cast.
    return TypedSql(f"CAST({_format_call(call, 'sum', value)} AS BIGINT)", LONG)


@register("avg", "mean", kind="aggregate")
def translate_avg(call: Call) -> TypedSql:
    value = _get_numeric_argument(call)
    if isinstance(value.type, DecimalType):
        return _average_decimals(call, value, value.type)
    # Distinct integers can be equal as doubles.
    argument = value if call.is_distinct and value.type.is_integral else call.cast(value, DOUBLE)
    return TypedSql(_format_call(call, "avg", argument), DOUBLE)


@register("variance", "var_samp", "var_pop", "std", "stddev", "stddev_samp", "stddev_pop", kind="aggregate")
def translate_dispersion(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(DOUBLE)
    # DuckDB's own variance of a single NaN or infinity is 0, and an overflow can make either one negative.
    name = "covar_pop" if call.name.endswith("_pop") else "covar_samp"
    variance = f"abs({_format_call(call, name, value, value)})"
    return TypedSql(f"sqrt({variance})" if call.name.startswith("std") else variance, DOUBLE)


@register("median", kind="aggregate")
def translate_median(call: Call) -> TypedSql:
    call.coerce_arguments(None)
    return TypedSql(_format_percentile(call, 0.5), DOUBLE)


@register("percentile", kind="aggregate")
def translate_percentile(call: Call) -> TypedSql:
    call.coerce_arguments(None, None)
    match call.node.expressions:
        case [_, exp.Anonymous(expressions=[_, *_] as fractions) as array] if array.name.lower() == "array":
            items = ", ".join(_format_percentile(call, _parse_fraction(node)) for node in fractions)
            count = _format_call(call, "count", call.arguments[0])
            return TypedSql(f"CASE WHEN {count} > 0 THEN [{items}] END", ArrayType(DOUBLE))
        case [_, fraction]:
            return TypedSql(_format_percentile(call, _parse_fraction(fraction)), DOUBLE)
    raise call.reject()


@register("collect_list", "array_agg", "collect_set", kind="aggregate")
def translate_collect(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    is_distinct = call.is_distinct or call.name == "collect_set"
    element = f"DISTINCT {normalize_group_key(value)}" if is_distinct else value
    sql = f"list({element}) FILTER (WHERE {value} IS NOT NULL){call.over}"
    return TypedSql(f"coalesce({sql}, [])", ArrayType(value.type))


def _get_numeric_argument(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if not value.type.is_numeric and value.type not in (STRING, VOID):
        raise call.reject()
    return value


def _sum_decimals(call: Call, value: TypedSql, input_type: DecimalType) -> TypedSql:
    result_type = DecimalType(min(input_type.precision + _SUM_EXTRA_DIGITS, MAX_PRECISION), input_type.scale)
    total = _format_call(call, "sum", value)
    if result_type.precision < MAX_PRECISION:
        return TypedSql(f"CAST({total} AS {to_duckdb_type(result_type)})", result_type)
    # DuckDB checks only that the sum fits 128 bits, which hold more than 38 digits.
    limit = f"CAST('{Decimal(f'{10**MAX_PRECISION - 1}E-{input_type.scale}'):f}' AS {to_duckdb_type(result_type)})"
    error = call.build_error(f"The sum does not fit {result_type}.")
    return TypedSql(f"CASE WHEN abs({total}) > {limit} THEN {error} ELSE {total} END", result_type)


def _average_decimals(call: Call, value: TypedSql, input_type: DecimalType) -> TypedSql:
    """Return the average with four more decimal places, rounded half away from zero."""
    result_type = DecimalType(
        min(input_type.precision + _AVERAGE_EXTRA_DIGITS, MAX_PRECISION),
        min(input_type.scale + _AVERAGE_EXTRA_DIGITS, MAX_PRECISION),
    )
    unscaled_sum = (
        f"CAST(replace(CAST({_sum_decimals(call, value, input_type)} AS VARCHAR), '.', '') AS HUGEINT)"
    )
    count = _format_call(call, "count", value)
    if result_type.precision <= _MAX_DOUBLE_DIGITS:
        average = f"(CAST({unscaled_sum} AS DOUBLE) / {count} / {10**input_type.scale})"
        return call.cast(TypedSql(average, DOUBLE), result_type)
    factor, magnitude = 10 ** (result_type.scale - input_type.scale), f"abs({unscaled_sum})"
    fraction = f"({magnitude} % {count} * {2 * factor} + {count}) // (2 * {count})"
    unscaled = f"sign({unscaled_sum}) * ({magnitude} // {count} * {factor} + {fraction})"
    unit = f"CAST('{Decimal(f'1E-{result_type.scale}'):f}' AS DECIMAL(38,{result_type.scale}))"
    return TypedSql(
        f"CAST(CAST({unscaled} AS DECIMAL(38,0)) * {unit} AS {to_duckdb_type(result_type)})", result_type
    )


def _format_percentile(call: Call, fraction: float) -> str:
    if call.is_distinct or not call.arguments[0].type.is_numeric:
        raise call.reject()
    value, fraction_sql = call.cast(call.arguments[0], DOUBLE), f"CAST('{fraction!r}' AS DOUBLE)"
    percentile = _format_call(call, "quantile_cont", value, fraction_sql)
    if not call.arguments[0].type.is_floating:
        return percentile
    # Spark interpolates between -Infinity and the next value to NaN.
    position = f"({_format_call(call, 'count', value)} - 1) * {fraction_sql}"
    infinity_count = _format_call(call, "count", f"CASE WHEN {value} = CAST('-inf' AS DOUBLE) THEN true END")
    is_between = f"{position} > {infinity_count} - 1 AND {position} < {infinity_count}"
    return f"CASE WHEN {infinity_count} > 0 AND {is_between} THEN CAST('nan' AS DOUBLE) ELSE {percentile} END"


def _parse_fraction(node: exp.Expr) -> float:
    if not (isinstance(node, exp.Literal) and node.is_number and 0 <= float(node.name) <= 1):
        raise UnsupportedSqlError("`percentile` unless each percentage is a literal from 0 to 1")
    return float(node.name)


def _format_call(call: Call, function_name: str, *arguments: TypedSql | str) -> str:
    return f"{function_name}({'DISTINCT ' * call.is_distinct}{', '.join(map(str, arguments))}){call.over}"
