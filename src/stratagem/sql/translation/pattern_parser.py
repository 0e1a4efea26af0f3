"""Parses texts by a datetime pattern exactly as Java's `DateTimeFormatter` does, a batch at a time with NumPy.

Java never backtracks: a number takes all the digits that it can, and an optional section is taken if it matches.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stratagem.sql.datetime_patterns import (
    MONTH_NAMES,
    PatternField,
    Section,
    count_reserved_digits,
    flatten_section,
    parse_pattern,
)
from stratagem.sql.translation.arrow_functions import register_arrow_function
from stratagem.sql.translation.civil_dates import count_epoch_days, is_valid_date
from stratagem.sql.translation.intervals import DAY_US, SECOND_US
from stratagem.sql.translation.values import DATA_ERROR_MARKER

type Integers = NDArray[np.int64]
type Mask = NDArray[np.bool_]

_UNSET = np.iinfo(np.int64).min
_TERMINATOR = 0xFF
"""Follows each text, and is never part of UTF-8."""
_LOWER_CASE_BYTES = np.frombuffer(bytes(range(256)).lower(), np.uint8)
_HOUR_RANGES = {"H": (0, 23), "k": (1, 24), "K": (0, 11), "h": (1, 12)}
_MAX_DAY_COUNT = 2**63 // DAY_US - 1


def is_pattern_supported(section: Section) -> bool:
    """Return whether `parse_by_pattern` implements each item of `section`, and their combination."""
    items = list(flatten_section(section))
    letters = {item.letter for item in items if isinstance(item, PatternField)}
    literal_text = "".join(item for item in items if isinstance(item, str))
    return (
        letters <= set("yMLdDHkKhmsSaXxZ")
        and PatternField("Z", 4) not in items
        and len(letters & _HOUR_RANGES.keys()) <= 1
        and not ("D" in letters and letters & set("MLd"))
        and all(character.isascii() or character.lower() == character.upper() for character in literal_text)
        and literal_text.isprintable()
    )


@register_arrow_function("parse_by_pattern", "STRUCT(local_us BIGINT, offset_us BIGINT)")
def parse_by_pattern(texts: pa.ChunkedArray, patterns: pa.ChunkedArray) -> pa.Array:
    """Return each text's local time and offset in microseconds, or nulls. All of `patterns` must be equal.

    Raises:
        OverflowError: A text is valid, but its year is beyond the range of a timestamp.
    """
    scanner = _Scanner(texts)
    scanner.read_section(parse_pattern(patterns[0].as_py(), "parsing"))
    scanner.is_valid &= scanner.peek() == _TERMINATOR
    day_counts, time_us = _resolve_date(scanner), _resolve_time(scanner)
    offsets = scanner.get_field("X", 0, -18 * 3600, 18 * 3600)
    if (scanner.is_valid & (np.abs(day_counts) > _MAX_DAY_COUNT)).any():
        raise OverflowError(f"{DATA_ERROR_MARKER}A text has a year that no timestamp can hold. Correct it.")
    return pa.StructArray.from_arrays(
        [
            _build_array(day_counts * DAY_US + time_us, scanner.is_valid),
            _build_array(offsets * SECOND_US, scanner.is_valid & scanner.has_field("X")),
        ],
        ["local_us", "offset_us"],
    )


class _Scanner:
    """A position in each of many texts, and the fields that precede it. Arrays are replaced, never modified.

    Attributes:
        is_valid: Which texts match so far. The positions and fields of the others are meaningless.
    """

    def __init__(self, texts: pa.ChunkedArray) -> None:
        array = texts.combine_chunks()
        validity, offset_buffer, data = array.buffers()
        rows = slice(array.offset, array.offset + len(array))
        offset_type = np.int64 if array.type == pa.large_string() else np.int32
        offsets = np.frombuffer(offset_buffer, offset_type, rows.stop + 1)[rows.start :]
        self._bytes = np.insert(
            _LOWER_CASE_BYTES[np.frombuffer(data or b"", np.uint8)], offsets[1:], _TERMINATOR
        )
        self._positions: Integers = offsets[:-1].astype(np.int64) + np.arange(len(array))
        self._fields: dict[str, Integers] = {}
        self.is_valid: Mask = np.ones(len(array), bool)
        if array.null_count:
            self.is_valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows] == 1

    def peek(self, distance: Any = 0) -> NDArray[np.uint8]:
        return np.asarray(self._bytes.take(self._positions + distance, mode="clip"))

    def has_field(self, letter: str) -> Mask:
        return self._fields[letter] != _UNSET if letter in self._fields else np.zeros_like(self.is_valid)

    def get_field(self, letter: str, default: int, low: int, high: int) -> Integers:
        """Return the values of a field, and reject the texts in which it is not from `low` to `high`."""
        if letter not in self._fields:
            return np.full(len(self.is_valid), default)
        values = np.where(self.has_field(letter), self._fields[letter], default)
        self.is_valid = self.is_valid & (values >= low) & (values <= high)
        return values

    def read_section(self, section: Section) -> None:
        for index, item in enumerate(section):
            if not self.is_valid.any():
                return
            if isinstance(item, tuple):
                self._read_optional_section(item)
            elif isinstance(item, str):
                self._advance(self._starts_with(item), len(item.encode()))
            elif item.is_numeric:
                self._read_number(item, count_reserved_digits(section, index))
            elif item.letter == "a":
                self._set_field("a", self._read_name(["am", "pm"]))
            elif item.letter in "ML":
                names = [name[:3] if item.count == 3 else name for name in MONTH_NAMES]
                self._set_field("M", self._read_name(names) + 1)
            else:
                self._read_offset(item)

    def _read_optional_section(self, section: Section) -> None:
        branch = copy(self)
        branch.read_section(section)
        if branch.is_valid.any():
            self._positions = np.where(branch.is_valid, branch._positions, self._positions)
            self._fields = {
                letter: np.where(branch.is_valid, values, self._fields.get(letter, _UNSET))
                for letter, values in branch._fields.items()
            }

    def _read_number(self, field: PatternField, reserved_digit_count: int) -> None:
        min_width, max_width = field.digit_range
        is_negative = has_plus = np.zeros_like(self.is_valid)
        needs_plus_if_wider = field.letter == "y" and field.count >= 4
        if max_width == 19:
            is_negative, has_plus = self.peek() == ord("-"), (self.peek() == ord("+")) & needs_plus_if_wider
            self._positions = self._positions + (is_negative | has_plus)
        if field.letter == "S":
            reserved_digit_count = 0
        digits, digit_counts, is_digit = [], np.zeros(len(self.is_valid), np.int64), self.is_valid
        for distance in range(max_width + reserved_digit_count):
            digit = self.peek(distance) - ord("0")
            if not (is_digit := is_digit & (digit < 10)).any():
                break
            digits.append(digit)
            digit_counts += is_digit
        widths = np.maximum(digit_counts - reserved_digit_count, min_width)
        values = np.zeros_like(widths)
        for distance, digit in enumerate(digits):
            # The cap prevents overflow, and is beyond the range of every field.
            values = np.where(distance < widths, np.minimum(values * 10 + digit, 10**10), values)
        is_match = (digit_counts >= min_width) & ~(is_negative & (values == 0))
        if needs_plus_if_wider:
            is_match &= is_negative | (has_plus == (widths > min_width))
        if field.letter == "S":
            values *= 10 ** (9 - widths)
        elif field == PatternField("y", 2):
            values += 2000
        self._advance(is_match, widths)
        self._set_field(field.letter.replace("L", "M"), np.where(is_negative, -values, values))

    def _read_name(self, names: Sequence[str]) -> Integers:
        """Return the index in `names` of the one that comes next."""
        indexes = np.full(len(self.is_valid), -1)
        for index, name in enumerate(names):
            indexes[self._starts_with(name)] = index
        self._advance(indexes >= 0, np.array([len(name) for name in names])[indexes])
        return indexes

    def _read_offset(self, field: PatternField) -> None:
        has_colons = field.count == 5 or (field.count == 3 and field.letter != "Z")
        if field.letter == "X" or field == PatternField("Z", 5):
            zero_text = "Z"
        else:
            zero_text = "+00" if field == PatternField("x", 1) else "+00:00" if has_colons else "+0000"

        def peek_part(distance: int, follows_colon: bool) -> tuple[Mask, Integers]:
            tens, ones = (self.peek(distance + follows_colon + index) - ord("0") for index in (0, 1))
            is_present = (tens < 6) & (ones < 10) & ((self.peek(distance) == ord(":")) | (not follows_colon))
            return is_present, np.where(is_present, tens.astype(np.int64) * 10 + ones, 0)

        has_hours, hours = peek_part(1, False)
        has_minutes, minutes = peek_part(3, has_colons)
        has_seconds, seconds = peek_part(5 + has_colons, has_colons)
        has_seconds &= field.count >= 4
        is_negative, is_zero = self.peek() == ord("-"), self._starts_with(zero_text)
        is_match = (is_negative | (self.peek() == ord("+"))) & has_hours
        is_match &= has_minutes | (field.count == 1 and field.letter != "Z")
        widths = 3 + (2 + has_colons) * (has_minutes.astype(np.int64) + has_seconds)
        values = (hours * 3600 + minutes * 60 + seconds * has_seconds) * np.where(is_negative, -1, 1)
        self._advance(is_zero | is_match, np.where(is_zero, len(zero_text), widths))
        self._set_field("X", np.where(is_zero, 0, values))

    def _starts_with(self, text: str) -> Mask:
        is_match = self.is_valid
        for distance, byte in enumerate(text.encode().lower()):
            is_match = is_match & (self.peek(distance) == byte)
        return is_match

    def _advance(self, is_match: Mask, widths: Any) -> None:
        self.is_valid, self._positions = self.is_valid & is_match, self._positions + widths

    def _set_field(self, letter: str, values: Integers) -> None:
        if letter in self._fields:
            self.is_valid = self.is_valid & (~self.has_field(letter) | (self._fields[letter] == values))
        self._fields = self._fields | {letter: values}


def _resolve_date(scanner: _Scanner) -> Integers:
    """Return the days since 1970-01-01, and reject the texts that have no valid date."""
    year = scanner.get_field("y", 1970, -999_999_999, 999_999_999)
    month, day = scanner.get_field("M", 1, 1, 12), scanner.get_field("d", 1, 1, 31)
    day_counts: Integers = count_epoch_days(year, month, day) + scanner.get_field("D", 1, 1, 366) - 1
    scanner.is_valid &= is_valid_date(year, month, day) & (day_counts < count_epoch_days(year + 1, 1, 1))
    return day_counts


def _resolve_time(scanner: _Scanner) -> Integers:
    """Return the microseconds since midnight, and reject the texts that have no valid time."""
    letter = next((letter for letter in _HOUR_RANGES if scanner.has_field(letter).any()), "K")
    low, high = _HOUR_RANGES[letter]
    hour = scanner.get_field(letter, high if low else 0, low, high) % (high - low + 1)
    half_day = scanner.get_field("a", 0, 0, 1)
    if letter in "Kh":
        hour += 12 * half_day
    else:
        has_hour, has_minute, has_second, has_fraction = map(scanner.has_field, (letter, "m", "s", "S"))
        # Java compares AM or PM with the hour only if no field is missing between the hour and a smaller one.
        is_complete = has_hour & (has_minute | ~has_second) & (has_second | ~has_fraction)
        scanner.is_valid &= ~(is_complete & scanner.has_field("a") & (hour // 12 != half_day))
        hour = np.where(has_hour, hour, 12 * half_day)
    seconds = hour * 3600 + scanner.get_field("m", 0, 0, 59) * 60 + scanner.get_field("s", 0, 0, 59)
    return seconds * SECOND_US + scanner.get_field("S", 0, 0, 999_999_999) // 1000


def _build_array(values: Integers, is_valid: Mask) -> pa.Array:
    """`pa.array` would import pandas."""
    buffers = [pa.py_buffer(np.packbits(is_valid, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.int64(), len(values), buffers)
