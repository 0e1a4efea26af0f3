"""Mathematical and hash functions."""

import math

from stratagem.sql.translation.evaluation import share_operands, share_values
from stratagem.sql.translation.intervals import is_day_time_interval
from stratagem.sql.translation.literals import format_number
from stratagem.sql.translation.registry import Call, register, register_template
from stratagem.sql.translation.strict_math import compute_strictly
from stratagem.sql.translation.values import TypedSql
from stratagem.sql.types import DOUBLE, LONG

register_template("pi", [], DOUBLE, format_number(math.pi, DOUBLE))
register_template("e", [], DOUBLE, format_number(math.e, DOUBLE))
register_template("radians", [DOUBLE], DOUBLE, f"({{0}} * {format_number(math.pi / 180, DOUBLE)})")
register_template("degrees", [DOUBLE], DOUBLE, f"({{0}} * {format_number(180 / math.pi, DOUBLE)})")
register_template("sqrt", [DOUBLE], DOUBLE, "sqrt({0})")

# Java specifies these only to within one or two units in the last place, so Spark's own last bit depends on the JVM.
for _name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "cbrt"):
    register_template(_name, [DOUBLE], DOUBLE, f"{_name}({{0}})")


@register("atan2")
def translate_atan2(call: Call) -> TypedSql:
    y, x = call.coerce_arguments(DOUBLE, DOUBLE)
    # Adding zero turns -0.0 into 0.0, as Spark does.
    return TypedSql(share_operands(y, x, "atan2({} + 0e0, {} + 0e0)".format), DOUBLE)


@register("sign", "signum")
def translate_sign(call: Call) -> TypedSql:
    template = "CASE WHEN {0} = 0 OR isnan({0}) THEN {0} ELSE CAST(sign({0}) AS DOUBLE) END"
    return TypedSql(share_values(call.coerce_arguments(DOUBLE), template.format), DOUBLE)


@register("ln", "log10", "log1p", "exp")
def translate_strict_function(call: Call) -> TypedSql:
    return TypedSql(compute_strictly(call.name, *call.coerce_arguments(DOUBLE)), DOUBLE)


@register("log2")
def translate_log2(call: Call) -> TypedSql:
    logarithm = compute_strictly("ln", *call.coerce_arguments(DOUBLE))
    return TypedSql(f"({logarithm} / {format_number(math.log(2), DOUBLE)})", DOUBLE)


@register("log")
def translate_log(call: Call) -> TypedSql:
    """The optional first argument is the base."""
    values = call.coerce_arguments(DOUBLE, DOUBLE, optional_count=1)
    if len(values) == 1:
        return TypedSql(compute_strictly("ln", values[0]), DOUBLE)

    def build_body(base: TypedSql, value: TypedSql) -> str:
        return f"({compute_strictly('ln', value)} / {compute_strictly('ln', base)})"

    return TypedSql(share_operands(values[0], values[1], build_body), DOUBLE)


@register("pow", "power")
def translate_power(call: Call) -> TypedSql:
    base, exponent = call.coerce_arguments(DOUBLE, DOUBLE)
    if call.arguments[1].constant == 2:
        return TypedSql(share_values([base], "({0} * {0})".format), DOUBLE)
    if not exponent.can_fail:
        return TypedSql(compute_strictly("pow", base, exponent), DOUBLE)
    return TypedSql(share_operands(base, exponent, lambda x, y: compute_strictly("pow", x, y)), DOUBLE)


@register("width_bucket")
def translate_width_bucket(call: Call) -> TypedSql:
    values = call.coerce_arguments(DOUBLE, DOUBLE, DOUBLE, LONG)
    # Spark skips the arguments after a null one.
    if any(value.can_fail for value in values[1:]):
        raise call.reject()

    def build_body(value: TypedSql, start: TypedSql, end: TypedSql, count: TypedSql) -> str:
        is_valid = (
            f"{count} > 0 AND {count} < {2**63 - 1} AND NOT isnan({value}) "
            f"AND {start} <> {end} AND isfinite({start}) AND isfinite({end})"
        )
        position = f"(CAST({count} AS DOUBLE) * ({value} - {start}) / ({end} - {start}))"
        return (
            f"CASE WHEN ({is_valid}) IS NOT TRUE THEN NULL "
            f"WHEN CASE WHEN {start} < {end} THEN {value} < {start} ELSE {value} > {start} END THEN 0 "
            f"WHEN CASE WHEN {start} < {end} THEN {value} >= {end} ELSE {value} <= {end} END THEN {count} + 1 "
            f"WHEN isnan({position}) THEN 1 "
            # Java saturates the position, and then wraps around.
            f"ELSE coalesce(TRY_CAST(trunc({position}) AS BIGINT) + 1, CAST({-(2**63)} AS BIGINT)) END"
        )

    return TypedSql(share_values(values, build_body), LONG)


@register("xxhash64")
def translate_xxhash64(call: Call) -> TypedSql:
    types = [value.type for value in call.arguments]
    has_months = any(item.name.startswith("interval") and not is_day_time_interval(item) for item in types)
    if not types or has_months or not all(item.is_comparable for item in types):
        raise call.reject()
    return TypedSql(f"spark_xxhash64({', '.join(map(str, call.arguments))})", LONG)
