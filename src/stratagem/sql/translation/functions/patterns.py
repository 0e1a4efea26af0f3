"""Pattern matching.

RE2 has no equivalent of Java's `$`, which also matches before a final line terminator. With such a pattern, the
rows that end in a line terminator are evaluated by Python's `re`.
"""

import re

from sqlglot import exp

from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.java_regex import (
    LINE_TERMINATORS,
    MAX_GROUP_NUMBER,
    Regex,
    convert_pattern,
    convert_replacement,
)
from stratagem.sql.translation.letter_case import build_lower
from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.registry import Call, Translator, register, register_special_form
from stratagem.sql.translation.row_functions import register_row_function
from stratagem.sql.translation.text_arguments import coerce_text_arguments
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, quote_duckdb_text
from stratagem.sql.types import BOOLEAN, INTEGER, STRING, ArrayType

_ESCAPE_CHARACTERS = "\\!#/^|~@$&*+=?:;"
"""The escape characters of `LIKE` that have one byte and no letter case."""


@register("like", "ilike")
def translate_like(call: Call) -> TypedSql:
    return _build_like(call, "\\")


def _build_like(call: Call, escape: str) -> TypedSql:
    text, pattern = coerce_text_arguments(call, STRING, STRING)
    valid_pattern = rf"(?:[^\{escape}]|\{escape}[\{escape}%_])*"
    if isinstance(literal := pattern.constant, str) and not re.fullmatch(valid_pattern, literal):
        raise UnsupportedSqlError(f"the pattern `{literal}`")
    if call.name == "ilike":
        text, pattern = (TypedSql(build_lower(value), STRING) for value in (text, pattern))
    if isinstance(literal, str):
        # DuckDB optimizes only the patterns that have no `ESCAPE` clause.
        clause = f" ESCAPE '{escape}'" if escape in literal else ""
        return TypedSql(f"({text} LIKE {pattern}{clause})", BOOLEAN)

    def build_sql(text: TypedSql, pattern: TypedSql) -> str:
        error = call.build_error(
            "In the pattern '", pattern, f"', `{escape}` must be followed by `%`, `_` or another `{escape}`."
        )
        return (
            f"CASE WHEN regexp_full_match({pattern}, '{valid_pattern}') "
            f"THEN {text} LIKE {pattern} ESCAPE '{escape}' ELSE {error} END"
        )

    return TypedSql(share_non_null_values([text, pattern], build_sql), BOOLEAN)


@register_special_form(exp.Escape)
def translate_like_with_escape(translator: Translator, node: exp.Escape) -> TypedSql:
    like, escape = node.this, translator.translate(node.expression).constant
    if not isinstance(like, exp.Like | exp.ILike) or escape not in list(_ESCAPE_CHARACTERS):
        raise UnsupportedSqlError("this `ESCAPE` clause")
    arguments = [translator.translate(like.this), translator.translate(like.expression)]
    value = _build_like(Call(like.key, arguments, node, translator.timezone), escape)
    return TypedSql(f"(NOT {value})", BOOLEAN) if like.args.get("negate") else value


@register("rlike", "regexp", "regexp_like")
def translate_rlike(call: Call) -> TypedSql:
    text, _ = coerce_text_arguments(call, STRING, STRING)
    regex = convert_pattern(call.get_constant(1, str))
    return TypedSql(_build_regex_call("regexp_matches", text, regex), BOOLEAN)


@register("regexp_extract")
def translate_regexp_extract(call: Call) -> TypedSql:
    text, *_ = coerce_text_arguments(call, STRING, STRING, INTEGER, optional_count=1)
    regex = convert_pattern(call.get_constant(1, str))
    return TypedSql(_build_regex_call("regexp_extract", text, regex, _get_group_number(call, regex)), STRING)


@register("regexp_substr")
def translate_regexp_substr(call: Call) -> TypedSql:
    text, _ = coerce_text_arguments(call, STRING, STRING)
    match = _build_regex_call("regexp_extract", text, convert_pattern(call.get_constant(1, str)), "0")
    return TypedSql(share_values([TypedSql(match, STRING)], lambda match: f"nullif({match}, '')"), STRING)


@register("regexp_extract_all")
def translate_regexp_extract_all(call: Call) -> TypedSql:
    text, *_ = coerce_text_arguments(call, STRING, STRING, INTEGER, optional_count=1)
    regex = _get_non_empty_regex(call)
    groups = _build_regex_call("regexp_extract_all", text, regex, _get_group_number(call, regex))
    return TypedSql(f"list_transform({groups}, lambda element: coalesce(element, ''))", ArrayType(STRING))


@register("regexp_count")
def translate_regexp_count(call: Call) -> TypedSql:
    text, _ = coerce_text_arguments(call, STRING, STRING)
    matches = _build_regex_call("regexp_extract_all", text, _get_non_empty_regex(call), "0")
    return TypedSql(f"CAST(len({matches}) AS INTEGER)", INTEGER)


