"""Finds the ordinary spellings of a datetime pattern that DuckDB's `strptime` reads as Java does."""

import re
import string
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from stratagem.sql.datetime_patterns import (
    MONTH_NAMES,
    PatternField,
    Section,
    count_reserved_digits,
)

_MAX_FORMAT_COUNT = 4
_FIELD_FORMATS = {
    "yyyy": ("%Y", r"[1-9]\d{3}"),
    # From 69, `strptime` means the twentieth century.
    "yy": ("%y", r"[0-5]\d|6[0-8]"),
    "M": ("%m", r"0?[1-9]|1[0-2]"),
    "MM": ("%m", r"0[1-9]|1[0-2]"),
    "MMM": ("%b", f"(?i:{'|'.join(name[:3] for name in MONTH_NAMES)})"),
    "MMMM": ("%B", f"(?i:{'|'.join(MONTH_NAMES)})"),
    "d": ("%d", r"0?[1-9]|[12]\d|3[01]"),
    "dd": ("%d", r"0[1-9]|[12]\d|3[01]"),
    "H": ("%H", r"[01]?\d|2[0-3]"),
    "HH": ("%H", r"[01]\d|2[0-3]"),
    "h": ("%I", r"0?[1-9]|1[0-2]"),
    "hh": ("%I", r"0[1-9]|1[0-2]"),
    "m": ("%M", r"[0-5]?\d"),
    "mm": ("%M", r"[0-5]\d"),
    "s": ("%S", r"[0-5]?\d"),
    "ss": ("%S", r"[0-5]\d"),
    "a": ("%p", "AM|PM|am|pm"),
    **{"S" * count: ("%f", rf"\d{{1,{min(count, 6)}}}") for count in range(1, 10)},
}
"""For each field, its `strptime` specifier and a regular expression for the values on which both agree."""


@dataclass(frozen=True)
class StrptimeFormat:
    """A text that matches all of the regular expression `guard` is read correctly by `specifiers`."""

    specifiers: str
    guard: str


@dataclass(frozen=True)
class _Step:
    """An item of one spelling. If `item` is an optional section, this spelling omits it."""

    item: PatternField | str | Section
    reserved_digit_count: int = 0


def find_strptime_formats(section: Section) -> list[StrptimeFormat]:
    """Return formats for a few spellings of `section`, the longest first. They need not cover every valid text."""
    spellings = islice(_iter_spellings(section), _MAX_FORMAT_COUNT)
    return [
        _build_format(steps) for steps in spellings if _has_supported_fields(steps) and _is_unambiguous(steps)
    ]


def _iter_spellings(section: Section, index: int = 0) -> Iterator[list[_Step]]:
    if index == len(section):
        yield []
        return
    item = section[index]
    heads = [[_Step(item, count_reserved_digits(section, index))]]
    if isinstance(item, tuple):
        letters = {field.letter for field in item if isinstance(field, PatternField)}
        # Optional punctuation, fractions and offsets are too rare to be worth a test of every row.
        if letters and not letters & set("SXxZ"):
            heads = [*islice(_iter_spellings(item), _MAX_FORMAT_COUNT), *heads]
    tails = list(islice(_iter_spellings(section, index + 1), _MAX_FORMAT_COUNT))
    yield from (head + tail for head in heads for tail in tails)


def _has_supported_fields(steps: list[_Step]) -> bool:
    fields = [step.item for step in steps if isinstance(step.item, PatternField)]
    letters = {field.letter for field in fields}
    return (
        all(str(field) in _FIELD_FORMATS for field in fields)
        and len(letters) == len(fields)
        and letters >= set("yMd")
        and ("h" in letters) == ("a" in letters)
    )


def _is_unambiguous(steps: list[_Step]) -> bool:
    """Return whether Java, which never backtracks, divides each text of this spelling into the same items."""
    for index, step in enumerate(steps):
        item = step.item
        following = [other.item for other in steps[index + 1 :] if not isinstance(other.item, tuple)]
        if isinstance(item, tuple):
            if following and _list_first_characters(item) & _list_first_characters((following[0],)):
                return False
        elif isinstance(item, str):
            if re.search(r"\d| {2}", item) or (
                item.endswith(" ") and str([*following, ""][0]).startswith(" ")
            ):
                return False
        elif item.is_numeric and (not item.is_fixed_width or item.letter == "S"):
            adjacent = list(
                takewhile(lambda other: isinstance(other, PatternField) and other.is_numeric, following)
            )
            is_fixed_width = all(
                isinstance(other, PatternField) and other.is_fixed_width for other in adjacent
            )
            digit_count = len("".join(map(str, adjacent)))
            if adjacent and not (
                str(item) == "yyyy" and is_fixed_width and digit_count == step.reserved_digit_count
            ):
                return False
    return True


def _list_first_characters(section: Section) -> set[str]:
    """Return the characters, in lower case, with which a match of `section` may start."""
    characters: set[str] = set()
    for item in section:
        if isinstance(item, tuple):
            characters |= _list_first_characters(item)
        elif isinstance(item, str):
            return characters | {item[0].lower()}
        else:
            return characters | {*"+-", *(string.digits if item.is_numeric else string.ascii_lowercase)}
    return characters


def _build_format(steps: list[_Step]) -> StrptimeFormat:
    parts = [
        (item.replace("%", "%%"), re.escape(item)) if isinstance(item, str) else _FIELD_FORMATS[str(item)]
        for step in steps
        if not isinstance(item := step.item, tuple)
    ]
    return StrptimeFormat("".join(part[0] for part in parts), "".join(f"(?:{part[1]})" for part in parts))
