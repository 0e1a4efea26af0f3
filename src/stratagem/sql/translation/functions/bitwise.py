"""Bitwise operators."""

from stratagem.sql.translation.evaluation import share_operands
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import INTEGRAL_BIT_COUNTS, TypedSql, to_duckdb_type
from stratagem.sql.types import INTEGER, LONG

_TEMPLATES = {"&": "({} & {})", "|": "({} | {})", "^": "xor({}, {})"}


@register(*_TEMPLATES)
def translate_bitwise(call: Call) -> TypedSql:
    left, right = call.unify(call.coerce_arguments(None, None))
    if not left.type.is_integral:
        raise call.reject()
    return TypedSql(share_operands(left, right, _TEMPLATES[call.name].format), left.type)


@register("~")
def translate_complement(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if not value.type.is_integral:
        raise call.reject()
    return TypedSql(f"(~ {value})", value.type)


@register("shiftleft", "shiftright", "shiftrightunsigned")
def translate_shift(call: Call) -> TypedSql:
    data_type = LONG if call.arguments and call.arguments[0].type == LONG else INTEGER
    width = INTEGRAL_BIT_COUNTS[data_type]

    def build_body(value: TypedSql, count: TypedSql) -> str:
        # Java takes the count modulo the width. DuckDB's `<<` refuses negative numbers and overflow.
        bit_count = f"({count} & {width - 1})"
        mask = f"(CAST({2**63 - 1} AS BIGINT) >> ({63 - width} + greatest({bit_count}, 1)))"
        if call.name == "shiftright":
            return f"({value} >> {bit_count})"
        if call.name == "shiftleft":
            # The highest bit that is kept becomes the sign.
            low_bits = f"({mask} >> 1)"
            factor = f"(CAST(1 AS HUGEINT) << {bit_count})"
            sql = f"(({value} & {low_bits}) - ({value} & ({low_bits} + 1))) * {factor}"
        else:
            sql = f"({value} >> {bit_count}) & {mask}"
        return f"CASE WHEN {bit_count} = 0 THEN {value} ELSE CAST({sql} AS {to_duckdb_type(data_type)}) END"

    value, count = call.coerce_arguments(data_type, INTEGER)
    return TypedSql(share_operands(value, count, build_body), data_type)
