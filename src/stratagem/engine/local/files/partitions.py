"""Derives partition columns from directory names such as `day=2024-03-31`, by Spark's rules."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from stratagem.engine.files import FileSet
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import DATE, DOUBLE, INTEGER, LONG, STRING, TIMESTAMP, VOID, DataType, Field

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
_DATE_PATTERN = r"[1-9]\d{3}-\d\d-\d\d"
# Java reads these, as `1e5` or `7d`, as numbers, dates or times by rules that are not reproduced here.
_UNUSUAL_VALUE = re.compile(
    r"\s*[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?[dDfF]?|NaN|Infinity|0[xX].*[pP].*)\s*"
    r"|[+-]?\d{4,}-\d\d-\d\d( \d\d:\d\d:\d\d.*)?|\d\d:\d\d:\d\d.*"
)


def parse_partition_columns(files: FileSet, timezone: str) -> list[tuple[Field, list[str | None]]]:
    """Return each partition column, with its value for each file as text that DuckDB casts to the column's type.

    Args:
        files: The files, whose directories below `files.root` are parsed.
        timezone: The zone of a value that is a timestamp.

    Raises:
        UnsupportedSqlError: The files have different partition columns, or a value has an unusual form.
    """
    if not files.is_partitioned:
        return []
    parsed_paths = [_parse_directories(uri.removeprefix(files.root).split("/")[1:-1]) for uri in files.uris]
    layouts = {(base, *(name.lower() for name, _ in pairs)) for base, pairs in parsed_paths}
    if len(layouts) > 1 or len(set(names := layouts.pop()[1:])) < len(names):
        raise UnsupportedSqlError(f"the mixed or repeated partition directories in {files.root}")
    columns = []
    for pairs in zip(*(pairs for _, pairs in parsed_paths), strict=True):
        name, values = pairs[0][0], [value for _, value in pairs]
        data_type = _infer_column_type(values) if name and all(values) else None
        if data_type is None:
            raise UnsupportedSqlError(f"the values of the partition column `{name}` in {files.root}")
        columns.append(
            (Field(name, data_type), [_format_value(value, data_type, timezone) for value in values])
        )
    return columns


def _parse_directories(directories: Sequence[str]) -> tuple[str, list[tuple[str, str]]]:
    """Return the path above the innermost run of `name=value` directories, and their names and raw values."""
    remaining, pairs = list(directories), list[tuple[str, str]]()
    while remaining and (not pairs or "=" in remaining[-1]):
        name, separator, value = remaining.pop().partition("=")
        if separator:
            pairs.insert(0, (_unescape_text(name), value))
    return "/".join(remaining).lower(), pairs


def _infer_column_type(values: Sequence[str]) -> DataType | None:
    data_types = set(map(_infer_value_type, set(values))) - {VOID}
    if STRING in data_types:
        return STRING
    for widest_type in (LONG, DOUBLE):
        if data_types == {INTEGER, widest_type}:
            return widest_type
    return data_types.pop() if len(data_types) == 1 else None


def _infer_value_type(value: str) -> DataType | None:
    """Return the type that Spark gives to the raw `value`, or None if that is uncertain."""
    if value == _NULL_VALUE:
        return VOID
    if re.fullmatch(r"[+-]?[0-9]{1,19}", value):
        return INTEGER if -(2**31) <= int(value) < 2**31 else LONG if abs(int(value)) < 2**63 else None
    if re.fullmatch(r"-?[0-9]+\.[0-9]+", value):
        return DOUBLE
    text = _unescape_text(value)
    with suppress(ValueError):
        if re.fullmatch(_DATE_PATTERN, value) and date.fromisoformat(value):
            return DATE
        if re.fullmatch(rf"{_DATE_PATTERN} [0-2]\d:\d\d:\d\d(\.\d)?", text) and " 24" not in text:
            return TIMESTAMP if datetime.fromisoformat(text).year >= 1970 else None
    return None if _UNUSUAL_VALUE.fullmatch(text) else STRING


def _format_value(value: str, data_type: DataType, timezone: str) -> str | None:
    if value == _NULL_VALUE:
        return None
    text = _unescape_text(value)
    if data_type == TIMESTAMP:
        return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(timezone)).astimezone(UTC).isoformat()
    return text


def _unescape_text(text: str) -> str:
    """Decode Hive's escapes, each of which is one character and not one byte of UTF-8."""
    return re.sub(r"%([0-9a-fA-F]{2})", lambda match: chr(int(match[1], 16)), text)
