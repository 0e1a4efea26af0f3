"""Detects a capture that would drop many facts, from the row counts of the source's partitions."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta

from stratagem.catalog.captures import Capture
from stratagem.catalog.partitions import PartitionStats
from stratagem.errors import InputError
from stratagem.facts.events import sum_rows_by_day
from stratagem.facts.scan import SourceScan
from stratagem.sources.source import WHOLE_SOURCE_KEY

_MIN_ROW_COUNT = 10
"""A smaller loss needs confirmation only if it is most of a file or of the source."""
_MAX_LISTED_FILES = 3


@dataclass(frozen=True)
class FactLoss:
    """The facts that a capture would drop."""

    row_count: int
    fact_count: int
    """The number of facts before the capture."""
    days: Collection[date] = ()
    files: Collection[str] = ()
    """The deleted or emptied files that held the rows."""

    def __str__(self) -> str:
        text = f"{min(self.row_count, self.fact_count):,} of {self.fact_count:,} facts"
        if self.days:
            first_day, last_day = min(self.days), max(self.days)
            text += f", dated {first_day}" + f" to {last_day}" * (last_day > first_day)
        if self.files:
            unlisted_count = len(self.files) - _MAX_LISTED_FILES
            text += f", from {', '.join(sorted(self.files)[:_MAX_LISTED_FILES])}"
            text += f" and {unlisted_count:,} more files" * (unlisted_count > 0)
        return text


class UnconfirmedLossError(InputError):
    """A capture would drop many facts. It is not retried: the source must be restored, or the loss confirmed."""

    def __init__(self, source: str, loss: FactLoss, day: date, *, rebuild: bool = False) -> None:
        command = f"stratagem snapshot --to {day}{' --rebuild' * rebuild} --confirm-loss"
        super().__init__(
            f"the {'rebuild' if rebuild else 'capture'} would drop {loss}, because `{source}` no longer has "
            f"those rows. Restore them. If they were removed on purpose, run `{command}` "
            "(in Python, pass `confirm_loss=True`), which confirms this capture only."
        )


def detect_loss(scan: SourceScan, day: date) -> FactLoss | None:
    """Return what a capture up to `day` would drop, if that needs confirmation."""
    latest = scan.previous_capture or scan.catalog.captures.find_capture(scan.source.name)
    if latest is None or not latest.tally.facts:
        return None
    recorded = (
        scan.recorded_partitions
        if scan.previous_capture
        else scan.catalog.partitions.get_stats(scan.source.name)
    )
    if scan.source.spec.is_state or latest.meaning["time"] is None:
        if scan.previous_capture is None and scan.edit_detector.is_edited(latest):
            return None
        return _detect_state_loss(scan, recorded, latest)
    if scan.previous_capture is None:
        return _detect_rebuild_loss(scan, recorded, latest)
    if day <= latest.frontier:
        return None
    lost_rows = _count_lost_rows(
        recorded.values(), scan.partitions.values(), filter(scan.can_withdraw, scan.changed_days)
    )
    return _evaluate_event_loss(scan, recorded, latest, lost_rows)


def _detect_state_loss(
    scan: SourceScan, recorded: dict[str, PartitionStats], latest: Capture
) -> FactLoss | None:
    """Return the loss of a state table if it is most of the table's rows, or most of a removed file's."""

    def count_rows(partitions: Iterable[PartitionStats]) -> int:
        return sum(
            partition.undated_users + sum(count.rows - count.no_user for count in partition.days.values())
            for partition in partitions
        )

    recorded_count = count_rows(recorded.values())
    lost_count = recorded_count - count_rows(scan.partitions.values())
    removed = _select_removed_files(scan, recorded)
    # A new export may have other file names, so a removed file counts only if no file replaces it.
    is_file_lost = (
        scan.partitions.keys() <= recorded.keys() and 2 * lost_count > count_rows(removed.values()) > 0
    )
    if 2 * lost_count > recorded_count or is_file_lost:
        return FactLoss(lost_count, latest.tally.facts, files=list(removed))
    return None


def _detect_rebuild_loss(
    scan: SourceScan, recorded: dict[str, PartitionStats], latest: Capture
) -> FactLoss | None:
    """Return the facts of an event source that a rebuild would drop, if that needs confirmation."""
    recorded_rows = sum_rows_by_day(recorded.values())
    semantics = scan.source.spec.get_fact_semantics(scan.source.timezone)
    days: Iterable[date] = recorded_rows
    # An edit is meant to give other rows, or other times. Then only the rows of deleted files count.
    if scan.edit_detector.is_origin_edited(latest):
        days = ()
    elif latest.reading != scan.source.spec.fingerprint_read_options() or any(
        latest.meaning[key] != semantics[key] for key in ("time", "known_at", "timezone")
    ):
        days = sum_rows_by_day(_select_removed_files(scan, recorded).values())
    lost_rows = _count_lost_rows(recorded.values(), scan.partitions.values(), days)
    loss = _evaluate_event_loss(scan, recorded, latest, lost_rows)
    expired = _detect_expired_facts(scan, recorded, latest)
    if loss and expired:
        return replace(loss, row_count=loss.row_count + expired.row_count, days=[*loss.days, *expired.days])
    return loss or expired


def _detect_expired_facts(
    scan: SourceScan, recorded: dict[str, PartitionStats], latest: Capture
) -> FactLoss | None:
    """Return the facts whose files were deleted. They are in no recorded partition, so a rebuild drops them."""
    recorded_rows = sum_rows_by_day(recorded.values())
    first_recorded_day = min(recorded_rows, default=latest.frontier)
    last_expired_day = max(first_recorded_day - timedelta(1), latest.cleared_until or date.min)
    if latest.earliest is None or latest.earliest > last_expired_day:
        return None
    recorded_count = sum(
        count.rows - count.no_user
        for partition in recorded.values()
        for day, count in partition.days.items()
        if day < latest.frontier
    )
    # The fact count omits forgotten users and, under `capture: cohorts`, non-members, so this is a lower bound.
    expired_count = max(latest.tally.facts - recorded_count, int(latest.earliest < first_recorded_day))
    restored_rows = sum_rows_by_day(scan.partitions.values()) - recorded_rows
    expired_count -= sum(count for day, count in restored_rows.items() if day <= last_expired_day)
    if expired_count <= 0:
        return None
    return FactLoss(expired_count, latest.tally.facts, [latest.earliest, last_expired_day])


def _count_lost_rows(
    recorded: Iterable[PartitionStats], current: Iterable[PartitionStats], days: Iterable[date]
) -> Counter[date]:
    """Return the decrease in rows on each of `days`. A moved or corrected row decreases nothing."""
    decrease = sum_rows_by_day(recorded) - sum_rows_by_day(current)
    return Counter({day: decrease[day] for day in days if day in decrease})


def _evaluate_event_loss(
    scan: SourceScan, recorded: dict[str, PartitionStats], latest: Capture, lost_rows: Counter[date]
) -> FactLoss | None:
    """Return the loss if it is most of a file, most of some days, or a tenth of the source."""
    lost_rows = Counter({day: count for day, count in lost_rows.items() if day < latest.frontier})
    recorded_rows = sum_rows_by_day(recorded.values())
    total_count = sum(count for day, count in recorded_rows.items() if day < latest.frontier)
    files = []
    for key, partition in _select_removed_files(scan, recorded).items():
        file_rows = Counter(
            {day: count.rows for day, count in partition.days.items() if day < latest.frontier}
        )
        if 2 * (file_rows & lost_rows).total() > file_rows.total():
            files.append(key)
    emptied_count = sum(count for day, count in lost_rows.items() if 2 * count > recorded_rows[day])
    if (
        files
        or emptied_count >= _MIN_ROW_COUNT
        or lost_rows.total() >= max(_MIN_ROW_COUNT, total_count / 10)
        or 2 * lost_rows.total() > total_count
    ):
        return FactLoss(lost_rows.total(), latest.tally.facts, list(lost_rows), files)
    return None


def _select_removed_files(scan: SourceScan, recorded: dict[str, PartitionStats]) -> dict[str, PartitionStats]:
    """Return the recorded files that are now absent or have no rows."""
    present = {key for key, partition in scan.partitions.items() if partition.days or partition.undated}
    return {
        key: partition
        for key, partition in recorded.items()
        if key not in present and key != WHOLE_SOURCE_KEY
    }
