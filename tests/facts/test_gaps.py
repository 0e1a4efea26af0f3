"""When a source is behind, given its row count on each day."""

import random
from datetime import UTC, date, datetime, time, timedelta

import pytest
from pydantic import ValidationError

from stratagem.catalog.captures import Capture
from stratagem.catalog.partitions import DayCount, PartitionStats
from stratagem.facts.freshness import compute_freshness
from stratagem.spec.source import SourceSpec

MONDAY = date(2024, 1, 1)


def get_day(index):
    return MONDAY + timedelta(index)


def get_limit(row_counts, frontier=None, daily_rows=None, **settings):
    """Return the index of the last day on which the source is not behind."""
    spec = SourceSpec(path="data", user="user", time="time", **settings)
    days = {}
    for index, row_count in row_counts.items():
        noon_us = int(datetime.combine(get_day(index), time(12), UTC).timestamp()) * 10**6
        days[get_day(index)] = DayCount(rows=row_count, no_user=0, first=noon_us, last=noon_us)
    previous = frontier and Capture.model_construct(
        frontier=get_day(frontier),
        newest=get_day(frontier - 1),
        daily_rows={get_day(index): row_count for index, row_count in (daily_rows or {}).items()},
    )
    return (
        compute_freshness([PartitionStats(days=days)], spec.quiet, "UTC", spec.closed, previous).fresh_until
        - MONDAY
    ).days


def fill_days(*ranges, row_count=100):
    return {index: row_count for indexes in ranges for index in indexes}


@pytest.mark.parametrize("history_length", [5, 10, 30, 400])
@pytest.mark.parametrize("gap_length", [3, 5, 60])
def test_rows_after_a_gap_do_not_end_it(history_length, gap_length):
    row_counts = fill_days(range(history_length), [history_length + gap_length])
    # Five days of history do not show whether the source has rows on weekends.
    assert get_limit(row_counts, frontier=history_length) == max(history_length, 7)


def test_one_missing_day_is_a_gap():
    assert get_limit(fill_days(range(30), [31]), frontier=30) == 30


@pytest.mark.parametrize("frontier", [None, 30])
@pytest.mark.parametrize("outlier_index", [30, 35, 100])
def test_an_outlier_row_does_not_complete_the_newest_day(frontier, outlier_index):
    assert get_limit(fill_days(range(30)) | {outlier_index: 1}, frontier) == 30


def test_a_first_capture_accepts_a_gap_but_not_a_later_one():
    history = fill_days(range(10), range(22, 40))
    assert get_limit(history) >= 40
    assert get_limit(history | {45: 100}, frontier=40) == 40
    assert get_limit(history, frontier=40) == 40


@pytest.mark.parametrize(
    ("history_length", "empty_days"),
    [
        (10, [4, 5, 6]),
        (14, [4, 5, 6]),
        (14, range(4, 9)),
        (15, range(5, 10)),
        (20, [4, 5, 6]),
        (60, [9, 20, 30, 31, 32]),
    ],
)
def test_gaps_in_a_short_history_do_not_permit_a_later_one(history_length, empty_days):
    history = fill_days(set(range(history_length)) - set(empty_days))
    assert get_limit(history) >= history_length
    assert get_limit(history | {history_length + 5: 100}, frontier=history_length) < history_length + 5


def test_an_outlier_row_does_not_complete_a_day_of_a_small_source():
    assert get_limit(fill_days(range(30), row_count=10) | {30: 1}, frontier=30) == 30


def test_empty_or_light_weekends_need_no_setting():
    weekdays = {index: 100 for index in range(60) if index % 7 < 5}
    for row_counts in (weekdays, fill_days(range(60), row_count=2) | weekdays):
        for frontier in range(1, 60):
            arrived = {index: count for index, count in row_counts.items() if index <= frontier + 2}
            assert get_limit(arrived, frontier) > max(arrived)


def test_a_missing_week_of_a_weekly_source_is_a_gap():
    assert get_limit(fill_days(range(0, 91, 7), [98]), frontier=85) == 91


@pytest.mark.parametrize("seed", range(5))
def test_irregular_sources_have_no_gaps(seed):
    generator = random.Random(seed)
    races = {7 * week: 20 for week in range(150) if week % 52 < 34 and generator.random() < 0.6}
    tickets = {index: count for index in range(300) if (count := generator.binomialvariate(100, 0.02))}
    for row_counts in (races, tickets):
        assert get_limit(row_counts, frontier=40) > max(row_counts)


def test_deleted_files_still_predict_the_next_days():
    assert get_limit({35: 100}, frontier=30, daily_rows=fill_days(range(30))) == 30


def test_a_source_that_has_lost_every_row_is_behind():
    assert get_limit({}, frontier=30) == 30


@pytest.mark.parametrize(
    ("settings", "expected_limit"),
    [
        ({"closed": "2024-01-31..2024-02-04"}, 36),
        ({"closed": ["2024-01-31", {"from": "2024-02-01", "to": "2024-02-04"}]}, 36),
        ({"closed": ["2024-01-31..2024-02-02"]}, 33),
        ({"quiet": "6d"}, 41),
        ({"quiet": "2d"}, 31),
    ],
)
def test_closed_and_quiet_permit_only_the_days_that_they_cover(settings, expected_limit):
    assert get_limit(fill_days(range(30), [35]), frontier=30, **settings) == expected_limit


@pytest.mark.parametrize("row_count", [1, 100])
def test_a_source_is_not_behind_during_closed_days(row_count):
    assert get_limit(fill_days(range(30), row_count=row_count), 30, closed="2024-01-31..2024-02-04") == 35


@pytest.mark.parametrize(
    "value", ["Christmas", "2024-02-30", "2024-02-04..2024-01-31", {"from": "2024-01-31"}]
)
def test_closed_rejects_invalid_ranges(value):
    with pytest.raises(ValidationError, match="range"):
        SourceSpec(path="data", closed=[value])
