"""Computes what a capture adds to the facts: new rows, late rows, and retractions of rows that vanished."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from stratagem.engine.files import FILE_COLUMN
from stratagem.engine.table import Table
from stratagem.engine.timestamps import get_previous_instant
from stratagem.facts.batches import ARRIVED_AT, ID, KNOWN_AT, RETRACTED_AT, SLOT, TIME, USER, VISIBLE_UNTIL
from stratagem.facts.row_diff import diff_rows, find_changed_days
from stratagem.facts.scan import SourceScan
from stratagem.facts.table import Facts, get_due_time
from stratagem.spec.time import get_day_start
from stratagem.sql import functions as F
from stratagem.sql.column import Column

_STATIC_ROW_TIME = datetime(1700, 1, 1, tzinfo=UTC)
"""The time of a static table's first rows."""
_MAX_BROADCAST_ROWS = 1_000_000


@dataclass(frozen=True)
class FactChanges:
    """The rows that a capture writes, and their counts."""

    tables: Sequence[Table] = ()
    days: Collection[date] = (date.min, date.max)
    """The days on which the rows may be due."""
    estimated_rows: int = 0
    late_count: int = 0
    vanished_count: int = 0
    unreplaced_count: int = 0
    """For a state table, the number of vanished rows that no new row of the same user replaces."""


@dataclass(frozen=True)
class CapturedUsers:
    """Under `capture: cohorts`, the users whose facts are already captured, and those who have joined since."""

    existing: Table
    joined: Table

    @classmethod
    def from_members(cls, scan: SourceScan, members: Table) -> CapturedUsers:
        """Split the cohorts' latest `members` by whether the previous capture included them."""
        members = members.select(F.col("user").alias(USER)).distinct()
        previous_members = scan.previous_capture and scan.previous_capture.members
        existing = (
            scan.source.engine.read_table(scan.store, previous_members)
            if previous_members
            else members.limit(0)
        )
        return cls(existing, members.join(existing, [USER], "anti"))

    @property
    def all_users(self) -> Table:
        return self.existing.union(self.joined)


def compute_event_changes(scan: SourceScan, day: date, users: CapturedUsers | None) -> FactChanges:
    """Return the changes to an event source's facts that are due before `day`.

    Args:
        scan: The completed scan of the source.
        day: The new frontier.
        users: The users to capture under `capture: cohorts`, or None for all users.
    """
    frontier = scan.previous_capture.frontier if scan.previous_capture else date.min
    has_new_members = users is not None and not users.joined.is_empty()
    # The whole history of a new cohort member is new.
    new_days = {
        due_day for due_day in scan.days if due_day < day and (has_new_members or due_day >= frontier)
    }
    past_days = {due_day for due_day in scan.changed_days if due_day < frontier < day}
    if not (new_days or past_days):
        return FactChanges()
    scan.read_days(new_days | past_days)
    events = scan.get_events().where(F.isnotnull(TIME) & (get_due_time() < _get_day_start_literal(scan, day)))
    has_value_by_column = {
        column.name: get_due_time() >= _get_day_start_literal(scan, column.since)
        for column in scan.columns
        if column.since
    }
    events = events.with_columns(
        {name: F.when(has_value, F.col(name)) for name, has_value in has_value_by_column.items()}
    )
    tables = []
    if users:
        tables.append(events.join(users.joined, [USER], "semi"))
        events = events.join(users.existing, [USER], "semi")
    if new_days:
        tables.append(
            events.where(get_due_time() >= _get_day_start_literal(scan, frontier))
            if scan.previous_capture
            else events
        )
    past_changes = (
        _compute_past_changes(
            scan, events, past_days, get_previous_instant(_get_day_start_literal(scan, day))
        )
        if past_days
        else FactChanges(days=())
    )
    estimated_rows = past_changes.estimated_rows + _count_user_rows(scan, scan.partitions, new_days)
    return FactChanges(
        [*tables, *past_changes.tables],
        {*new_days, *past_changes.days},
        estimated_rows,
        past_changes.late_count,
        past_changes.vanished_count,
    )


def compute_state_changes(scan: SourceScan, now: datetime) -> FactChanges:
    """Return the difference between a state table's stored facts and its current rows, dated `now`."""
    if not scan.changed_keys:
        return FactChanges()
    scan.read_days(None)
    if scan.previous_capture is None:
        rows = scan.get_events().with_column(
            TIME, F.lit(_STATIC_ROW_TIME if scan.source.spec.static else now)
        )
        return FactChanges(
            [rows], estimated_rows=sum(partition.undated_users for partition in scan.partitions.values())
        )
    stored = _load_stored_facts(scan).read_visible()
    appeared, appeared_count, retractions, vanished_count = _compute_row_diff(
        scan, stored, scan.get_events(), _get_compared_columns(scan), F.lit(now)
    )
    tables = [appeared.with_column(TIME, F.lit(now)), retractions] if appeared_count or vanished_count else []
    # Only a loss of most rows matters, so the join is skipped for a smaller one.
    is_mostly_changed = 2 * vanished_count > scan.previous_capture.tally.facts
    unreplaced_count = retractions.join(appeared, [USER], "anti").count() if is_mostly_changed else 0
    return FactChanges(
        tables,
        estimated_rows=appeared_count + vanished_count,
        vanished_count=vanished_count,
        unreplaced_count=unreplaced_count,
    )


