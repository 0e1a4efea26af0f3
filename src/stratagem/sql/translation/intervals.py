"""Interval types and literals. A day-time interval is a count of microseconds, and a year-month one of months."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from sqlglot import TokenType, exp

from stratagem.sql.types import DataType

SECOND_US = 1_000_000
DAY_US = 86_400 * SECOND_US

FIELD_MONTHS = {"year": 12, "month": 1}
FIELD_MICROS = {"day": DAY_US, "hour": 3600 * SECOND_US, "minute": 60 * SECOND_US, "second": SECOND_US}
UNIT_MICROS = {**FIELD_MICROS, "week": 7 * DAY_US, "millisecond": 1000, "microsecond": 1}

DAY_INTERVAL = DataType("interval day")
DAY_TIME_INTERVAL = DataType("interval day to second")
CALENDAR_INTERVAL = DataType("interval")
"""The result of `make_interval`: a struct of `months`, `days` and `micros`, which no column can hold."""

_FIELDS = [*FIELD_MONTHS, *FIELD_MICROS]
_UNIT_SIZES = FIELD_MONTHS | UNIT_MICROS
_FIELDS_BY_UNIT = {"week": "day", "millisecond": "second", "microsecond": "second"}
_NUMBER_PATTERN = r"[+-]?[0-9]{1,18}(?:\.[0-9]{1,9})?"
_SUBORDINATE_FIELD_PATTERNS = {
    "month": r"-(0?[0-9]|1[01])",
    "hour": r" ([01]?[0-9]|2[0-3])",
    "minute": r":([0-5]?[0-9])",
    "second": r":([0-5]?[0-9](?:\.[0-9]{1,9})?)",
}


def is_year_month_interval(data_type: DataType) -> bool:
    return data_type.name.startswith(("interval year", "interval month"))


def is_day_time_interval(data_type: DataType) -> bool:
    return data_type.name.startswith("interval ") and not is_year_month_interval(data_type)


def get_interval_fields(data_type: DataType) -> list[str]:
    """Return the fields of a year-month or day-time interval type, from the largest to the smallest."""
    words = data_type.name.split()
    return _FIELDS[_FIELDS.index(words[1]) : _FIELDS.index(words[-1]) + 1]


def find_wider_interval_type(left: DataType, right: DataType) -> DataType | None:
    """Return the type that has the fields of both, or None unless they are intervals of the same kind."""
    if any(is_kind(left) and is_kind(right) for is_kind in (is_year_month_interval, is_day_time_interval)):
        return _build_interval_type([*get_interval_fields(left), *get_interval_fields(right)])
    return None


def parse_interval_literal(parser: Any) -> exp.Interval | None:
    """Consume an interval literal from a sqlglot `parser` by Spark's grammar, or return None if there is none.

    The node has either a range of fields, as in `INTERVAL '1 2' DAY TO HOUR`, or all its units in its text.
    """
    tokens, start = parser._tokens, parser._index

    def get_word(index: int) -> str:
        is_word = index < len(tokens) and tokens[index].token_type not in (
            TokenType.STRING,
            TokenType.IDENTIFIER,
        )
        return tokens[index].text.lower() if is_word else ""

    if get_word(start) != "interval":
        return None
    index, field_range = start + 1, None
    words: list[str] = []
    while True:
        sign = get_word(index) if get_word(index) in ("+", "-") else ""
        value_index = index + bool(sign)
        unit = get_word(value_index + 1)
        if unit.removesuffix("s") not in _UNIT_SIZES:
            break
        value = tokens[value_index]
        if value.token_type not in (TokenType.NUMBER, TokenType.STRING):
            break
        index = value_index + 2
        if not words and not sign and value.token_type == TokenType.STRING and get_word(index) == "to":
            words, field_range = [value.text], exp.var(f"{unit} to {get_word(index + 1)}".upper())
            index += 2
            break
        if not re.fullmatch(_NUMBER_PATTERN, sign + value.text):
            parser.raise_error("The value of an interval's unit must be a number")
        words += [sign + value.text, unit]
    if not words:
        if index == len(tokens) or tokens[index].token_type != TokenType.STRING:
            return None
        words, index = [tokens[index].text], index + 1
    parser._retreat(index)
    return exp.Interval(this=exp.Literal.string(" ".join(words)), unit=field_range)


def evaluate_interval_literal(node: exp.Interval) -> tuple[int, DataType] | None:
    """Return the value and the type of a node from `parse_interval_literal`, or None if it may be invalid."""
    text, field_range = node.this.name, node.text("unit").lower()
    amounts = _split_field_range(text, field_range) if field_range else _split_units(text)
    if not amounts or len({unit in FIELD_MONTHS for _, unit in amounts}) > 1:
        return None
    data_type = _build_interval_type(_FIELDS_BY_UNIT.get(unit, unit) for _, unit in amounts)
    values = [int(Decimal(amount) * _UNIT_SIZES[unit]) for amount, unit in amounts]
    limit = 2**31 if is_year_month_interval(data_type) else 2**63
    return (sum(values), data_type) if sum(map(abs, values)) < limit else None


def _split_units(text: str) -> list[tuple[str, str]]:
    words = text.lower().strip(" ").removeprefix("interval ").split(" ")
    amounts = [
        (amount, unit.removesuffix("s")) for amount, unit in zip(words[::2], words[1::2], strict=False)
    ]
    is_valid = len(words) % 2 == 0 and all(
        re.fullmatch(_NUMBER_PATTERN, amount)
        and unit in _UNIT_SIZES
        and ("." not in amount or unit == "second")
        for amount, unit in amounts
    )
    return amounts if is_valid else []


def _split_field_range(text: str, field_range: str) -> list[tuple[str, str]]:
    start, _, end = field_range.partition(" to ")
    if start not in _FIELDS or end not in _FIELDS:
        return []
    fields = _FIELDS[_FIELDS.index(start) : _FIELDS.index(end) + 1]
    if len(fields) < 2 or "day" in fields[1:]:
        return []
    # Spark limits the first field to two digits unless it is a year or a day.
    pattern = r"([+-]?)([0-9]{1,9})" if start in ("year", "day") else r"([+-]?)([0-9]{1,2})"
    if not (
        match := re.fullmatch(
            pattern + "".join(_SUBORDINATE_FIELD_PATTERNS[field] for field in fields[1:]), text
        )
    ):
        return []
    sign, *amounts = match.groups()
    return [(sign + amount, field) for amount, field in zip(amounts, fields, strict=True)]


def _build_interval_type(fields: Iterable[str]) -> DataType:
    start, *_, end = sorted([*fields] * 2, key=_FIELDS.index)
    return DataType(f"interval {start}" if start == end else f"interval {start} to {end}")
