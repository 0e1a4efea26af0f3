"""Infers each text column's type from all of its values, and casts them to numbers, booleans and nulls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from duckdb import (
    CaseExpression,
    ColumnExpression,
    ConstantExpression,
    DuckDBPyRelation,
    Expression,
    FunctionExpression,
)

from stratagem.catalog.invalid_values import InvalidValue
from stratagem.errors import InputError, SettingText
from stratagem.sources.formats.text_table import TextTable
from stratagem.spec.source import FormatSpec

NULL_TOKENS = ("", "\\N", "NULL", "null")
NUMERIC_NULL_TOKENS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "?", "-", ".")
"""Lower-case tokens that are null only in a numeric column. In a text column, NA may be Namibia."""

_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"
_EXPONENT = r"([eE][+-]?\d{1,3})?"
_DIGITS = r"\d[\d.,]*"
_GROUP_SEPARATOR = r"[ '\x{a0}\x{202f}]"

# A value has the first of these patterns that it matches. `007` matches none, and so stays text.
_VALUE_PATTERNS = {
    "whole_number": _INTEGER,
    "either_point": r"[+-]?[1-9]\d{0,2}\.\d{3}",
    "either_comma": r"[+-]?[1-9]\d{0,2},\d{3}",
    "point": rf"({_INTEGER}(\.\d*)?|[+-]?\.\d+){_EXPONENT}|(?i)[+-]?inf(inity)?",
    "grouped_integer": rf"[+-]?[1-9]\d{{0,2}}({_GROUP_SEPARATOR}\d{{3}})+",
    "grouped_point": rf"[+-]?[1-9]\d{{0,2}}((,|{_GROUP_SEPARATOR})\d{{3}})+(\.\d+)?",
    "comma": rf"{_INTEGER},\d+{_EXPONENT}|[+-]?[1-9]\d{{0,2}}((\.|{_GROUP_SEPARATOR})\d{{3}})+(,\d+)?",
    "boolean": "(?i)true|false",
    # Such as $5, 5%, (5) and 5-. Only the user knows their meaning, so they are never read as numbers.
    "decorated": rf"[-\x{{2212}}]?\p{{Sc}} ?-?{_DIGITS}|-?{_DIGITS} ?[\p{{Sc}}%-]|\({_DIGITS}\)|\x{{2212}}{_DIGITS}",
}
_NUMBER_PATTERNS_BY_MARK = {
    ".": {"whole_number", "grouped_integer", "either_point", "either_comma", "point", "grouped_point"},
    ",": {"whole_number", "grouped_integer", "either_point", "either_comma", "comma"},
}
_FRACTION_PATTERNS_BY_MARK = {
    ".": {"either_point", "point", "grouped_point"},
    ",": {"either_comma", "comma"},
}


@dataclass(frozen=True)
class _PatternStats:
    """How many values of a column match one pattern, and the first of them."""

    count: int
    distinct_count: int
    file_index: int
    first_value: str


_TEXT_PROFILE = {"text": _PatternStats(1, 1, 0, "")}
_ID_SAMPLE_SIZE = 100


def infer_and_cast(
    text_table: TextTable, format_spec: FormatSpec, types: Mapping[str, str]
) -> tuple[pa.RecordBatchReader, dict[str, InvalidValue]]:
    """Cast each column of `text_table` to its inferred type.

    Args:
        text_table: The text to convert. Its `decimal_mark` is set.
        format_spec: The source's format settings.
        types: The Spark type that some columns must have, by lower-case name. `id` is text in which
            `NUMERIC_NULL_TOKENS` are null if the other values are numbers.

    Returns:
        The rows in order, with `file` and then each column; and the first invalid value of each mostly numeric
        column that stays text. A column with no value has Arrow's null type.

    Raises:
        InputError: A value does not have its required type, or the decimal mark is ambiguous.
    """
    nulls = _list_null_tokens(format_spec)
    table = text_table.database.table("cells")
    profiles = [
        _TEXT_PROFILE
        if _is_surely_text(table, f"c{index}", format_spec, types.get(name.lower()))
        else _profile_column(table, f"c{index}", nulls)
        for index, name in enumerate(text_table.column_names)
    ]
    marks = _find_unambiguous_marks(profiles)
    text_table.decimal_mark = format_spec.csv.decimal or _choose_decimal_mark({}, marks)
    columns, invalid_values = {}, {}
    for index, (name, profile) in enumerate(zip(text_table.column_names, profiles, strict=True)):
        required_type, value = types.get(name.lower()), f"c{index}"
        nullable_value = value
        if "null" in profile:
            nullable_value = f"CASE WHEN lower({value}) NOT IN {NUMERIC_NULL_TOKENS} THEN {value} END"
        pattern_names, mark = (
            profile.keys() - {"null"},
            format_spec.csv.decimal or _choose_decimal_mark(profile, marks),
        )
        if required_type == "id":
            columns[name] = (
                nullable_value if pattern_names and pattern_names <= _NUMBER_PATTERNS_BY_MARK["."] else value
            )
        elif not profile or (required_type and not pattern_names):
            continue
        elif pattern_names == {"boolean"} and required_type in (None, "boolean"):
            columns[name] = f"CAST({nullable_value} AS BOOLEAN)"
        elif pattern_names and pattern_names <= _NUMBER_PATTERNS_BY_MARK[mark] and required_type != "boolean":
            if not format_spec.csv.decimal:
                _reject_ambiguous_mark(text_table, name, profile, marks)
            columns[name] = _build_number_cast(nullable_value, mark, pattern_names)
        else:
            columns[name] = value
            if invalid_value := _find_invalid_value(text_table, profile, mark, required_type):
                if required_type:
                    raise InputError(
                        f"{invalid_value.format_message(name)}. To read it as text, run `snapshot --rebuild`."
                    )
                invalid_values[name] = invalid_value
    rows = table.select(
        "file", *(_trim_column(f"c{index}", nulls) for index in range(len(text_table.column_names)))
    )
    stream = rows.select(", ".join(["file", *columns.values()])).to_arrow_reader(2**18)
    return _restore_columns(stream, list(columns), text_table.column_names), invalid_values


def _restore_columns(
    stream: pa.RecordBatchReader, nonempty_names: list[str], names: list[str]
) -> pa.RecordBatchReader:
    """Return `stream` with all of `names` as its columns. Those not in `nonempty_names` are null."""
    indices = [nonempty_names.index(name) + 1 if name in nonempty_names else None for name in names]
    data_types = [stream.schema.types[index] if index else pa.null() for index in indices]
    schema = pa.schema([("file", pa.int32()), *zip(names, data_types, strict=True)])
    batches = (
        pa.record_batch(
            [batch[0], *(batch[index] if index else pa.nulls(len(batch)) for index in indices)], schema=schema
        )
        for batch in stream
    )
    return pa.RecordBatchReader.from_batches(schema, batches)


def _trim_column(column: str, nulls: Sequence[Expression]) -> Expression:
    text = FunctionExpression("trim", ColumnExpression(column))
    return CaseExpression(text.isnotin(*nulls), text).alias(column)


def _list_null_tokens(format_spec: FormatSpec) -> list[Expression]:
    return [ConstantExpression(null.strip()) for null in (*NULL_TOKENS, *format_spec.nulls)]


def _is_surely_text(
    table: DuckDBPyRelation, column: str, format_spec: FormatSpec, required_type: str | None
) -> bool:
    """Return True if a cheap test shows that the column is text, and has no value to report as invalid.

    This spares ids and timestamps the full profile, whose cost grows with the number of distinct values.
    """
    if required_type == "id":
        return "text" in _profile_column(table.limit(_ID_SAMPLE_SIZE), column, _list_null_tokens(format_spec))
    if required_type or any(":" in null for null in format_spec.nulls):
        return required_type == "string"
    # No pattern matches a value with a colon.
    return table.aggregate(f"2 * count_if(contains({column}, ':')) > count({column})").fetchall() == [(True,)]


def _profile_column(
    table: DuckDBPyRelation, column: str, nulls: Sequence[Expression]
) -> dict[str, _PatternStats]:
    """Return the statistics of each pattern that the column's values match, by pattern name."""
    cases = " ".join(
        f"WHEN regexp_full_match({column}, $${pattern}$$) THEN '{name}'"
        for name, pattern in _VALUE_PATTERNS.items()
    )
    # One combined match rejects most text without trying each pattern.
    any_pattern = "|".join(f"(?:{pattern})" for pattern in _VALUE_PATTERNS.values())
    pattern_name = f"""CASE WHEN regexp_full_match({column}, $${any_pattern}$$) THEN CASE {cases} END
        WHEN lower({column}) IN {NUMERIC_NULL_TOKENS} THEN 'null' ELSE 'text' END"""
    distinct = table.aggregate(f"{column}, min(file) AS file, count(*) AS n", column)
    values = distinct.select(_trim_column(column, nulls), "file", "n").filter(f"{column} IS NOT NULL")
    pattern_stats = values.select(f"{pattern_name} AS pattern, *").aggregate(
        f"pattern, sum(n), count(*), min((file, {column}))"
    )
    return {
        name: _PatternStats(count, distinct, *first)
        for name, count, distinct, first in pattern_stats.fetchall()
    }


