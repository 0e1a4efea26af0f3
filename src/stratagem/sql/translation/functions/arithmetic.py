"""Arithmetic operators, and their `try_` forms, which give null instead of an error."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from stratagem.sql.translation.coercion import (
    MAX_PRECISION,
    find_common_type,
    infer_operand_decimal_type,
    to_decimal_type,
)
from stratagem.sql.translation.decimals import (
    compute_decimal,
    count_integer_digits,
    infer_exact_type,
    limit_precision,
    to_unscaled,
)
from stratagem.sql.translation.evaluation import require_result, share_operands, share_values
from stratagem.sql.translation.functions.temporal_arithmetic import translate_temporal_arithmetic
from stratagem.sql.translation.registry import Call, Translate, register
from stratagem.sql.translation.temporal_casts import is_temporal_or_interval
from stratagem.sql.translation.values import INTEGRAL_BIT_COUNTS, TypedSql, to_duckdb_type
from stratagem.sql.types import BOOLEAN, DOUBLE, LONG, STRING, VOID, DataType, DecimalType

_OPERATORS_BY_FUNCTION = {"try_add": "+", "try_subtract": "-", "try_multiply": "*"}


def _register_arithmetic(*names: str) -> Callable[[Translate], Translate]:
    """Like `register`, for a function that receives no temporal or interval operand."""

    def add_function(translate: Translate) -> Translate:
        @register(*names)
        def dispatch_call(call: Call) -> TypedSql:
            if any(is_temporal_or_interval(value.type) for value in call.arguments):
                return translate_temporal_arithmetic(call)
            if any(value.type == BOOLEAN for value in call.arguments):
                raise call.build_type_error("An operand is boolean. Convert it to a number with `int(...)`.")
            return translate(call)

        return translate

    return add_function


@_register_arithmetic("+", "-", "*", *_OPERATORS_BY_FUNCTION)
def translate_arithmetic(call: Call) -> TypedSql:
    operator = _OPERATORS_BY_FUNCTION.get(call.name, call.name)
    left, right = _coerce_operands(call)
    result_type, can_overflow = left.type, left.type.is_integral
    if isinstance(left.type, DecimalType):
        exact_type = infer_exact_type(operator, left.type, right.type)
        result_type, can_overflow = limit_precision(exact_type), exact_type.precision > MAX_PRECISION
    elif left.type.is_floating and not right.can_fail and right.constant is not None:
        return TypedSql(f"({left} {operator} {right})", result_type)

    def build_body(left: TypedSql, right: TypedSql) -> str:
        if isinstance(result_type, DecimalType):
            sql = compute_decimal(operator, left, right)
        else:
            sql = f"{'try' * can_overflow}({left} {operator} {right})"
        return _check_overflow(call, sql, [left, right], result_type) if can_overflow else sql

    return TypedSql(share_operands(left, right, build_body), result_type)


@_register_arithmetic("/", "try_divide")
def translate_division(call: Call) -> TypedSql:
    left, right = _coerce_operands(call)
    if not isinstance(left.type, DecimalType) or call.arguments[0].type == VOID:
        return _divide(call, call.cast(left, DOUBLE), call.cast(right, DOUBLE), DOUBLE, "({} / {})".format)
    exact_type = infer_exact_type("/", left.type, right.type)
    result_type = limit_precision(exact_type)

    def build_quotient(left: TypedSql, right: TypedSql) -> str:
        sql = compute_decimal("/", left, right)
        return sql if exact_type == result_type else _check_overflow(call, sql, [left, right], result_type)

    return _divide(call, left, right, result_type, build_quotient)


@_register_arithmetic("div")
def translate_integer_division(call: Call) -> TypedSql:
    left, right = _coerce_operands(call)
    if left.type.is_integral:

        def build_quotient(left: TypedSql, right: TypedSql) -> str:
            return _check_overflow(call, f"try({left} // {right})", [left, right], LONG)

        return _divide(call, call.cast(left, LONG), call.cast(right, LONG), LONG, build_quotient)
    # Spark wraps a decimal quotient around if a long cannot hold it.
    if left.type.is_floating or count_integer_digits(left.type) + to_decimal_type(right.type).scale > 18:
        raise call.reject()
    return _divide(
        call,
        *_align_decimals(call, left, right),
        LONG,
        lambda left, right: f"CAST({to_unscaled(left)} // {to_unscaled(right)} AS BIGINT)",
    )


@_register_arithmetic("%", "mod", "try_mod", "pmod")
def translate_remainder(call: Call) -> TypedSql:
    left, right = _coerce_operands(call)
    result_type = left.type
    if isinstance(left.type, DecimalType):
        digit_counts = [count_integer_digits(value.type) for value in (left, right)]
        if call.name == "pmod" and digit_counts[0] < digit_counts[1]:
            raise call.reject()
        left, right = _align_decimals(call, left, right)
        scale = to_decimal_type(left.type).scale
        result_type = DecimalType(min(digit_counts) + scale, scale)

    def build_remainder(left: TypedSql, right: TypedSql) -> str:
        sql = f"({left} % {right})"
        if call.name == "pmod":
            sql = f"CASE WHEN {sql} < 0 THEN {_shift_remainder(sql, right)} ELSE {sql} END"
        return f"CAST({sql} AS {to_duckdb_type(result_type)})"

    return _divide(call, left, right, result_type, build_remainder)


@_register_arithmetic("negative", "positive", "abs")
def translate_unary_arithmetic(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if value.type in (STRING, VOID):
        value = call.cast(value, DOUBLE)
    if not value.type.is_numeric:
        raise call.reject()
    template = {"negative": "(- {})", "positive": "{}", "abs": "abs({})"}[call.name]
    if not value.type.is_integral or call.name == "positive":
        return TypedSql(template.format(value), value.type)

    def build_body(operand: TypedSql) -> str:
        return _check_overflow(call, f"try({template.format(operand)})", [operand], value.type)

    return TypedSql(share_values([value], build_body), value.type)


def _coerce_operands(call: Call) -> list[TypedSql]:
    """Return the two operands in one numeric type, or as two decimals that keep their own precisions."""
    values = call.coerce_arguments(None, None)
    types = {value.type for value in values}
    if types == {STRING}:
        raise call.build_type_error("Both operands are text. Join them with `||`, or cast them to numbers.")
    common_type = DOUBLE if types == {VOID} else find_common_type(types)
    # With any other operands, `try_add` and the like also hide the operands' own errors.
    if not common_type.is_numeric or (call.name.startswith("try_") and STRING in types):
        raise call.reject()
    if isinstance(common_type, DecimalType) and VOID not in types:
        return [call.cast(value, infer_operand_decimal_type(value)) for value in values]
    return [_cast_keeping_constant(call, value, common_type) for value in values]


def _cast_keeping_constant(call: Call, value: TypedSql, target: DataType) -> TypedSql:
    result = call.cast(value, target)
    return replace(result, constant=value.constant) if value.type.is_numeric else result


def _align_decimals(call: Call, left: TypedSql, right: TypedSql) -> tuple[TypedSql, TypedSql]:
    if (common_type := infer_exact_type("+", left.type, right.type)).precision > MAX_PRECISION:
        raise call.reject()
    return call.cast(left, common_type), call.cast(right, common_type)


def _divide(
    call: Call,
    dividend: TypedSql,
    divisor: TypedSql,
    result_type: DataType,
    build_result: Callable[[TypedSql, TypedSql], str],
) -> TypedSql:
    """Return `build_result(dividend, divisor)` for the rows in which the divisor is not zero."""
    constant = call.arguments[1].constant
    is_nonzero = isinstance(constant, int | float | Decimal) and abs(float(constant)) > 1e-30
    if is_nonzero and result_type == DOUBLE and call.name in ("/", "try_divide"):
        return TypedSql(build_result(dividend, divisor), result_type)
    if is_try := call.name.startswith("try_"):
        divisor = TypedSql(share_values([divisor], "nullif({}, 0)".format), divisor.type)

    def build_body(divisor: TypedSql, dividend: TypedSql) -> str:
        if is_nonzero or is_try:
            return build_result(dividend, divisor)
        remedy = "try_divide" if call.name in ("/", "div") else "try_mod"
        error = call.build_error(f"Division by zero. Use `{remedy}` to get null instead.")
        return (
            f"CASE WHEN {divisor} <> 0 THEN {build_result(dividend, divisor)} "
            f"WHEN {divisor} = 0 AND {dividend} IS NOT NULL THEN {error} END"
        )

    if is_nonzero:
        return TypedSql(share_values([divisor, dividend], build_body), result_type)
    # Spark evaluates the divisor first.
    return TypedSql(share_operands(divisor, dividend, build_body), result_type)


def _shift_remainder(remainder_sql: str, divisor: TypedSql) -> str:
    """Return SQL for Java's `(remainder + divisor) % divisor`, where the remainder is negative."""
    if not divisor.type.is_integral:
        return f"({remainder_sql} + {divisor}) % {divisor}"
    # With a negative divisor, the sum can wrap around. Java adds bytes and shorts as ints.
    limit = 2 ** (max(INTEGRAL_BIT_COUNTS[divisor.type], 32) - 1)
    total = f"(CAST({remainder_sql} AS HUGEINT) + {divisor})"
    wrapped = f"CAST(({total} + {2 * limit}) % {divisor} AS {to_duckdb_type(divisor.type)})"
    return (
        f"CASE WHEN {divisor} > 0 THEN {remainder_sql} + {divisor} "
        f"WHEN {total} < {-limit} THEN {wrapped} ELSE {remainder_sql} END"
    )


def _check_overflow(call: Call, sql: str, operands: list[TypedSql], result_type: DataType) -> str:
    """Return `sql`, which is null on overflow, with an error for that case unless the call is a `try_` form."""
    if call.name.startswith("try_"):
        return sql
    values = [part for operand in operands for part in (" and ", operand)][1:]
    error = call.build_error(
        "The result for ", *values, f" overflows the type {result_type}. Cast an operand to a wider type."
    )
    return require_result(sql, operands, error)
