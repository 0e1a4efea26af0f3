"""Which deletions count as retention, and not as withdrawn rows."""

from datetime import date, timedelta

from stratagem.catalog.partitions import DayCount, PartitionStats
from stratagem.facts.retention import find_cleared_until, find_purged_until

DAYS = [date(2024, 1, 1) + timedelta(index) for index in range(100)]


def build_partition(row_counts):
    return PartitionStats(
        days={
            DAYS[index]: DayCount(rows=row_count, no_user=0, first=0, last=0)
            for index, row_count in row_counts.items()
        }
    )


def compute_cleared_until_without(deleted_key, files, cleared_until=None):
    return find_cleared_until(
        files, {key: partition for key, partition in files.items() if key != deleted_key}, cleared_until
    )


def test_a_file_whose_days_another_also_covers_is_withdrawn_whole():
    files = {
        "eu": build_partition(dict.fromkeys(range(100), 100)),
        "us": build_partition(dict.fromkeys(range(100), 10)),
    }
    assert compute_cleared_until_without("eu", files) is None


def test_daily_files_expire_although_other_files_hold_late_rows_of_their_days():
    files = {day: build_partition({day - 1: 10, day: 90}) for day in range(2, 9)} | {
        "late": build_partition({0: 50})
    }
    assert compute_cleared_until_without(2, files, DAYS[1]) == DAYS[2]
    assert (
        compute_cleared_until_without(5, files, DAYS[1])
        == compute_cleared_until_without(None, files, DAYS[1])
        == DAYS[1]
    )


def test_a_table_is_purged_from_its_oldest_day_although_a_few_rows_remain():
    table = build_partition(dict.fromkeys(range(5), 100))
    purged = build_partition({0: 2, 2: 60, 3: 100, 4: 100})
    assert find_purged_until(table, purged, None) == DAYS[2]
    assert find_purged_until(purged, build_partition({0: 2, 3: 60, 4: 100}), DAYS[2]) == DAYS[3]
    assert find_purged_until(table, build_partition({0: 100, 2: 60, 3: 100, 4: 100}), None) is None
