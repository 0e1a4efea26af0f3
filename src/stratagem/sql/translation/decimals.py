"""Decimal arithmetic with Spark's result types and rounding.

The SQL that these functions return is null on overflow, and repeats its operands.
"""

from decimal import ROUND_DOWN, ROUND_HALF_UP, Context, Decimal

import pyarrow as pa

from stratagem.sql.translation.arrow_functions import map_rows, register_arrow_function
from stratagem.sql.translation.coercion import MAX_PRECISION, to_decimal_type
from stratagem.sql.translation.values import TypedSql, to_duckdb_type
from stratagem.sql.types import DataType, DecimalType

_MIN_ADJUSTED_SCALE = 6
_MAX_LONG_PRECISION = 18
_CONTEXT = Context(prec=4 * MAX_PRECISION, rounding=ROUND_DOWN, Emax=10**10, Emin=-(10**10))
_OPERATIONS = {"+": _CONTEXT.add, "-": _CONTEXT.subtract, "*": _CONTEXT.multiply, "/": _CONTEXT.divide}


def count_integer_digits(data_type: DataType) -> int:
    """Return how many digits an integral or decimal type has before the point."""
    decimal_type = to_decimal_type(data_type)
    return decimal_type.precision - decimal_type.scale


def format_rounded(number: Decimal, target: DecimalType) -> str | None:
    """Return the text of `number` rounded half up to `target`, or None if it overflows."""
    if number and number.adjusted() >= MAX_PRECISION:
        return None
    rounded = number.quantize(Decimal(f"1e-{target.scale}"), ROUND_HALF_UP, _CONTEXT)
    return f"{rounded:f}" if rounded.copy_abs() < 10 ** count_integer_digits(target) else None


def infer_exact_type(operator: str, left: DataType, right: DataType) -> DecimalType:
    """Return the type of `left operator right` before `limit_precision`. The operator is `+`, `-`, `*` or `/`."""
    first, second = to_decimal_type(left), to_decimal_type(right)
    if operator == "*":
        return DecimalType(first.precision + second.precision + 1, first.scale + second.scale)
    if operator == "/":
        scale = max(_MIN_ADJUSTED_SCALE, first.scale + second.precision + 1)
        return DecimalType(count_integer_digits(first) + second.scale + scale, scale)
    scale = max(first.scale, second.scale)
    return DecimalType(max(map(count_integer_digits, (first, second))) + scale + 1, scale)


def limit_precision(data_type: DecimalType) -> DecimalType:
    """Return `data_type` with at most 38 digits. Like Spark, this drops fractional digits first, down to six."""
    if data_type.precision <= MAX_PRECISION:
        return data_type
    scale = max(MAX_PRECISION - count_integer_digits(data_type), min(data_type.scale, _MIN_ADJUSTED_SCALE))
    return DecimalType(MAX_PRECISION, scale)


def compute_decimal(operator: str, left: TypedSql, right: TypedSql) -> str:
    """Return SQL for `left operator right`, in the type that Spark gives it. A divisor must not be zero."""
    exact_type = infer_exact_type(operator, left.type, right.type)
    result_type = limit_precision(exact_type)
    result_name = to_duckdb_type(result_type)
    native = _compute_natively(operator, left, right, result_type)
    if native and exact_type.precision < MAX_PRECISION:
        return native
    # DuckDB's intermediate results have only 38 digits, so Python computes the rows that need more.
    texts = f"CAST({left} AS VARCHAR), CAST({right} AS VARCHAR)"
    exact = f"compute_decimal_text('{operator}', {texts}, {result_type.precision}, {result_type.scale})"
    exact = f"CASE WHEN {left} IS NOT NULL AND {right} IS NOT NULL THEN CAST({exact} AS {result_name}) END"
    return f"coalesce(try({native}), {exact})" if native else exact


def to_unscaled(value: TypedSql) -> str:
    """Return SQL for the digits of an integer or a decimal without the point, as a `HUGEINT`."""
    data_type = to_decimal_type(value.type)
    if not data_type.scale:
        return f"CAST({value} AS HUGEINT)"
    if data_type.precision + data_type.scale < _MAX_LONG_PRECISION:
        return f"CAST({value} * CAST({10**data_type.scale} AS DECIMAL({data_type.scale + 1},0)) AS HUGEINT)"
    return f"CAST(replace(CAST({value} AS VARCHAR), '.', '') AS HUGEINT)"


def from_unscaled(unscaled_sql: str, data_type: DecimalType) -> str:
    """Return SQL for the decimal that has the digits `unscaled_sql`. It fails if `data_type` cannot hold them."""
    unit = f"CAST('{Decimal(f'1e-{data_type.scale}'):f}' AS DECIMAL({MAX_PRECISION},{data_type.scale}))"
    return f"CAST(CAST({unscaled_sql} AS DECIMAL({MAX_PRECISION},0)) * {unit} AS {to_duckdb_type(data_type)})"


def _compute_natively(operator: str, left: TypedSql, right: TypedSql, result_type: DecimalType) -> str | None:
    first, second = to_decimal_type(left.type), to_decimal_type(right.type)
    if operator == "/":
        if not 0 <= (shift := result_type.scale - first.scale + second.scale) < MAX_PRECISION:
            return None
        dividend, divisor = f"{to_unscaled(left)} * {10**shift}", to_unscaled(right)
        # `//` truncates, so half of the divisor is added to the magnitude to round half up.
        return from_unscaled(f"({dividend} + sign({left}) * (abs({divisor}) // 2)) // {divisor}", result_type)
    exact_type = infer_exact_type(operator, first, second)
    if exact_type.scale >= MAX_PRECISION:
        return None
    precision = _MAX_LONG_PRECISION if exact_type.precision <= _MAX_LONG_PRECISION else MAX_PRECISION
    scales = (first.scale, second.scale) if operator == "*" else (exact_type.scale,) * 2
    operands = (
        f"CAST({value} AS DECIMAL({precision},{scale}))"
        for value, scale in zip((left, right), scales, strict=True)
    )
    return f"CAST({f' {operator} '.join(operands)} AS {to_duckdb_type(result_type)})"


@register_arrow_function("compute_decimal_text", "VARCHAR")
def _compute_decimal_texts(*columns: pa.ChunkedArray) -> pa.Array:
    def compute_text(operator: str, left: str, right: str, precision: int, scale: int) -> str | None:
        return format_rounded(
            _OPERATIONS[operator](Decimal(left), Decimal(right)), DecimalType(precision, scale)
        )

    return map_rows(compute_text, columns, pa.string())
