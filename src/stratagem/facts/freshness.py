"""Finds the last day up to which a source can be captured before missing rows would look like inactive users."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from stratagem.catalog.captures import Capture
from stratagem.catalog.partitions import PartitionStats
from stratagem.facts.events import sum_rows_by_day
from stratagem.facts.gaps import Gap, find_gaps
from stratagem.spec.time import DayRange, Duration, contains_day, get_today

_DAY, _YEAR = timedelta(days=1), timedelta(days=360)


@dataclass(frozen=True)
class Freshness:
    """How far a source's rows have arrived."""

    newest_time: datetime
    """The time of the newest row, in the project's time zone."""
    fresh_until: date
    """The last day on which the source is not behind."""
    gaps: Sequence[Gap] = ()
    """The unusual gaps that limit `fresh_until`, or would limit it once the earlier ones are filled."""


def compute_freshness(
    partitions: Collection[PartitionStats],
    quiet: Duration | None,
    timezone: str,
    closed: Sequence[DayRange] = (),
    previous: Capture | None = None,
) -> Freshness | None:
    """Return a source's freshness, or None if it has no dated row. Rows dated after today are ignored.

    Args:
        partitions: The source's row counts.
        quiet: The longest normal interval with no rows, or None to infer it.
        timezone: The project's time zone.
        closed: The days that are declared to be empty.
        previous: The source's latest capture, if any.
    """
    zone_info, today = ZoneInfo(timezone), get_today(timezone)
    bounds_us_by_day: dict[date, tuple[int, int]] = {}
    for partition in partitions:
        for day, count in partition.days.items():
            first, last = bounds_us_by_day.get(day, (count.first, count.last))
            bounds_us_by_day[day] = min(first, count.first), max(last, count.last)
    active_days, row_counts = (
        sorted(day for day in bounds_us_by_day if day <= today),
        count_daily_rows(partitions, previous),
    )
    if not quiet:
        # A mistyped year would make any interval look normal. A row less than a year later is not an outlier.
        active_days = _drop_outlier_days(
            _drop_outlier_days(active_days, row_counts)[::-1], row_counts, _YEAR
        )[::-1]
    day_bounds = [
        [datetime.fromtimestamp(time_us / 1e6, zone_info) for time_us in bounds_us_by_day[day]]
        for day in active_days
    ]
    if not day_bounds and previous and previous.newest:
        # The source has lost every row, as when an export holds only its header.
        day_bounds = [[datetime.combine(previous.newest, time(), zone_info)] * 2]
    if not day_bounds:
        return None
    newest_time = day_bounds[-1][1]
    allowed_silence = timedelta(seconds=quiet.seconds) if quiet else _infer_max_silence(day_bounds, closed)
    silence_limit = max((newest_time + allowed_silence).date(), newest_time.date() + _DAY)
    if not quiet:
        # A source that has never skipped a day is behind once it does, even if its gaps can exceed 24 hours.
        dates = [first.date() for first, _ in day_bounds]
        intervals = (end - start - _measure_closure(closed, start, end) for start, end in pairwise(dates))
        silence_limit = min(silence_limit, newest_time.date() + max([_DAY, *intervals]))
    silence_limit = _skip_closed_days(newest_time.date(), silence_limit, closed, today)

    gaps = []
    for gap in find_gaps(
        {day: row_counts[day] for day in {*active_days, *(previous.daily_rows if previous else ())}},
        previous.frontier if previous else None,
        today,
        closed,
        previous.accepted_gaps if previous else (),
    ):
        start = gap.last_complete_day
        quiet_limit = _skip_closed_days(
            start, start + _DAY * (quiet.days_spanned if quiet else 1), closed, today
        )
        if quiet_limit <= gap.missing_days.last:
            gaps.append(replace(gap, capture_limit=max(gap.capture_limit, quiet_limit)))
    return Freshness(newest_time, min([silence_limit, *(gap.capture_limit for gap in gaps)]), gaps)


def count_daily_rows(partitions: Iterable[PartitionStats], previous: Capture | None) -> Counter[date]:
    """Return the row count of each day, including the recent days whose files were deleted after `previous`."""
    return sum_rows_by_day(partitions) | Counter(previous.daily_rows if previous else {})


def _infer_max_silence(day_bounds: Sequence[Sequence[datetime]], closed: Sequence[DayRange]) -> timedelta:
    """Return the longest time between rows, given the first and last row of each day."""
    silences = (
        end - start - _measure_closure(closed, start.date(), end.date())
        for (_, start), (end, _) in pairwise(day_bounds)
    )
    return max([_DAY, *silences])


def _measure_closure(closed: Sequence[DayRange], start: date, end: date) -> timedelta:
    """Return the length of the closed days after `start` and before `end`."""
    return _DAY * sum(contains_day(closed, day) for day in DayRange(start + _DAY, end - _DAY) if closed)


def _skip_closed_days(start: date, limit: date, closed: Sequence[DayRange], today: date) -> date:
    """Return `limit`, postponed by a day for each closed day after `start` that it reaches."""
    for day in DayRange(start + _DAY, today) if closed else ():
        if day > limit:
            break
        if contains_day(closed, day):
            limit += _DAY
    return limit


def find_steady_start(partitions: Iterable[PartitionStats], before: date) -> date | None:
    """Return the first day earlier than `before` that has rows, ignoring outliers far before the rest."""
    row_counts = sum_rows_by_day(partitions)
    return next(iter(_drop_outlier_days(sorted(day for day in row_counts if day < before), row_counts)), None)


def _drop_outlier_days(
    days: list[date], row_counts: Counter[date], min_distance: timedelta = _DAY
) -> list[date]:
    """Return `days` without its leading outliers.

    Outliers hold at most 5% of the rows. Their distance from the other days exceeds both the span of those days
    and `min_distance`.
    """
    start, row_budget = 0, sum(row_counts[day] for day in days) / 20
    for index, (day, next_day) in enumerate(pairwise(days), 1):
        if (row_budget := row_budget - row_counts[day]) < 0:
            break
        if abs(next_day - day) > max(abs(days[-1] - next_day), min_distance):
            start = index
    return days[start:]
