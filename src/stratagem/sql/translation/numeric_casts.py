"""Casts among numbers, booleans and text."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa

from stratagem.sql.translation.arrow_functions import map_rows, register_arrow_function
from stratagem.sql.translation.bindings import bind_values
from stratagem.sql.translation.decimals import count_integer_digits, format_rounded
from stratagem.sql.translation.literals import format_number, is_in_range
from stratagem.sql.translation.values import INTEGRAL_BIT_COUNTS, Conversion, TypedSql, to_duckdb_type
from stratagem.sql.types import BOOLEAN, DOUBLE, FLOAT, LONG, DataType, DecimalType

_SPACE_PATTERN = r"[\x00-\x20]*"
_SPACE_OR_CONTROL_PATTERN = r"[\x00-\x20\x7f]*"
_PLAIN_PATTERN = r"[+-]?(?:\d+\.?\d*|\.\d+)"
_HEXADECIMAL_PATTERN = r"[+-]?0[xX](?:[0-9a-fA-F]+\.?[0-9a-fA-F]*|\.[0-9a-fA-F]+)[pP][+-]?\d+"
# Java's `BigDecimal` accepts the digits of any script in the Basic Multilingual Plane.
_DECIMAL_TEXT = re.compile(rf"{_SPACE_PATTERN}({_PLAIN_PATTERN}(?:[eE][+-]?0*\d{{1,9}})?){_SPACE_PATTERN}")
_DOUBLE_DIGIT_COUNT = 15


def fold_literal(value: TypedSql, target: DataType) -> str | None:
    """Return `value` as a literal of the type `target`, or None unless that evidently cannot fail."""
    constant = value.constant
    if isinstance(constant, str) and re.fullmatch(r"[1-9][0-9]{0,30}|0", constant):
        constant = int(constant)
    if type(constant) not in (int, Decimal):
        return None
    if target.is_floating or (type(constant) is int and target.is_integral and is_in_range(constant, target)):
        return format_number(constant, target)
    if isinstance(target, DecimalType) and (text := format_rounded(Decimal(constant), target)):
        return format_number(text, target)
    return None


def convert_number(value: TypedSql, target: DataType) -> Conversion | None:
    """Return the conversion among numbers and booleans, or None if either type is neither."""
    source, target_name = value.type, to_duckdb_type(target)
    if source.is_numeric and target == BOOLEAN:
        return Conversion(f"({value} <> 0)")
    if not (source.is_numeric or source == BOOLEAN) or not target.is_numeric:
        return None
    if target.is_floating:
        return Conversion(_convert_to_floating(value, target))
    if source == BOOLEAN:
        is_safe = target.is_integral or count_integer_digits(target) > 0
        return Conversion(f"TRY_CAST(CAST({value} AS TINYINT) AS {target_name})", not is_safe)
    if target.is_integral:
        if source.is_integral and INTEGRAL_BIT_COUNTS[source] < INTEGRAL_BIT_COUNTS[target]:
            return Conversion(f"CAST({value} AS {target_name})")
        sql = f"TRY_CAST({value.sql if source.is_integral else f'trunc({value})'} AS {target_name})"
        if source.is_floating and target == LONG:
            # Spark compares with the largest long as a double, which is 2^63.
            sql = f"CASE WHEN {value} = {2.0**63:.17e} THEN {2**63 - 1} ELSE {sql} END"
        return Conversion(sql, True)
    assert isinstance(target, DecimalType)
    if source.is_floating:
        # Spark rounds the double's shortest text.
        text = f"CAST(CAST({value} AS DOUBLE) AS VARCHAR)"
        return Conversion(bind_values(_parse_decimal("number_text", target), number_text=text), True)
    can_carry = isinstance(source, DecimalType) and source.scale > target.scale
    if count_integer_digits(source) + can_carry <= count_integer_digits(target):
        return Conversion(f"CAST({value} AS {target_name})")
    return Conversion(f"TRY_CAST({value} AS {target_name})", True)


def convert_number_to_text(value: TypedSql) -> Conversion | None:
    """Return the text of a number or a boolean, or None for another type."""
    source, text = value.type, f"CAST({value} AS VARCHAR)"
    if source.is_floating:
        return Conversion(_format_floating(value))
    if isinstance(source, DecimalType) and not count_integer_digits(source):
        # DuckDB omits the zero before the point.
        return Conversion(f"replace({text}, '.', '0.')")
    return Conversion(text) if source.is_numeric or source == BOOLEAN else None


def parse_text(value: TypedSql, target: DataType) -> Conversion | None:
    """Return the conversion of text to a number or a boolean, or None for another type."""

    def extract(pattern: str, space: str = _SPACE_PATTERN) -> str:
        return f"regexp_extract({value}, '^{space}{pattern}{space}$', 1)"

    target_name = to_duckdb_type(target)
    if target.is_integral:
        sql = f"TRY_CAST({extract(r'([+-]?\d+)', _SPACE_OR_CONTROL_PATTERN)} AS {target_name})"
        # Most text is exactly the number's own, which takes no regular expression to recognize.
        number = f"TRY_CAST({value} AS {target_name})"
        sql = f"CASE WHEN CAST({number} AS VARCHAR) = {value} THEN {number} ELSE {sql} END"
    elif target.is_floating:
        number_pattern = rf"{_PLAIN_PATTERN}(?:[eE][+-]?\d+)?"
        number = extract(f"({number_pattern})[dDfF]?")
        special = extract("((?i:[+-]?inf(?:inity)?|nan)|[+-]NaN)")
        hexadecimal = extract(f"({_HEXADECIMAL_PATTERN})[dDfF]?")
        sql = (
            f"CASE WHEN regexp_full_match({value}, '{number_pattern}') THEN TRY_CAST({value} AS {target_name}) "
            f"WHEN {hexadecimal} <> '' THEN TRY_CAST(parse_hexadecimal({hexadecimal}) AS {target_name}) "
            f"ELSE coalesce(TRY_CAST({number} AS {target_name}), TRY_CAST({special} AS {target_name})) END"
        )
    elif isinstance(target, DecimalType):
        sql = _parse_decimal(value.sql, target)
    elif target == BOOLEAN:
        word = f"lower({extract(r'(\w+)', _SPACE_OR_CONTROL_PATTERN)})"
        sql = (
            f"CASE WHEN {word} IN ('t', 'true', 'y', 'yes', '1') THEN true "
            f"WHEN {word} IN ('f', 'false', 'n', 'no', '0') THEN false END"
        )
    else:
        return None
    return Conversion(sql, True)


def _convert_to_floating(value: TypedSql, target: DataType) -> str:
    source, target_name = value.type, to_duckdb_type(target)
    if source == DOUBLE:
        return f"coalesce(TRY_CAST({value} AS FLOAT), CAST({value} * 'inf'::DOUBLE AS FLOAT))"
    direct = f"CAST({value} AS {target_name})"
    if not isinstance(source, DecimalType):
        return direct
    # DuckDB's direct conversion is correctly rounded only if a double holds the unscaled value exactly.
    from_text = f"CAST(CAST({value} AS VARCHAR) AS {target_name})"
    if target == FLOAT or source.scale > _DOUBLE_DIGIT_COUNT:
        return from_text
    if source.precision <= _DOUBLE_DIGIT_COUNT:
        return direct
    limit = 10 ** (_DOUBLE_DIGIT_COUNT - source.scale)
    return f"CASE WHEN abs({direct}) < {limit} THEN {direct} ELSE {from_text} END"


def _format_floating(value: TypedSql) -> str:
    """Return SQL for Java's text: the shortest digits, with an exponent outside 0.001 to 10,000,000."""
    text, magnitude = _format_shortest(value.sql, value.type), f"CAST(abs({value}) AS DOUBLE)"
    digits = "trim(replace(split_part(number_text, 'e', 1), '.', ''), '0')"
    exponent = (
        "CASE WHEN contains(number_text, 'e') THEN CAST(split_part(number_text, 'e', 2) AS INTEGER) "
        "WHEN starts_with(number_text, '0') THEN -4 ELSE strpos(number_text, '.') - 2 END"
    )
    scientific = bind_values(
        f"{digits}[1] || '.' || coalesce(nullif({digits}[2:], ''), '0') || 'E' || {exponent}",
        number_text=_format_shortest(f"abs({value})", value.type),
    )
    smallest, smallest_text = (2.0**-149, "1.4E-45") if value.type == FLOAT else (2.0**-1074, "4.9E-324")
    return (
        f"CASE WHEN {magnitude} >= 1e-3 AND {magnitude} < 1e7 OR {value} = 0 THEN {text} "
        f"WHEN isnan({value}) THEN 'NaN' "
        f"ELSE CASE WHEN {value} < 0 THEN '-' ELSE '' END || CASE WHEN isinf({value}) THEN 'Infinity' "
        f"WHEN {magnitude} = {smallest!r} THEN '{smallest_text}' ELSE {scientific} END END"
    )


