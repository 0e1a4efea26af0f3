"""The second phase of a capture: writes the new and changed facts, and moves the frontier in one transaction."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from uuid import uuid4

from stratagem.catalog.captures import Capture, RowCounts
from stratagem.engine.expressions import union_by_name
from stratagem.engine.table import Table
from stratagem.facts import compaction
from stratagem.facts.batch_writer import write_sorted
from stratagem.facts.batches import KNOWN_AT
from stratagem.facts.changes import CapturedUsers, FactChanges, compute_event_changes, compute_state_changes
from stratagem.facts.freshness import count_daily_rows, find_steady_start
from stratagem.facts.gaps import HISTORY_LENGTH, list_incomplete_ranges
from stratagem.facts.loss import FactLoss, UnconfirmedLossError
from stratagem.facts.scan import SourceScan
from stratagem.facts.table import Facts
from stratagem.spec.time import get_today
from stratagem.storage.batches import Batch


def write_capture(
    scan: SourceScan, day: date, members: Table | None = None, *, confirm_loss: bool = False
) -> Capture:
    """Capture the rows that are due before `day`. The caller must hold the source's lock.

    Args:
        scan: The completed scan of the source.
        day: The new frontier.
        members: Under `capture: cohorts`, the cohorts' latest users, in a `user` column.
        confirm_loss: Whether a state table may lose most of its facts.

    Returns:
        The new capture, or the previous one if there is nothing to record.

    Raises:
        UnconfirmedLossError: A state table lost most of its facts, and `confirm_loss` is false.
    """
    source, previous = scan.source, scan.previous_capture
    now = datetime.now(UTC)
    latest = scan.catalog.captures.find_capture(source.name)
    users = CapturedUsers.from_members(scan, members) if members is not None else None
    changes = (
        compute_state_changes(scan, now) if source.spec.is_state else compute_event_changes(scan, day, users)
    )
    if previous and not confirm_loss and 2 * changes.unreplaced_count > previous.tally.facts:
        raise UnconfirmedLossError(source.name, FactLoss(changes.unreplaced_count, previous.tally.facts), day)
    if previous and not changes.tables and day <= previous.frontier and not users and not scan.is_edited:
        return previous
    number = latest.number + 1 if latest else 1
    new_batches = _write_changes(scan, changes, number)
    captured_days = {due_day for due_day in scan.days if due_day < day}
    if previous:
        captured_days |= {bound for bound in (previous.earliest, previous.newest) if bound}
    today = get_today(source.timezone)
    frontier = max(day, previous.frontier) if previous else day
    daily_rows = count_daily_rows(scan.partitions.values(), previous)
    arrived_rows = {due_day: count for due_day, count in daily_rows.items() if due_day <= today}
    accepted_gaps = previous.accepted_gaps if previous else list_incomplete_ranges(arrived_rows)
    capture = Capture(
        source=source.name,
        number=number,
        version=previous.version if previous else uuid4().hex,
        frontier=frontier,
        began=previous.began if previous else now,
        meaning=source.spec.get_fact_semantics(source.timezone),
        columns=scan.columns,
        time_formats=scan.time_formats,
        earliest=min(captured_days, default=None),
        newest=max(captured_days, default=None),
        steady_from=(previous and previous.steady_from) or find_steady_start(scan.partitions.values(), day),
        cleared_until=scan.cleared_until,
        reading=source.spec.fingerprint_read_options(),
        origins=source.describe_origins(),
        daily_rows={
            due_day: count
            for due_day, count in daily_rows.items()
            if frontier - HISTORY_LENGTH <= due_day < frontier
        },
        accepted_gaps=tuple(gap for gap in accepted_gaps if gap.last >= frontier),
        cohorts=source.project.spec.fingerprint_cohorts() if users else None,
        tally=_compute_row_counts(scan, day, changes, sum(batch.row_count for batch in new_batches)),
        members=users.all_users.write(scan.store, f"facts/{source.name}") if users else None,
    )
    batches_before = (
        Facts.from_capture(source.engine, scan.store, scan.catalog, latest).batches if latest else []
    )
    batches_after = [*(batches_before if previous else []), *new_batches]
    if small_batches := compaction.select_batches_to_merge(batches_after):
        batches_after[-len(small_batches) :] = [
            compaction.merge_batches(Facts(source.engine, scan.store, capture, batches_after), small_batches)
        ]
    _commit_capture(scan, capture, batches_before, batches_after)
    for batch in new_batches:
        if batch not in batches_after:
            scan.store.delete_directory(batch.table.path)
    return capture


def _write_changes(scan: SourceScan, changes: FactChanges, capture_number: int) -> list[Batch]:
    """Write `changes` as a batch, and return it in a list that is empty if there are no rows."""
    if not changes.tables:
        return []
    store = scan.store
    rows = union_by_name(changes.tables).drop(*([] if scan.source.spec.known_at else [KNOWN_AT]))
    batch = write_sorted(store, rows, changes.estimated_rows, f"facts/{scan.source.name}", capture_number)
    if not batch.row_count:
        return []
    return [batch.model_copy(update={"first_day": min(changes.days), "last_day": max(changes.days)})]


def _compute_row_counts(scan: SourceScan, day: date, changes: FactChanges, written_count: int) -> RowCounts:
    previous_counts = scan.previous_capture.tally if scan.previous_capture else RowCounts()
    partitions = scan.partitions.values()
    undated_users = sum(partition.undated_users for partition in partitions)
    no_user_count = sum(
        count.no_user
        for partition in partitions
        for due_day, count in partition.days.items()
        if due_day < day
    )
    # A retraction is a written row that is no fact, and it also removes one.
    return RowCounts(
        facts=previous_counts.facts + written_count - 2 * changes.vanished_count,
        no_user=no_user_count + sum(partition.undated for partition in partitions) - undated_users,
        no_time=0 if scan.source.spec.is_state else undated_users,
        late=previous_counts.late + changes.late_count,
        vanished=previous_counts.vanished + changes.vanished_count,
    )


def _commit_capture(
    scan: SourceScan, capture: Capture, batches_before: Sequence[Batch], batches_after: Sequence[Batch]
) -> None:
    """Record `capture`, its batches and the source's partitions in one transaction."""
    source, previous = capture.source, scan.previous_capture
    removed_paths = [batch.table.path for batch in batches_before if batch not in batches_after]
    new_batches = [batch for batch in batches_after if batch not in batches_before]
    with scan.catalog.begin_transaction() as transaction:
        transaction.captures.create_capture(capture)
        transaction.batches.mark_removed(removed_paths, capture.number)
        transaction.batches.create_batches(source, capture.number, new_batches)
        if previous is None:
            transaction.partitions.delete_stats(source)
        # Changes to past days wait for a capture that moves the frontier, so their partitions stay marked as changed.
        if previous is None or capture.frontier > previous.frontier or scan.source.spec.is_state:
            transaction.partitions.delete_stats(source, scan.changed_keys)
            transaction.partitions.create_stats(
                source, {key: scan.partitions[key] for key in scan.changed_keys & scan.partitions.keys()}
            )
