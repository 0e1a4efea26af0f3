"""String functions."""

from stratagem.sql.translation.evaluation import share_values
from stratagem.sql.translation.letter_case import build_initcap, build_is_ascii, build_lower, build_upper
from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.text_arguments import (
    build_text_literal,
    coerce_text_arguments,
    register_text_function,
)
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import BINARY, BOOLEAN, INTEGER, LONG, STRING, ArrayType

_CASE_MAPPINGS = {
    "lower": build_lower,
    "lcase": build_lower,
    "upper": build_upper,
    "ucase": build_upper,
    "initcap": build_initcap,
}
_SEARCH_FUNCTIONS = {"contains": "contains", "startswith": "starts_with", "endswith": "ends_with"}
_SPACE = build_text_literal(" ")


@register(*_CASE_MAPPINGS)
def translate_case_mapping(call: Call) -> TypedSql:
    return TypedSql(_CASE_MAPPINGS[call.name](*coerce_text_arguments(call, STRING)), STRING)


@register("length", "len", "char_length", "character_length", "octet_length")
def translate_length(call: Call) -> TypedSql:
    if [argument.type for argument in call.arguments] == [BINARY]:
        return TypedSql(f"CAST(octet_length({call.arguments[0]}) AS INTEGER)", INTEGER)
    [text] = call.coerce_arguments(STRING)
    return TypedSql(
        f"CAST({'strlen' if call.name == 'octet_length' else 'length'}({text}) AS INTEGER)", INTEGER
    )


@register(*_SEARCH_FUNCTIONS)
def translate_search(call: Call) -> TypedSql:
    text, substring = coerce_text_arguments(call, STRING, STRING)
    return TypedSql(f"{_SEARCH_FUNCTIONS[call.name]}({text}, {substring})", BOOLEAN)


@register("trim", "btrim", "ltrim", "rtrim")
def translate_trim(call: Call) -> TypedSql:
    arguments = coerce_text_arguments(call, STRING, STRING, optional_count=1)
    text, *characters = arguments if call.name == "btrim" else reversed(arguments)
    function_name = call.name.removeprefix("b")
    if characters:
        return TypedSql(f"{function_name}({text}, {characters[0]})", STRING)

    def build_sql(text: TypedSql) -> str:
        # The test is five times faster than trimming.
        has_spaces = f"starts_with({text}, ' ') OR ends_with({text}, ' ')"
        return f"CASE WHEN {has_spaces} THEN {function_name}({text}, ' ') ELSE {text} END"

    return TypedSql(share_values([text], build_sql), STRING)


@register_text_function("substring substr", [STRING, INTEGER, INTEGER], STRING, optional_count=1)
def build_substring(text: TypedSql, position: TypedSql, length: TypedSql | None = None) -> str:
    count = f"CAST({length or 2**31 - 1} AS BIGINT)"
    if isinstance(position.constant, int) and position.constant >= 0:
        return f"substring({text}, {max(position.constant, 1)}, greatest({count}, 0))"
    # A start before the text's first character uses up part of the length.
    start = f"CASE WHEN {position} < 0 THEN length({text}) + {position} ELSE greatest({position}, 1) - 1 END"
    return f"substring({text}, greatest({start}, 0) + 1, greatest({count} + least({start}, 0), 0))"


@register_text_function("left", [STRING, INTEGER], STRING)
def build_left(text: TypedSql, length: TypedSql) -> str:
    return f"left({text}, greatest({length}, 0))"


@register_text_function("right", [STRING, INTEGER], STRING)
def build_right(text: TypedSql, length: TypedSql) -> str:
    return f"right({text}, greatest({length}, 0))"


@register("lpad", "rpad")
def translate_pad(call: Call) -> TypedSql:
    def build_sql(text: TypedSql, length: TypedSql, padding: TypedSql = _SPACE) -> str:
        padded = f"{call.name}({text}, {length}, {padding})"
        return f"CASE WHEN {padding} = '' THEN {build_left(text, length)} ELSE {padded} END"

    arguments = coerce_text_arguments(call, STRING, INTEGER, STRING, optional_count=1)
    return TypedSql(share_non_null_values(arguments, build_sql), STRING)


@register("concat")
def translate_concat(call: Call) -> TypedSql:
    if not call.arguments:
        return build_text_literal("")
    types = {argument.type for argument in call.arguments}
    if types == {BINARY} or all(isinstance(data_type, ArrayType) for data_type in types):
        values = call.unify(call.arguments)
        # Spark converts an array only if the earlier ones are not null.
        if any(new.can_fail and not old.can_fail for new, old in zip(values, call.arguments, strict=True)):
            raise call.reject()
    else:
        values = coerce_text_arguments(call, *[STRING] * len(call.arguments))
    return TypedSql(f"({' || '.join(map(str, values))})", values[0].type)