def _format_shortest(number_sql: str, data_type: DataType) -> str:
    """Return SQL for the shortest text that identifies a float or a double, in the notation of Python's `repr`."""
    text = f"CAST({number_sql} AS VARCHAR)"
    if data_type == DOUBLE:
        return text
    # For a few floats, DuckDB prints the digits of the equal double.
    is_suspect = f"length({text}) > 8 AND {text} = CAST(CAST({number_sql} AS DOUBLE) AS VARCHAR)"
    return f"CASE WHEN {is_suspect} THEN format_float({number_sql}) ELSE {text} END"


def _parse_decimal(text_sql: str, target: DecimalType) -> str:
    rounded = f"round_decimal_text({text_sql}, {target.precision}, {target.scale})"
    return (
        f"TRY_CAST(CASE WHEN regexp_full_match({text_sql}, '-?\\d{{1,18}}(?:\\.\\d{{1,20}})?') THEN {text_sql} "
        f"WHEN regexp_matches({text_sql}, '\\p{{Nd}}') THEN {rounded} END AS {to_duckdb_type(target)})"
    )


@register_arrow_function("format_float", "VARCHAR")
def _format_floats(numbers: pa.ChunkedArray) -> pa.Array:
    return map_rows(lambda number: repr(float(str(np.float32(number)))), [numbers], pa.string())


@register_arrow_function("round_decimal_text", "VARCHAR")
def _round_decimal_texts(*columns: pa.ChunkedArray) -> pa.Array:
    def round_text(text: str, precision: int, scale: int) -> str | None:
        if not (match := _DECIMAL_TEXT.fullmatch(text)) or max(text) > "\uffff":
            return None
        return format_rounded(Decimal(match[1]), DecimalType(precision, scale))

    return map_rows(round_text, columns, pa.string())


@register_arrow_function("parse_hexadecimal", "VARCHAR")
def _parse_hexadecimal_texts(texts: pa.ChunkedArray) -> pa.Array:
    def to_decimal_text(text: str) -> str:
        try:
            return str(Decimal(float.fromhex(text)))
        except OverflowError:
            return "-inf" if text.startswith("-") else "inf"

    return map_rows(to_decimal_text, [texts], pa.string())
