"""Conditional expressions and null handling."""

from dataclasses import replace

from stratagem.sql.translation.evaluation import share_first_value
from stratagem.sql.translation.functions.predicates import translate_comparison
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql
from stratagem.sql.types import BOOLEAN, DOUBLE, FLOAT, INTEGER, STRING, VOID

_ZERO = TypedSql("CAST('0' AS INTEGER)", INTEGER, 0)


@register("case", "if")
def translate_case(call: Call) -> TypedSql:
    """The arguments are conditions and values in turn, and then optionally the default."""
    arguments = call.coerce_arguments(None, None, None) if call.name == "if" else call.arguments
    conditions, has_default = arguments[:-1:2], len(arguments) % 2
    allowed_types = (BOOLEAN, VOID) if call.name == "if" else (BOOLEAN,)
    if not conditions or any(condition.type not in allowed_types for condition in conditions):
        raise call.reject()
    values = call.unify([*arguments[1::2], *arguments[len(arguments) - has_default :]])
    branches = " ".join(
        f"WHEN {condition} THEN {value}" for condition, value in zip(conditions, values, strict=False)
    )
    return TypedSql(f"CASE {branches}{f' ELSE {values[-1]}' * has_default} END", values[0].type)


@register("coalesce", "nvl", "ifnull")
def translate_coalesce(call: Call) -> TypedSql:
    if not call.arguments:
        raise call.reject()
    values = call.unify(call.arguments if call.name == "coalesce" else call.coerce_arguments(None, None))
    return TypedSql(f"coalesce({', '.join(map(str, values))})", values[0].type)


@register("zeroifnull")
def translate_zeroifnull(call: Call) -> TypedSql:
    return translate_coalesce(replace(call, arguments=[*call.arguments, _ZERO]))


@register("nvl2")
def translate_nvl2(call: Call) -> TypedSql:
    value, *results = call.coerce_arguments(None, None, None)
    condition = TypedSql(f"({value} IS NOT NULL)", BOOLEAN)
    return translate_case(replace(call, arguments=[condition, *results]))


@register("greatest", "least")
def translate_extreme(call: Call) -> TypedSql:
    types = {value.type for value in call.arguments} - {VOID}
    if (
        len(call.arguments) < 2
        or (STRING in types and len(types) > 1)
        or any(item.is_nested for item in types)
    ):
        raise call.reject()
    values = call.unify(call.arguments)
    return TypedSql(f"{call.name}({', '.join(map(str, values))})", values[0].type)


@register("nullif", "nullifzero")
def translate_nullif(call: Call) -> TypedSql:
    if call.name == "nullifzero":
        call = replace(call, arguments=[*call.arguments, _ZERO])
    value, other = call.coerce_arguments(None, None)

    def build_body(operand: TypedSql) -> str:
        is_equal = translate_comparison(replace(call, name="=", arguments=[operand, other]))
        return f"CASE WHEN {is_equal} THEN NULL ELSE {operand} END"

    return TypedSql(share_first_value(value, [other], build_body), value.type)


@register("nanvl")
def translate_nanvl(call: Call) -> TypedSql:
    types = [value.type for value in call.arguments]
    data_type = FLOAT if types in ([FLOAT, FLOAT], [FLOAT, VOID]) else DOUBLE
    value, default = call.coerce_arguments(data_type, data_type)
    return TypedSql(
        share_first_value(
            value, [default], lambda operand: f"CASE WHEN isnan({operand}) THEN {default} ELSE {operand} END"
        ),
        data_type,
    )
