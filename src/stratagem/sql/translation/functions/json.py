"""JSON."""

import re

from stratagem.sql.translation.json_paths import MAX_DEPTH, PATH_STEP, parse_path
from stratagem.sql.translation.nested_casts import get_entry_parts, get_field_values
from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.text_arguments import coerce_text_arguments
from stratagem.sql.translation.timezones import to_local_time
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, quote_duckdb_text
from stratagem.sql.types import (
    BINARY,
    BOOLEAN,
    DATE,
    LONG,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    VOID,
    ArrayType,
    DecimalType,
    MapType,
    StructType,
)

_UNUSUAL_JSON = r",\s*[\]}]|[:,\[]\s*-?(?i:nan|inf)|\\u|-0[^.0-9]"
"""Trailing commas and `NaN`, which only DuckDB accepts; escapes that may hide a key; and `-0`."""
_MAX_PLAIN_SCALE = 6
"""Java writes a decimal with an exponent if its first significant digit is further right than this."""


@register("to_json")
def translate_to_json(call: Call) -> TypedSql:
    [value] = call.coerce_arguments(None)
    if not value.type.is_nested:
        raise call.reject()
    return TypedSql(_format_json(call, value), STRING)


@register("get_json_object")
def translate_get_json_object(call: Call) -> TypedSql:
    document, path = coerce_text_arguments(call, STRING, STRING)
    literal = call.get_constant(1, str)
    if not re.fullmatch(rf"\$(?:{PATH_STEP.pattern})+", literal):
        raise UnsupportedSqlError(f"the JSON path `{literal}`")
    steps = parse_path(literal)
    native_path = "$" + "".join(f"[{step}]" if isinstance(step, int) else f'."{step}"' for step in steps)

    def build_sql(document: TypedSql) -> str:
        python_call = f"spark_get_json_object({document}, {path})"
        bracket_count = f"len(regexp_extract_all({document}, '[[{{]'))"
        is_unusual = (
            f"regexp_matches({document}, '{_UNUSUAL_JSON}') OR NOT json_valid({document}) "
            f"OR (strlen({document}) > {MAX_DEPTH} AND {bracket_count} > {MAX_DEPTH})"
        )
        has_keys = " AND ".join(
            f"""contains({document}, '"{step}"')""" for step in steps if isinstance(step, str)
        )
        return (
            f"CASE WHEN {is_unusual} THEN {python_call} WHEN NOT ({has_keys or 'true'}) THEN NULL "
            f"WHEN json_type({document}, '{native_path}') IN ('VARCHAR', 'BOOLEAN', 'UBIGINT', 'BIGINT') "
            f"THEN json_extract_string({document}, '{native_path}') ELSE {python_call} END"
        )

    return TypedSql(share_non_null_values([document], build_sql), STRING)


def _format_json(call: Call, value: TypedSql) -> str:
    """Return SQL for the JSON text of `value`, which is null if `value` is."""
    format_value = _format_nested if value.type.is_nested else _format_scalar
    return share_non_null_values([value], lambda value: format_value(call, value))


def _format_nested(call: Call, value: TypedSql) -> str:
    match value.type:
        case ArrayType(element_type=element_type):
            element = f"coalesce({_format_json(call, TypedSql('element', element_type))}, 'null')"
            return f"concat('[', concat_ws(',', list_transform({value}, lambda element: {element})), ']')"
        case MapType(key_type=key_type) as map_type if key_type.is_integral or key_type in (STRING, BOOLEAN):
            key, item = get_entry_parts(map_type)
            member = f"concat({_quote(call.cast(key, STRING).sql)}, ':', coalesce({_format_json(call, item)}, 'null'))"
            members = f"list_transform(map_entries({value}), lambda entry: {member})"
        case StructType(names=names):
            # A null field makes its member null, which `concat_ws` omits as Spark does.
            members = ", ".join(
                f"{_quote(quote_duckdb_text(name))} || ':' || {_format_json(call, field)}"
                for name, field in zip(names, get_field_values(value), strict=True)
            )
        case _:
            raise call.reject()
    return f"concat('{{', concat_ws(',', {members}), '}}')"


def _format_scalar(call: Call, value: TypedSql) -> str:
    if value.type == BINARY:
        return _quote(f"to_base64({value})")
    if value.type == TIMESTAMP_NTZ:
        return _quote(_format_local_time(call, value))
    if value.type == TIMESTAMP:
        local_time = TypedSql(to_local_time(value.sql, call.timezone), TIMESTAMP_NTZ)
        offset = TypedSql(f"((epoch_us({local_time}) - epoch_us({value})) // 1000000)", LONG)
        return _quote(
            f"{_format_local_time(call, local_time)} || {share_non_null_values([offset], _format_offset)}"
        )
    text = call.cast(value, STRING)
    if value.type in (STRING, DATE):
        return _quote(text.sql)
    if value.type.is_floating:
        return share_non_null_values(
            [value, text],
            lambda value, text: f"CASE WHEN isfinite({value}) THEN {text} ELSE {_quote(text.sql)} END",
        )
    if isinstance(value.type, DecimalType) and value.type.scale > _MAX_PLAIN_SCALE:
        digits = f"coalesce(nullif(ltrim({text}, '-0.'), ''), '0')"
        mantissa = f"rtrim(left({digits}, 1) || '.' || substring({digits}, 2), '.')"
        scientific = (
            f"concat(if({value} < 0, '-', ''), {mantissa}, 'E', length({digits}) - {value.type.scale + 1})"
        )
        is_small = f"starts_with(ltrim({text}, '-'), '0.{'0' * _MAX_PLAIN_SCALE}')"
        return f"CASE WHEN {is_small} THEN {scientific} ELSE {text} END"
    if not (value.type.is_numeric or value.type in (BOOLEAN, VOID)):
        raise call.reject()
    return text.sql


def _format_local_time(call: Call, local_time: TypedSql) -> str:
    day = call.cast(TypedSql(f"CAST({local_time} AS DATE)", DATE), STRING)
    return f"({day} || strftime({local_time}, 'T%H:%M:%S.%g'))"


def _format_offset(seconds: TypedSql) -> str:
    hours, minutes = f"abs({seconds}) // 3600", f"abs({seconds}) // 60 % 60"
    text = f"printf('%s%02d:%02d', if({seconds} < 0, '-', '+'), {hours}, {minutes})"
    return f"CASE WHEN abs({seconds}) < 60 THEN 'Z' ELSE {text} END"


def _quote(text_sql: str) -> str:
    return f"CAST(to_json({text_sql}) AS VARCHAR)"