def _find_unambiguous_marks(profiles: Sequence[Mapping[str, _PatternStats]]) -> set[str]:
    """Return the decimal marks that some numeric column uses unambiguously."""
    return {
        mark
        for profile in profiles
        for mark, pattern_names in _NUMBER_PATTERNS_BY_MARK.items()
        if profile.keys() - {"null"} <= pattern_names
        and profile.keys() & (pattern_names - _NUMBER_PATTERNS_BY_MARK[_get_opposite_mark(mark)])
    }


def _choose_decimal_mark(profile: Mapping[str, _PatternStats], marks: set[str]) -> str:
    point = sum(profile[name].count for name in profile.keys() & {"point", "grouped_point"})
    comma = profile["comma"].count if "comma" in profile else 0
    return "," if comma > point or (comma == point and marks == {","}) else "."


def _reject_ambiguous_mark(
    text_table: TextTable, name: str, profile: Mapping[str, _PatternStats], marks: set[str]
) -> None:
    """Raise `InputError` for a value such as `1,500`, unless other numbers show which mark is in use."""
    if len(marks) == 1 or _find_unambiguous_marks([profile]):
        return
    ambiguous_stats = profile.get("either_comma")
    if not ambiguous_stats and (marks or text_table.delimiter == ";"):
        ambiguous_stats = profile.get("either_point")
    if ambiguous_stats:
        point, comma = (
            SettingText(f'`csv: {{decimal: "{mark}"}}`', f'`--decimal "{mark}"`') for mark in ".,"
        )
        raise InputError(
            t"`{ambiguous_stats.first_value}` in column `{name}` of "
            t"{text_table.files[ambiguous_stats.file_index].uri} could be a fraction "
            t"or over a thousand. Name the decimal mark: {point} or {comma}."
        )


