"""Parses JSON Lines in Python. It is slow, but accepts the mixed types and the layouts that Arrow's parser rejects."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import BOOLEAN, DOUBLE, LONG, STRING, ArrayType, DataType, StructType

_SEPARATOR = re.compile(r"[ \t]*[,:]?[ \t]*")
_SPARK_ONLY_SYNTAX = re.compile(r"\\?'|[+-]INF|\+Infinity")


class EmptyTextError(ValueError):
    """A field that holds numbers, booleans, objects or arrays has the value `""`."""


def _build_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(members)) < len(members):
        raise UnsupportedSqlError("a JSON object with a repeated key")
    return value


_DECODER = json.JSONDecoder()
_CHECKING_DECODER = json.JSONDecoder(object_pairs_hook=_build_object)


def iter_records(lines: bytes) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield each record in `lines` as a value and as text.

    As in Spark, a line may hold an array of records, and anything after a line's first value is ignored.

    Raises:
        ValueError: A line is malformed.
        UnsupportedSqlError: A line has syntax that only Spark accepts, or a repeated key.
    """
    for line in lines.decode().split("\n"):
        try:
            value, _ = _CHECKING_DECODER.raw_decode(line)
        except json.JSONDecodeError as error:
            if _SPARK_ONLY_SYNTAX.match(line, error.pos):
                raise UnsupportedSqlError("JSON with single quotes or `INF`") from None
            raise
        if isinstance(value, dict):
            yield value, line
        elif isinstance(value, list) and all(isinstance(item, dict) for item in value):
            yield from zip(value, _split_container(line), strict=True)
        else:
            raise ValueError("A line is not a JSON object.")


def convert_value(text: str, data_type: DataType) -> Any:
    """Return the valid JSON `text` as a Python value of `data_type`.

    Raises:
        ValueError: The value has another type.
    """
    if text == "null":
        return None
    if data_type == STRING:
        # Java replaces an unpaired surrogate with a question mark.
        return _DECODER.decode(text).encode(errors="replace") if text[0] == '"' else text
    if text == '""':
        raise EmptyTextError
    if isinstance(data_type, StructType) and text[0] == "{":
        parts = _split_container(text)
        members = dict(zip(map(_DECODER.decode, parts[::2]), parts[1::2], strict=True))
        return {field.name: convert_value(members.get(field.name, "null"), field.type) for field in data_type}
    if isinstance(data_type, ArrayType) and text[0] == "[":
        return [convert_value(part, data_type.element_type) for part in _split_container(text)]
    if data_type == BOOLEAN and text in ("true", "false"):
        return text == "true"
    if data_type == DOUBLE:
        # The integer zero has no sign.
        return 0.0 if text == "-0" else float(text)
    if not data_type.is_numeric:
        raise ValueError(f"`{text}` is not {data_type}.")
    return int(text) if data_type == LONG else Decimal(int(text))


def _split_container(text: str) -> list[str]:
    """Return the text of each element of an array, or of each key and value of an object."""
    parts, end = [], 1
    while (separator := _SEPARATOR.match(text, end)) and text[start := separator.end()] not in "]}":
        _, end = _DECODER.raw_decode(text, start)
        parts.append(text[start:end])
    return parts