def _compute_past_changes(
    scan: SourceScan, events: Table, days: Collection[date], instant: Column
) -> FactChanges:
    """Return the rows that appeared or vanished at `instant` on `days`, which are before the frontier.

    A row-level comparison is expensive, so its input is narrowed first.
    """

    def filter_days(rows: Table) -> Table:
        return rows.where(F.to_date(get_due_time()).is_in(sorted(days)))

    compared_columns = [TIME, KNOWN_AT, *_get_compared_columns(scan)]
    stored, current = (
        filter_days(_load_stored_facts(scan).select_days(min(days), max(days)).read_visible()),
        filter_days(events),
    )
    if (trimmed_day := scan.trimmed_day) and trimmed_day in days:
        first_us = min(
            partition.days[trimmed_day].first
            for partition in scan.partitions.values()
            if trimmed_day in partition.days
        )
        stored = stored.where(F.unix_micros(get_due_time()) >= first_us)
    if scan.cleared_until and min(days) <= scan.cleared_until:
        is_cleared = F.to_date(get_due_time()) <= F.lit(scan.cleared_until)
        remaining = stored.where(is_cleared).join(current.select(USER, TIME), [USER, TIME], "semi")
        stored = stored.where(~is_cleared).union(remaining)
    if scan.is_append_only and _count_user_rows(scan, scan.changed_keys, days) <= _MAX_BROADCAST_ROWS:
        # Only the users and times in a new file can differ. Such a row may still be a stored one.
        keys = filter_days(scan.get_events(changed_only=True)).select(USER, TIME)
        stored, current = (
            rows.join(keys, [USER, TIME], "semi", is_other_small=True) for rows in (stored, current)
        )
    elif days := find_changed_days(stored, current, compared_columns):
        stored, current = filter_days(stored), filter_days(current)
    else:
        return FactChanges(days=())
    appeared, late_count, retractions, vanished_count = _compute_row_diff(
        scan, stored, current, compared_columns, instant
    )
    tables = [appeared.with_column(ARRIVED_AT, instant)] * bool(late_count) + [retractions] * bool(
        vanished_count
    )
    return FactChanges(
        tables, days if tables else (), late_count + vanished_count, late_count, vanished_count
    )


def _count_user_rows(scan: SourceScan, partition_keys: Collection[str], days: Collection[date]) -> int:
    """Return the number of rows with a user that these partitions have on `days`."""
    counts = (
        count for key in partition_keys for day, count in scan.partitions[key].days.items() if day in days
    )
    return sum(count.rows - count.no_user for count in counts)


def _load_stored_facts(scan: SourceScan) -> Facts:
    """Return the facts of the previous capture, with the scan's current column types."""
    assert scan.previous_capture
    return Facts.from_capture(
        scan.source.engine,
        scan.store,
        scan.catalog,
        scan.previous_capture.model_copy(update={"columns": scan.columns}),
    )


def _get_compared_columns(scan: SourceScan) -> list[str]:
    """Return the columns whose change is a correction.

    The file name and the raw id and time columns are excluded: moving or reformatting a row does not change it.
    """
    spec = scan.source.spec
    ignored = {FILE_COLUMN, *(sql.strip("`").lower() for sql in (spec.user, spec.time, spec.known_at) if sql)}
    return [name for name in scan.column_names if name.lower() not in ignored]


def _compute_row_diff(
    scan: SourceScan, stored: Table, current: Table, compared_columns: Sequence[str], instant: Column
) -> tuple[Table, int, Table, int]:
    """Return the rows that appeared, their count, the retractions of those that vanished, and their count."""
    rows = diff_rows(stored.drop(SLOT, ARRIVED_AT, VISIBLE_UNTIL), current, compared_columns)
    rows = rows.checkpoint(scan.scratch, "changes")
    appeared_count, vanished_count = rows.compute(F.count_if(F.isnull(ID)), F.count(ID))
    retractions = rows.where(F.isnotnull(ID)).select(USER, TIME, KNOWN_AT, ID, instant.alias(RETRACTED_AT))
    return rows.where(F.isnull(ID)), appeared_count, retractions, vanished_count


def _get_day_start_literal(scan: SourceScan, day: date) -> Column:
    return F.lit(get_day_start(day, scan.source.timezone))
