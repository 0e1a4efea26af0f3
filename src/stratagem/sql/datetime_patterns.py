"""Reads Spark's datetime patterns, such as `dd/MM/yyyy[ HH:mm]`, which are a subset of Java's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

MONTH_NAMES = [
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
]

_VALID_COUNTS = {
    **dict.fromkeys("aF", (1,)),
    **dict.fromkeys("dHhKkms", (1, 2)),
    **dict.fromkeys("GMLEQqz", (1, 2, 3, 4)),
    **dict.fromkeys("XxZ", (1, 2, 3, 4, 5)),
    **dict.fromkeys("Ov", (1, 4)),
    "D": (1, 2, 3),
    "V": (2,),
    "y": tuple(range(1, 7)),
    "S": tuple(range(1, 10)),
    "g": tuple(range(1, 20)),
}
"""How many times each letter may repeat."""
_FORMATTING_ONLY_LETTERS = "EFQq"


class InvalidPatternError(ValueError):
    """Spark refuses a datetime pattern."""


@dataclass(frozen=True)
class PatternField:
    """A run of one letter, such as `yyyy`."""

    letter: str
    count: int

    def __str__(self) -> str:
        return self.letter * self.count

    @property
    def is_numeric(self) -> bool:
        return self.letter in "yDdHhKkmsS" or (self.letter in "ML" and self.count <= 2)

    @property
    def digit_range(self) -> tuple[int, int]:
        """The fewest and the most digits that a numeric field accepts."""
        if self.letter == "S":
            return 1, self.count
        if self.letter == "D" and self.count > 1:
            return self.count, 3
        return (2, 2) if self.count == 2 else (self.count, 19)

    @property
    def is_fixed_width(self) -> bool:
        return self.is_numeric and self.digit_range[0] == self.digit_range[1]


type Section = tuple[PatternField | str | Section, ...]
"""A sequence of fields, literal texts and optional sections."""


@lru_cache(maxsize=256)
def parse_pattern(pattern: str, purpose: Literal["parsing", "formatting"]) -> Section:
    """Return the items of `pattern`. Quotation marks are read as Spark reads them for parsing.

    Raises:
        InvalidPatternError: Spark refuses `pattern` for this `purpose`.
    """
    if pattern.count("'") % 2:
        raise InvalidPatternError("a quotation mark is not closed")
    sections: list[list[PatternField | str | Section]] = [[]]

    def close_section() -> None:
        section = tuple(sections.pop())
        sections[-1].append(section)

    for index, part in enumerate(pattern.rstrip("'").split("'")):
        if index % 2 or (index and not part):
            sections[-1].append(part or "'")
            continue
        for match in re.finditer(r"([A-Za-z])\1*|.", part, re.DOTALL):
            if letter := match[1]:
                is_forbidden = purpose == "parsing" and letter in _FORMATTING_ONLY_LETTERS
                if is_forbidden or len(match[0]) not in _VALID_COUNTS.get(letter, ()):
                    raise InvalidPatternError(f"`{match[0]}` is not a field for {purpose}")
                sections[-1].append(PatternField(letter, len(match[0])))
            elif match[0] == "[":
                sections.append([])
            elif match[0] == "]" and len(sections) > 1:
                close_section()
            elif match[0] in "]{}#":
                raise InvalidPatternError(f"`{match[0]}` must be in quotation marks")
            else:
                sections[-1].append(match[0])
    while len(sections) > 1:
        close_section()
    return tuple(sections[0])


def flatten_section(section: Section) -> Iterator[PatternField | str]:
    """Yield the fields and literal texts of `section` and of its optional sections."""
    for item in section:
        if isinstance(item, tuple):
            yield from flatten_section(item)
        else:
            yield item


def build_approximate_regex(section: Section) -> str:
    """Return a regular expression that matches every text that `section` parses, ignoring case, and some others."""
    parts = []
    for item in section:
        if isinstance(item, tuple):
            parts.append(f"(?:{build_approximate_regex(item)})?")
        elif isinstance(item, str):
            parts.append(re.escape(item))
        elif item.is_numeric:
            parts.append(r"[+-]?\d{{{},{}}}".format(*item.digit_range))
        else:
            parts.append(r"[^\W\d]{2,9}" if item.letter in "MLa" else ".{1,64}")
    return "".join(parts)


def count_reserved_digits(section: Section, index: int) -> int:
    """Return how many digits the numeric field at `index` leaves to the next fields, as `yyyy` does in `yyyyMMdd`."""
    digit_count = 0
    for item in section[index + 1 :]:
        if (
            not isinstance(item, PatternField)
            or not item.is_numeric
            or (item.letter == "S" and item.count > 1)
        ):
            break
        if not item.is_fixed_width:
            return 0
        digit_count += item.count
    return digit_count
