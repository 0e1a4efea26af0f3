"""Durations, day ranges, and days that may be relative to the frontier."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import PlainSerializer, PlainValidator

from stratagem.errors import InputError
from stratagem.spec.base import with_yaml_types

MAX_DAYS = 10_000
"""Maximum number of days in one snapshot request, or in one experiment's examples."""

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_MAX_DURATION_DAYS = 200 * 366


@dataclass(frozen=True)
class Duration:
    """A length of time. Days and weeks follow the project's calendar; shorter units are elapsed time."""

    amount: int
    unit: str

    @classmethod
    def parse(cls, value: Any) -> Duration:
        """Parse a duration such as `30d`. Raise `ValueError` if it is malformed or out of range."""
        match = re.fullmatch(r"(\d+) ?([smhdw])", str(value).strip())
        if not match:
            raise ValueError(
                f"`{value}` is not a length of time. "
                "Write a whole number and s, m (minutes), h, d or w, as in 30d."
            )
        duration = cls(int(match[1]), match[2])
        if not 0 < duration.seconds <= _MAX_DURATION_DAYS * 86_400:
            raise ValueError(f"`{value}` is out of range. Use a length between 1s and {_MAX_DURATION_DAYS}d.")
        return duration

    @property
    def seconds(self) -> int:
        """The length in seconds, assuming no clock change."""
        return self.amount * _SECONDS_PER_UNIT[self.unit]

    @property
    def days(self) -> int:
        """The number of calendar days, or 0 for a unit of elapsed time."""
        return self.seconds // 86_400 if self.unit in "dw" else 0

    @property
    def days_spanned(self) -> int:
        """The length in days, rounded up."""
        return -(-self.seconds // 86_400)

    def __str__(self) -> str:
        return f"{self.amount}{self.unit}"


@dataclass(frozen=True)
class DaysAgo:
    """A day that is given as a number of days before the frontier."""

    days: int

    def __str__(self) -> str:
        return f"-{self.days}d"


@dataclass(frozen=True)
class DayRange:
    """The days from `first` to `last`, both included."""

    first: date
    last: date

    @classmethod
    def parse(cls, value: Any) -> DayRange:
        """Parse a day, `first..last` or a `{from, to}` mapping. Raise `ValueError` if it is invalid."""
        is_mapping = isinstance(value, dict) and value.keys() == {"from", "to"}
        bounds = [value["from"], value["to"]] if is_mapping else str(value).split("..", 1)
        try:
            days = [date.fromisoformat(str(bound).strip()) for bound in bounds]
        except ValueError:
            raise ValueError(
                f"`{value}` is not a day or a range of days. Write it as 2024-12-25 or 2024-12-24..2025-01-02."
            ) from None
        if days[0] > days[-1]:
            raise ValueError(f"the range ends on {days[-1]}, before it starts on {days[0]}. Swap the days.")
        return cls(days[0], days[-1])

    def __iter__(self) -> Iterator[date]:
        return map(date.fromordinal, range(self.first.toordinal(), self.last.toordinal() + 1))

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}..{self.last}"


def contains_day(ranges: Iterable[DayRange], day: date) -> bool:
    return any(day_range.first <= day <= day_range.last for day_range in ranges)


def parse_day(value: Any) -> date | DaysAgo:
    """Parse an ISO date or an offset such as `-90d`. Raise `ValueError` if it is neither."""
    if isinstance(value, date | DaysAgo) and not isinstance(value, datetime):
        return value
    text = str(value).strip()
    if text.startswith("-"):
        return DaysAgo(parse_day_duration(text[1:]).days)
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"`{value}` is not a day. Write it as 2024-03-31, or as -90d to count back from the frontier."
        ) from None


def parse_day_duration(value: Any) -> Duration:
    """Parse a duration in days or weeks. Raise `ValueError` for any other value."""
    duration = Duration.parse(value)
    if not duration.days:
        raise ValueError(f"`{value}` is not in days. Write it as 7d or 2w.")
    return duration


def parse_date_argument(value: date | str) -> date:
    """Parse a date argument of a command or API call. Raise `InputError` if it is invalid."""
    try:
        return date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    except ValueError:
        raise InputError(f"`{value}` is not a day. Write it as 2024-03-31.") from None


def parse_age_argument(value: str) -> Duration:
    """Parse a duration argument, which may be zero. Raise `InputError` if it is invalid."""
    try:
        return Duration(0, "s") if re.fullmatch("0[smhdw]?", value) else Duration.parse(value)
    except ValueError as error:
        raise InputError(str(error)) from None


def parse_timestamp_argument(value: datetime | date | str, zone: str) -> datetime:
    """Parse a timestamp argument, in `zone` if it has no offset. Raise `InputError` if it is invalid."""
    try:
        instant = datetime.fromisoformat(str(value))
    except ValueError:
        raise InputError(f"`{value}` is not a time. Write it as 2024-03-31 or 2024-03-31 14:30.") from None
    return instant if instant.tzinfo else instant.replace(tzinfo=ZoneInfo(zone))


def list_days_between(start: date, end: date) -> list[date]:
    """Return the days from `start` to `end`, inclusive. Raise `InputError` if there are none or too many."""
    if start > end:
        raise InputError(f"The snapshots would run from {start} back to {end}. Start on an earlier day.")
    if (end - start).days >= MAX_DAYS:
        raise InputError(f"From {start} to {end} is over {MAX_DAYS:,} days. Start on a later day.")
    return [start + timedelta(offset) for offset in range((end - start).days + 1)]


def get_day_start(day: date, zone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(zone))


def get_today(zone: str) -> date:
    return datetime.now(ZoneInfo(zone)).date()


def resolve_day(day: date | DaysAgo, frontier: date) -> date:
    return frontier - timedelta(day.days) if isinstance(day, DaysAgo) else day


DurationField = Annotated[
    Duration,
    PlainValidator(Duration.parse),
    PlainSerializer(str),
    with_yaml_types("length of time", "string"),
]
DayDurationField = Annotated[
    Duration, PlainValidator(parse_day_duration), PlainSerializer(str), with_yaml_types("days", "string")
]
DayRangeField = Annotated[
    DayRange,
    PlainValidator(DayRange.parse),
    PlainSerializer(str),
    with_yaml_types("day or range of days", "string", "object"),
]
DayField = Annotated[
    date | DaysAgo,
    PlainValidator(parse_day),
    PlainSerializer(str),
    with_yaml_types("day", "string", "integer"),
]
