"""Distinguishes old rows that a retention policy deleted from rows that were withdrawn."""

from collections.abc import Mapping
from datetime import date
from itertools import accumulate

from stratagem.catalog.partitions import PartitionStats
from stratagem.facts.events import sum_rows_by_day


def find_cleared_until(
    before: Mapping[str, PartitionStats], after: Mapping[str, PartitionStats], cleared_until: date | None
) -> date | None:
    """Return the last day whose files were deleted for their age, or None if there is none.

    These are the oldest days, if their files are gone and only late rows in newer files remain of them.

    Args:
        before: The partitions at the previous capture, by key.
        after: The current partitions, by key.
        cleared_until: The previous capture's value, which is returned if no later day qualifies.
    """
    deleted_rows = sum_rows_by_day(partition for key, partition in before.items() if key not in after)
    if not deleted_rows:
        return cleared_until
    remaining_rows = sum_rows_by_day(after.values())
    lost_rows = deleted_rows & (sum_rows_by_day(before.values()) - remaining_rows)
    days = sorted(day for day in lost_rows | remaining_rows if day > (cleared_until or date.min))
    net_losses = dict(
        zip(days, accumulate(lost_rows[day] - remaining_rows[day] for day in days), strict=True)
    )
    if (
        last_day := max(
            (day for day in days if net_losses[day] > 0), key=net_losses.__getitem__, default=None
        )
    ) is None:
        return cleared_until
    # If equally old files remain, the others were not deleted for their age.
    equally_old_rows = sum_rows_by_day(
        partition for partition in after.values() if partition.days and _get_median_day(partition) <= last_day
    )
    return (
        last_day
        if sum(lost_rows[day] - 20 * equally_old_rows[day] for day in days if day <= last_day) > 0
        else cleared_until
    )


def find_purged_until(
    before: PartitionStats, after: PartitionStats, cleared_until: date | None
) -> date | None:
    """Return `cleared_until` for a table, whose oldest days may be purged except for a few rows."""
    remaining_rows = sum_rows_by_day([after])
    purged_until, follows_purge = cleared_until or date.min, False
    for day, count in sorted(sum_rows_by_day([before]).items()):
        is_purged = 20 * remaining_rows[day] <= count
        # A purge by age ends in the middle of a day.
        if is_purged or (follows_purge and remaining_rows[day] < count):
            purged_until = max(purged_until, day)
        if not is_purged and day > (cleared_until or date.min):
            break
        follows_purge = is_purged
    return purged_until if purged_until > date.min else None


def _get_median_day(partition: PartitionStats) -> date:
    row_counts = sum_rows_by_day([partition])
    cumulative_counts = zip(
        days := sorted(row_counts), accumulate(row_counts[day] for day in days), strict=True
    )
    return next(day for day, count in cumulative_counts if 2 * count >= row_counts.total())
