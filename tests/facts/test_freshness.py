"""How outlier days affect the day up to which a source is fresh."""

from datetime import UTC, date, datetime, time, timedelta

import pytest

from stratagem.catalog.partitions import DayCount, PartitionStats
from stratagem.facts.freshness import compute_freshness

MARCH = [date(2011, 3, 1) + timedelta(day) for day in range(31)]


def compute_fresh_until(days):
    noon_us_by_day = {day: int(datetime.combine(day, time(12), UTC).timestamp()) * 10**6 for day in days}
    partition = PartitionStats(
        days={
            day: DayCount(rows=1, no_user=0, first=noon_us, last=noon_us)
            for day, noon_us in noon_us_by_day.items()
        }
    )
    return compute_freshness([partition], None, "UTC").fresh_until


@pytest.mark.parametrize("outlier_days", [[], [date(1970, 1, 1)], [date(2021, 3, 5)]])
def test_a_mistyped_year_does_not_make_a_silence_usual(outlier_days):
    assert compute_fresh_until([*MARCH, *outlier_days]) == date(2011, 4, 1)


def test_one_row_ends_a_pause_of_months():
    assert compute_fresh_until([*MARCH, date(2011, 7, 1)]) > date(2011, 7, 1)