@register("regexp_replace")
def translate_regexp_replace(call: Call) -> TypedSql:
    text, *_ = coerce_text_arguments(call, STRING, STRING, STRING)
    regex = convert_pattern(call.get_constant(1, str))
    if not regex.is_start_anchored:
        regex = _get_non_empty_regex(call)
    replacement = quote_duckdb_text(convert_replacement(call.get_constant(2, str), regex.group_count))
    options = "''" if regex.is_start_anchored else "'g'"
    return TypedSql(_build_regex_call("regexp_replace", text, regex, replacement, options), STRING)


@register("split")
def translate_split(call: Call) -> TypedSql:
    text, *_ = coerce_text_arguments(call, STRING, STRING, INTEGER, optional_count=1)
    pattern = call.get_constant(1, str)
    limit = call.get_constant(2, int) if len(call.arguments) > 2 else 0
    # A pattern of plain characters and escaped punctuation matches only one text.
    if re.fullmatch(r"(?:[^\\^$.|?*+()\[{]|\\[^0-9A-Za-z])+", pattern):
        delimiter = quote_duckdb_text(re.sub(r"(?s)\\(.)", r"\1", pattern))

        def limit_parts(parts: TypedSql) -> str:
            remainder = f"concat_ws({delimiter}, {parts}[{limit}:])"
            limited = f"list_append({parts}[:{limit - 1}], {remainder})"
            return f"CASE WHEN len({parts}) > {limit} THEN {limited} ELSE {parts} END"

        parts = TypedSql(f"string_split({text}, {delimiter})", ArrayType(STRING))
        return TypedSql(share_values([parts], limit_parts), parts.type) if limit > 0 else parts
    if limit > 0:
        raise UnsupportedSqlError(f"`split` with a limit and the regular expression `{pattern}`")
    if not pattern:
        sql = share_values(
            [text], lambda text: f"CASE WHEN {text} = '' THEN [''] ELSE string_split({text}, '') END"
        )
    else:
        sql = _build_regex_call("string_split_regex", text, _get_non_empty_regex(call))
    return TypedSql(sql, ArrayType(STRING))


def _get_non_empty_regex(call: Call) -> Regex:
    """Return the call's pattern, for a function that finds every match. Libraries differ on empty matches."""
    pattern = call.get_constant(1, str)
    if (regex := convert_pattern(pattern)).can_match_empty:
        raise UnsupportedSqlError(f"`{call.name}` with `{pattern}`, which can match empty text")
    return regex


def _get_group_number(call: Call, regex: Regex) -> str:
    number = call.get_constant(2, int) if len(call.arguments) > 2 else 1
    if not 0 <= number <= min(regex.group_count, MAX_GROUP_NUMBER):
        raise UnsupportedSqlError(f"`{call.name}` of group {number} of `{call.get_constant(1, str)}`")
    return str(number)


def _build_regex_call(function_name: str, text: TypedSql, regex: Regex, *arguments: str) -> str:
    """Return a call of the DuckDB function `function_name`, or of its Python version for the rows that need it."""

    def build_call(name: str, text: TypedSql, pattern: str) -> str:
        return f"{name}({', '.join([text.sql, quote_duckdb_text(pattern), *arguments])})"

    def build_sql(text: TypedSql) -> str:
        tests = " OR ".join(f"ends_with({text}, chr({ord(character)}))" for character in LINE_TERMINATORS)
        python_call = build_call(f"python_{function_name}", text, regex.python)
        return f"CASE WHEN {tests} THEN {python_call} ELSE {build_call(function_name, text, regex.re2)} END"

    return (
        share_values([text], build_sql)
        if regex.has_end_anchor
        else build_call(function_name, text, regex.re2)
    )


@register_row_function("python_regexp_matches", "BOOLEAN")
def _has_match(text: str, pattern: str) -> bool:
    return re.search(pattern, text) is not None


@register_row_function("python_regexp_extract")
def _extract_group(text: str, pattern: str, group_number: int) -> str:
    match = re.search(pattern, text)
    return (match and match[group_number]) or ""


@register_row_function("python_regexp_extract_all", "VARCHAR[]")
def _extract_groups(text: str, pattern: str, group_number: int) -> list[str | None]:
    return [match[group_number] for match in re.finditer(pattern, text)]


@register_row_function("python_regexp_replace")
def _replace_matches(text: str, pattern: str, replacement: str, options: str) -> str:
    template = re.sub(
        r"\\([0-9])|\\\\", lambda token: rf"\g<{token[1]}>" if token[1] else token[0], replacement
    )
    return re.sub(pattern, template, text, count=0 if options == "g" else 1)


@register_row_function("python_string_split_regex", "VARCHAR[]")
def _split_at_matches(text: str, pattern: str) -> list[str]:
    return re.split(pattern, text)[:: re.compile(pattern).groups + 1]