def _build_number_cast(value: str, mark: str, pattern_names: set[str]) -> str:
    if pattern_names - {"whole_number", "point", "either_point"} or mark == ",":
        separators = f"[{_get_opposite_mark(mark)}]|{_GROUP_SEPARATOR}"
        value = f"replace(regexp_replace({value}, $${separators}$$, '', 'g'), ',', '.')"
    return f"CAST({value} AS {'DOUBLE' if pattern_names & _FRACTION_PATTERNS_BY_MARK[mark] else 'BIGINT'})"


def _find_invalid_value(
    text_table: TextTable, profile: Mapping[str, _PatternStats], mark: str, required_type: str | None
) -> InvalidValue | None:
    """Return a value that keeps a column from its required type, or a mostly numeric one from being numeric."""
    valid_patterns = {"boolean"} if required_type == "boolean" else _NUMBER_PATTERNS_BY_MARK[mark]
    valid_count = sum(stats.count for name, stats in profile.items() if name in valid_patterns)
    invalid_stats = [
        stats for name, stats in sorted(profile.items()) if name not in {*valid_patterns, "null"}
    ]
    is_numeric = valid_count >= sum(stats.count for stats in invalid_stats) or (
        "decorated" in profile and "text" not in profile
    )
    if required_type == "string" or not invalid_stats or not (required_type or is_numeric):
        return None
    distinct_valid_count = sum(
        stats.distinct_count for name, stats in profile.items() if name in valid_patterns
    )
    has_few_invalid = sum(stats.distinct_count for stats in invalid_stats) <= min(
        2, distinct_valid_count / 10
    )
    is_surely_wrong = has_few_invalid or bool(
        profile.keys() & {"decorated", *_FRACTION_PATTERNS_BY_MARK[mark]}
    )
    return InvalidValue(
        file=text_table.files[invalid_stats[0].file_index].uri,
        value=invalid_stats[0].first_value,
        surely_wrong=is_surely_wrong,
    )


def _get_opposite_mark(mark: str) -> str:
    return "," if mark == "." else "."