@register("concat_ws")
def translate_concat_ws(call: Call) -> TypedSql:
    types = [None if argument.type == ArrayType(STRING) else STRING for argument in call.arguments[1:]]
    values = coerce_text_arguments(call, STRING, *(types or [STRING]))
    return TypedSql(f"concat_ws({', '.join(map(str, values))})", STRING)


@register("replace")
def translate_replace(call: Call) -> TypedSql:
    text, search, *replacement = coerce_text_arguments(call, STRING, STRING, STRING, optional_count=1)
    return TypedSql(f"replace({text}, {search}, {replacement[0] if replacement else "''"})", STRING)


@register("translate")
def translate_character_mapping(call: Call) -> TypedSql:
    text, source, target = coerce_text_arguments(call, STRING, STRING, STRING)
    # Spark deletes the characters that are mapped to NUL.
    if "\0" in call.get_constant(2, str):
        raise call.reject()
    return TypedSql(f"translate({text}, {source}, {target})", STRING)


@register("instr")
def translate_instr(call: Call) -> TypedSql:
    text, substring = coerce_text_arguments(call, STRING, STRING)
    return TypedSql(f"CAST(instr({text}, {substring}) AS INTEGER)", INTEGER)


@register("locate", "position")
def translate_locate(call: Call) -> TypedSql:
    def build_sql(substring: TypedSql, text: TypedSql, start: TypedSql | None = None) -> str:
        if start is None:
            return f"instr({text}, {substring})"
        offset = f"nullif(instr(substring({text}, {start}), {substring}), 0)"
        return (
            f"CASE WHEN {start} IS NULL THEN 0 WHEN {text} IS NULL OR {substring} IS NULL THEN NULL "
            f"WHEN {start} < 1 THEN 0 WHEN {substring} = '' THEN 1 ELSE coalesce({offset} + {start} - 1, 0) END"
        )

    arguments = coerce_text_arguments(call, STRING, STRING, INTEGER, optional_count=1)
    return TypedSql(f"CAST({share_values(arguments, build_sql)} AS INTEGER)", INTEGER)


@register("split_part")
def translate_split_part(call: Call) -> TypedSql:
    def build_sql(text: TypedSql, delimiter: TypedSql, number: TypedSql) -> str:
        error = call.build_error("The part number is 0. Parts are numbered from 1, or backwards from -1.")
        return (
            f"CASE WHEN {number} = 0 THEN {error} "
            f"WHEN {delimiter} <> '' THEN split_part({text}, {delimiter}, {number}) "
            f"WHEN {number} IN (1, -1) THEN {text} ELSE '' END"
        )

    return TypedSql(
        share_non_null_values(coerce_text_arguments(call, STRING, STRING, INTEGER), build_sql), STRING
    )


@register("substring_index")
def translate_substring_index(call: Call) -> TypedSql:
    def build_sql(text: TypedSql, delimiter: TypedSql, count: TypedSql) -> str:
        parts = f"string_split({text}, {delimiter})"
        selected = f"CASE WHEN {count} < 0 THEN {parts}[{count}:] ELSE {parts}[:{count}] END"
        return f"concat_ws({delimiter}, {selected})"

    arguments = coerce_text_arguments(call, STRING, STRING, INTEGER)
    literal = call.get_constant(1, str)
    # Spark counts occurrences that overlap, as those of `--` in `---` do.
    if not literal or any(literal.startswith(literal[index:]) for index in range(1, len(literal))):
        raise UnsupportedSqlError(f"`substring_index` with the delimiter `{literal}`")
    return TypedSql(share_non_null_values(arguments, build_sql), STRING)


@register_text_function("repeat", [STRING, INTEGER], STRING)
def build_repeat(text: TypedSql, count: TypedSql) -> str:
    return f"repeat({text}, {count})"


@register("reverse")
def translate_reverse(call: Call) -> TypedSql:
    def build_sql(text: TypedSql) -> str:
        # DuckDB reverses grapheme clusters, and Spark code points.
        reversed_text = f"concat_ws('', list_reverse(string_split({text}, '')))"
        return f"CASE WHEN {build_is_ascii(text)} THEN reverse({text}) ELSE {reversed_text} END"

    [value] = call.coerce_arguments(None)
    if isinstance(value.type, ArrayType):
        return TypedSql(f"list_slice({value}, -1, 1, -1)", value.type)
    return TypedSql(share_non_null_values(coerce_text_arguments(call, STRING), build_sql), STRING)


@register_text_function("ascii", [STRING], INTEGER)
def build_ascii(text: TypedSql) -> str:
    return f"ascii({text})"


@register_text_function("chr char", [LONG], STRING)
def build_character(code: TypedSql) -> str:
    return f"CASE WHEN {code} < 0 THEN '' ELSE chr(CAST({code} & 255 AS INTEGER)) END"
