"""`get_json_object` in Python, for the documents that DuckDB and Spark's parser, Jackson, read differently.

Jackson accepts single quotes and control characters in strings, ignores text after the document, and reformats
numbers. Where an object repeats a key, Spark takes the first occurrence that yields a value.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import isinf

import numpy as np

from stratagem.sql.translation.row_functions import register_row_function

PATH_STEP = re.compile(r"\.([\w -]*\w)|\['([\w .-]*\w)'\]|\[([0-9]{1,9})\]")

MAX_DEPTH = 1000
"""Jackson rejects a document that is nested more deeply."""
_TOKEN = re.compile(
    r"""[ \t\r\n]*("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"""
    r"|true|false|null|.)",
    re.DOTALL,
)


@dataclass(frozen=True)
class _Scalar:
    text: str
    is_string: bool = False


type _Value = _Scalar | list[_Value] | tuple[tuple[str, _Value], ...]
"""A tuple holds the members of an object."""


def parse_path(path: str) -> list[str | int]:
    """Return the keys and indexes of `path`, which is `$` followed by matches of `PATH_STEP`."""
    return [int(step[3]) if step[3] else step[1] or step[2] for step in PATH_STEP.finditer(path)]


@register_row_function("spark_get_json_object")
def _get_json_object(document: str, path: str) -> str | None:
    tokens = (token[1] for token in _TOKEN.finditer(document))
    try:
        root = _parse_value(next(tokens), tokens, 0)
    except ValueError, StopIteration, RecursionError:
        return None
    value = _find_value(root, parse_path(path))
    if isinstance(value, _Scalar):
        # Jackson fails to write an unpaired surrogate, and Spark then gives null.
        return None if re.search("[\ud800-\udfff]", value.text) else value.text
    return None if value is None else _format_value(value)


def _parse_value(token: str, tokens: Iterator[str], depth: int) -> _Value:
    if token not in ("[", "{"):
        return _parse_scalar(token)
    if depth == MAX_DEPTH:
        raise ValueError("The document is nested too deeply.")
    closing, keys = "]" if token == "[" else "}", []
    values: list[_Value] = []
    while (token := next(tokens)) != closing:
        if values:
            _require(token == ",")
            token = next(tokens)
        if closing == "}":
            key = _parse_scalar(token)
            _require(key.is_string and next(tokens) == ":")
            keys.append(key.text)
            token = next(tokens)
        values.append(_parse_value(token, tokens, depth + 1))
    return values if closing == "]" else tuple(zip(keys, values, strict=True))


def _parse_scalar(token: str) -> _Scalar:
    if len(token) > 1 and token[0] in "\"'":
        content = re.sub(
            r'(?s)\\.|"', lambda part: {"\\'": "'", '"': '\\"'}.get(part[0], part[0]), token[1:-1]
        )
        return _Scalar(json.loads(f'"{content}"', strict=False), is_string=True)
    if token in ("true", "false", "null"):
        return _Scalar(token)
    _require(token.isascii() and token[-1].isdigit())
    return _Scalar(str(int(token)) if token.lstrip("-").isdigit() else _format_double(float(token)))


def _format_double(number: float) -> str:
    """Return `number` as Jackson writes it."""
    if isinf(number):
        return '"Infinity"' if number > 0 else '"-Infinity"'
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    # Java prints at least two significant digits, so the smallest double is 4.9E-324.
    text = f"{number:.1e}"
    digits, _, exponent = (text if float(text) == number else np.format_float_scientific(number)).partition(
        "e"
    )
    return f"{digits}E{int(exponent)}"


def _find_value(value: _Value, steps: list[str | int]) -> _Value | None:
    if not steps:
        return value
    step, *remaining_steps = steps
    if isinstance(value, list) and isinstance(step, int) and step < len(value):
        return _find_value(value[step], remaining_steps)
    for key, member in value if isinstance(value, tuple) else ():
        if (
            key == step
            and member != _Scalar("null")
            and (result := _find_value(member, remaining_steps)) is not None
        ):
            return result
    return None


def _format_value(value: _Value) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, tuple):
        return f"{{{','.join(f'{_quote(key)}:{_format_value(member)}' for key, member in value)}}}"
    return _quote(value.text) if value.is_string else value.text


def _quote(text: str) -> str:
    """Return `text` as Jackson writes a string, in which only control characters and surrogates are hexadecimal."""

    def convert_escape(escape: re.Match[str]) -> str:
        if not escape[1]:
            return escape[0]
        code = int(escape[1], 16)
        return f"\\u{code:04X}" if code < 0x20 or 0xD800 <= code <= 0xDFFF else chr(code)

    return re.sub(r"\\u(....)|\\\\", convert_escape, json.dumps(text))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("The document is not valid JSON.")
