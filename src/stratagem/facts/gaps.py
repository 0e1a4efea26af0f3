"""Finds the days on which a source has no rows, or almost none, although its history predicts many."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import groupby, pairwise
from statistics import median_low
from typing import Self

from stratagem.spec.time import DayRange, contains_day

HISTORY_LENGTH = timedelta(weeks=26)
"""How much history predicts a day's row count."""

_DAY = timedelta(days=1)
_SAMPLE_SIZE = 8
"""The number of earlier days whose median is a typical row count."""
_MIN_EXPECTED_ROWS = 10
"""A gap that lacks fewer rows than this can be chance, and so can a day with one row."""
_WORKING_DAYS = 5


@dataclass(frozen=True)
class Gap:
    """An unusual run of days whose rows are missing."""

    last_complete_day: date
    missing_days: DayRange
    capture_limit: date
    """The last day that a capture may take as its frontier."""


@dataclass(frozen=True)
class _WeeklyProfile:
    """The row counts that a source's history predicts for each weekday."""

    expected_rows: Mapping[int, int]
    """The typical row count of each weekday that usually has rows."""
    tolerated_day_count: int
    """How many consecutive such weekdays may be empty. Zero unless gaps are common."""

    @classmethod
    def fit(cls, row_counts: Mapping[date, int], closed: Sequence[DayRange]) -> Self | None:
        """Return the profile of the complete days in `row_counts`, or None if they follow no weekly pattern."""
        open_days = [
            day for day in DayRange(min(row_counts), max(row_counts)) if not contains_day(closed, day)
        ]
        expected_rows, empty_weekday_count = {}, 0
        for weekday in range(7):
            days = [day for day in open_days if day.weekday() == weekday]
            counts = [row_counts[day] for day in days if day in row_counts]
            # One empty day may belong to a holiday or an outage, so it takes two to make a weekly pattern.
            if len(days) - len(counts) >= max(2, len(counts)):
                empty_weekday_count += 1
            elif counts:
                expected_rows[weekday] = median_low(counts[-_SAMPLE_SIZE:])
            elif not days and weekday < _WORKING_DAYS:
                expected_rows[weekday] = median_low(row_counts.values())
        has_rows = [day in row_counts for day in open_days if day.weekday() in expected_rows]
        gap_lengths = [len(list(run)) for is_complete, run in groupby(has_rows) if not is_complete]
        is_daily = 7 - empty_weekday_count >= _WORKING_DAYS
        if sum(has_rows) < (3 if is_daily else 12):
            return None
        # Public holidays and a few outages stay below these rates, so they do not make gaps usual.
        max_gap_rate = 0.1 if is_daily and len(gap_lengths) <= 3 else 0.05
        if len(gap_lengths) <= max(int(is_daily), max_gap_rate * sum(has_rows)):
            return cls(expected_rows, 0)
        return cls(expected_rows, 2 * max(gap_lengths)) if is_daily else None

    def find_first_excess_day(self, missing_days: Sequence[date]) -> date | None:
        """Return the day on which `missing_days` become too many to be chance."""
        # Where empty days are common, the counts of the others overstate the mean.
        missing_rows, min_rows = 0, _MIN_EXPECTED_ROWS * (1.5 if self.tolerated_day_count else 1)
        for day_count, day in enumerate(missing_days, 1):
            missing_rows += self.expected_rows[day.weekday()]
            if day_count > self.tolerated_day_count and missing_rows >= min_rows:
                return day
        return None


def find_gaps(
    row_counts: Mapping[date, int],
    frontier: date | None,
    today: date,
    closed: Sequence[DayRange],
    accepted: Sequence[DayRange],
) -> Iterator[Gap]:
    """Yield the unusual gaps that reach `frontier` or a later day, in order.

    Args:
        row_counts: The number of rows on each day that has any.
        frontier: None for a first capture, which checks only the days after the last complete one.
        today: The end of a gap that no complete day follows.
        closed: The days that are declared to be empty.
        accepted: The gaps that the first capture found in the source's history.
    """
    complete = select_complete_days(row_counts)
    for previous_day, next_day in zip(complete, [*list(complete)[1:], None], strict=False):
        end = next_day or today
        if end - previous_day <= _DAY or (next_day and (frontier is None or next_day <= frontier)):
            continue
        history = {
            day: count
            for day, count in complete.items()
            if previous_day - HISTORY_LENGTH < day <= previous_day
        }
        if not (profile := _WeeklyProfile.fit(history, closed)):
            continue
        missing_days = [
            day
            for day in DayRange(previous_day + _DAY, end - _DAY)
            if day.weekday() in profile.expected_rows and not contains_day([*closed, *accepted], day)
        ]
        excess_day = profile.find_first_excess_day(missing_days)
        if excess_day and missing_days[-1] >= (frontier or date.min):
            capture_limit = missing_days[0] if next_day else excess_day
            yield Gap(previous_day, DayRange(missing_days[0], end - _DAY), capture_limit)


def list_incomplete_ranges(row_counts: Mapping[date, int]) -> list[DayRange]:
    """Return the ranges of days that lie between two complete days."""
    return [
        DayRange(previous_day + _DAY, next_day - _DAY)
        for previous_day, next_day in pairwise(select_complete_days(row_counts))
        if next_day - previous_day > _DAY
    ]


def select_complete_days(row_counts: Mapping[date, int]) -> dict[date, int]:
    """Return `row_counts` in order of day, without the days that hold at most a twentieth of the usual rows."""
    complete: dict[date, int] = {}
    earlier_counts: list[int] = []
    counts_by_weekday: dict[int, list[int]] = defaultdict(list)
    for day, count in sorted(row_counts.items()):
        weekday_counts = counts_by_weekday[day.weekday()]
        samples = [counts[-_SAMPLE_SIZE:] for counts in (earlier_counts, weekday_counts) if counts]
        typical_count = min(map(median_low, samples)) if len(earlier_counts) >= 3 else 0
        if typical_count < _MIN_EXPECTED_ROWS or count > max(1, typical_count / 20):
            complete[day] = count
        earlier_counts.append(count)
        weekday_counts.append(count)
    return complete
