"""Comparisons and logical operators."""

from dataclasses import replace

from stratagem.sql.translation.evaluation import share_first_value, share_operands
from stratagem.sql.translation.registry import Call, register, register_template
from stratagem.sql.translation.values import NOT_CONSTANT, TypedSql
from stratagem.sql.types import BOOLEAN, DOUBLE, DataType

_COMPARISON_OPERATORS = {"=": "=", "!=": "<>", "<": "<", "<=": "<=", ">": ">", ">=": ">="}

register_template("isnull", [None], BOOLEAN, "({0} IS NULL)")
register_template("isnotnull", [None], BOOLEAN, "({0} IS NOT NULL)")
register_template("isnan", [DOUBLE], BOOLEAN, "coalesce(isnan({0}), false)")


@register(*_COMPARISON_OPERATORS)
def translate_comparison(call: Call) -> TypedSql:
    left, right = _unify_compared_values(call, call.coerce_arguments(None, None))
    # DuckDB orders a null element last, and Spark first.
    if left.type.is_nested and call.name not in ("=", "!="):
        raise call.reject()
    template = f"({{}} {_COMPARISON_OPERATORS[call.name]} {{}})"
    if right.can_fail or (left.can_fail and right.constant is None):
        return TypedSql(share_operands(left, right, template.format), BOOLEAN)
    return TypedSql(template.format(left, right), BOOLEAN)


@register("<=>", "equal_null")
def translate_null_safe_equality(call: Call) -> TypedSql:
    left, right = _unify_compared_values(call, call.coerce_arguments(None, None))
    return TypedSql(f"({left} IS NOT DISTINCT FROM {right})", BOOLEAN)


@register("is")
def translate_truth_test(call: Call) -> TypedSql:
    """The second argument is `TRUE` or `FALSE`."""
    return translate_null_safe_equality(call)


@register("not")
def translate_not(call: Call) -> TypedSql:
    _require_conditions(call)
    return TypedSql(f"(NOT {call.coerce_arguments(BOOLEAN)[0]})", BOOLEAN)


@register("and", "or")
def translate_connective(call: Call) -> TypedSql:
    _require_conditions(call)
    operands = call.coerce_arguments(*[BOOLEAN] * len(call.arguments))
    if len(operands) < 2 or all(value.type != BOOLEAN for value in call.arguments[:2]):
        raise call.reject()
    sql = f" {call.name.upper()} ".join(map(str, operands))
    if not any(value.can_fail for value in operands):
        return TypedSql(f"({sql})", BOOLEAN)
    negation, result = ("NOT ", "false") if call.name == "and" else ("", "true")
    if any(value.constant is (call.name == "or") for value in operands):
        return TypedSql(result, BOOLEAN)
    # Spark stops at the operand that decides the result, so `n != 0 AND 1 / n > 2` never fails.
    branches = " ".join(f"WHEN {negation}{operand} THEN {result}" for operand in operands[:-1])
    return TypedSql(f"CASE {branches} ELSE {sql} END", BOOLEAN)


@register("in")
def translate_in(call: Call) -> TypedSql:
    value, *items = _unify_compared_values(call, list(call.arguments))
    if value.type.is_nested or not items:
        raise call.reject()
    pairs = zip(items, call.arguments[1:], strict=True)
    if not any(item.can_fail and original.constant is NOT_CONSTANT for item, original in pairs):
        return TypedSql(f"({value} IN ({', '.join(map(str, items))}))", BOOLEAN)

    def build_body(operand: TypedSql) -> str:
        # Spark stops at the first match.
        branches = " ".join(f"WHEN {operand} = {item} THEN true" for item in items)
        return (
            f"CASE WHEN {operand} IS NULL THEN NULL {branches} "
            f"ELSE {operand} IN ({', '.join(map(str, items))}) END"
        )

    return TypedSql(share_first_value(value, items, build_body), BOOLEAN)


@register("between")
def translate_between(call: Call) -> TypedSql:
    value, low, high = call.coerce_arguments(None, None, None)
    bounds = [
        translate_comparison(replace(call, name=name, arguments=[value, bound]))
        for name, bound in ((">=", low), ("<=", high))
    ]
    return translate_connective(replace(call, name="and", arguments=bounds))


def _unify_compared_values(call: Call, values: list[TypedSql]) -> list[TypedSql]:
    types_by_category = {_get_category(value.type): value.type for value in values}
    types_by_category.pop(None, None)
    if len(types_by_category) > 1:
        first, second, *_ = types_by_category.values()
        raise call.build_type_error(f"It compares {first} with {second}. Cast one to the other's type.")
    values = call.unify(values)
    if not values or not values[0].type.is_comparable:
        raise call.reject()
    return values


def _get_category(data_type: DataType) -> str | None:
    """Return a name such that Spark never compares types with different names, or None if there is none."""
    if data_type.is_numeric:
        return "numeric"
    if data_type.is_temporal:
        return "temporal"
    return data_type.name if data_type == BOOLEAN or data_type.is_nested else None


def _require_conditions(call: Call) -> None:
    for value in call.arguments:
        if _get_category(value.type) not in (None, BOOLEAN.name):
            raise call.build_type_error(
                f"An operand is {value.type}, not a condition. Compare it with something, using = or >."
            )
