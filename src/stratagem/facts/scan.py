"""The first phase of a capture: reads the partitions of a source that changed, and finds the days that they affect."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from itertools import groupby

from stratagem.catalog.captures import Capture, SourceColumn
from stratagem.catalog.catalog import Catalog
from stratagem.catalog.partitions import PartitionStats
from stratagem.engine.expressions import hash_columns, union_by_name
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.facts.batches import KNOWN_AT, TIME, USER
from stratagem.facts.columns import get_text_column_types, merge_columns
from stratagem.facts.events import count_rows, sum_rows_by_day, to_events
from stratagem.facts.forgotten import ForgottenUsers
from stratagem.facts.freshness import Freshness, compute_freshness
from stratagem.facts.retention import find_cleared_until, find_purged_until
from stratagem.facts.source_edits import SourceEditDetector
from stratagem.facts.table import get_due_time, to_struct_field
from stratagem.sources.formats.base import SourceRows
from stratagem.sources.source import EMPTY_SOURCE_MESSAGE, WHOLE_SOURCE_KEY, Source
from stratagem.spec.time import DayRange, contains_day
from stratagem.sql import functions as F
from stratagem.sql.types import (
    STRING,
    TIMESTAMP,
    DecimalType,
    Field,
    StructType,
)
from stratagem.storage.store import Store


@dataclass
class SourceScan:
    """The state of one source during a capture. Call `scan_changes` before reading its other members.

    A partition is one file, or the whole source if it is a table or a query.
    """

    source: Source
    catalog: Catalog
    store: Store
    scratch: Store
    previous_capture: Capture | None
    """None for a first capture or a rebuild."""
    columns: tuple[SourceColumn, ...] = ()
    time_formats: dict[str, str] = field(default_factory=dict)
    partitions: dict[str, PartitionStats] = field(default_factory=dict)
    recorded_partitions: dict[str, PartitionStats] = field(default_factory=dict)
    """The partitions as of `previous_capture`."""
    changed_keys: set[str] = field(default_factory=set)
    """The keys of the partitions that are new, modified or deleted."""
    changed_days: set[date] = field(default_factory=set)
    """The days on which those partitions had or have rows."""
    is_append_only: bool = False
    """Whether all the changed partitions are new."""
    cleared_until: date | None = None
    """The last day whose rows the source has deleted for their age."""
    _loaded_tables: list[Table] = field(default_factory=list)
    """The partitions that have been read, as `to_events` returns them."""

    @property
    def edit_detector(self) -> SourceEditDetector:
        return SourceEditDetector(self.source.project, self.source.project_directory, self.catalog)

    @cached_property
    def freshness(self) -> Freshness | None:
        """How far the source's rows have arrived. None if it has no dated row."""
        spec = self.source.spec
        previous = self.previous_capture
        if previous and not previous.daily_rows:
            # Formats 1 and 2 have the row counts only in the recorded partitions.
            previous = previous.model_copy(
                update={"daily_rows": sum_rows_by_day(self.recorded_partitions.values())}
            )
        return compute_freshness(
            self.partitions.values(), spec.quiet, self.source.timezone, spec.closed, previous
        )

    @cached_property
    def is_edited(self) -> bool:
        """Whether how the source is read has been edited since `previous_capture`."""
        return self.previous_capture is not None and self.edit_detector.is_edited(self.previous_capture)

    @cached_property
    def trimmed_day(self) -> date | None:
        """The source's first day, if earlier days were deleted: retention may have cut it at any time of day."""
        first_day = min(self.days, default=None)
        captured_from = self.previous_capture.earliest if self.previous_capture else None
        return first_day if first_day and captured_from and captured_from < first_day else None

    def can_withdraw(self, day: date) -> bool:
        """Return whether the rows that `day` has lost count as withdrawn, and not as deleted for their age."""
        return day != self.trimmed_day and day > (self.cleared_until or date.min)

    @property
    def days(self) -> set[date]:
        """The days on which the source has rows due."""
        return {
            day
            for partition in self.partitions.values()
            for day, count in partition.days.items()
            if count.rows
        }

    def scan_changes(self) -> None:
        """Read and count the partitions whose fingerprints changed.

        A table has no fingerprint, so the digests of its days are compared instead.

        Raises:
            InputError: The source cannot be read, or a column or a time is invalid.
        """
        recorded = self.recorded_partitions = self._load_previous_state()
        fingerprints = self.source.fingerprint_partitions()
        self.partitions = {
            key: recorded[key]
            for key, fingerprint in fingerprints.items()
            if fingerprint and key in recorded and recorded[key].stamp == fingerprint
        }
        keys_to_read = fingerprints.keys() - self.partitions.keys()
        self.changed_keys = (fingerprints.keys() | recorded.keys()) - self.partitions.keys()
        self.is_append_only = self.changed_keys.isdisjoint(recorded)
        previous, spec = self.previous_capture, self.source.spec
        is_event_table = None in fingerprints.values() and not spec.is_state
        day_ranges = [DayRange(date.min, date.max)]
        # A new cohort member needs its whole history, and an edit may change any row.
        if previous and is_event_table and spec.capture == "all" and not self.is_edited:
            late_days = spec.late.days_spanned if spec.late else 0
            day_ranges = self._read_table_incrementally(previous.frontier - timedelta(late_days))
        elif keys_to_read:
            # Digests are computed before the rows are read, so that a change in between shows at the next capture.
            digests = (self.source.compute_digests_in_database() if is_event_table else None) or {}
            rows = self.source.read(
                self.scratch, sorted(keys_to_read), types=get_text_column_types(self.columns)
            )
            stats_by_key = self._add_and_count_rows(rows)
            self.partitions |= {
                key: stats_by_key.get(key, PartitionStats()).model_copy(
                    update={"stamp": fingerprints[key], "digests": digests}
                )
                for key in keys_to_read
            }
        for partitions in (recorded, self.partitions):
            self.changed_days |= {
                day for key in self.changed_keys & partitions.keys() for day in partitions[key].days
            }
        self.cleared_until = find_cleared_until(recorded, self.partitions, self.cleared_until)
        if is_event_table and WHOLE_SOURCE_KEY in recorded:
            self.cleared_until = find_purged_until(
                recorded[WHOLE_SOURCE_KEY], self.partitions[WHOLE_SOURCE_KEY], self.cleared_until
            )
        # Days before the source's earliest row stay as captured, even if a late row reaches back to them.
        earliest_day = min(self.days, default=date.max)
        recorded_from = min(sum_rows_by_day(recorded.values()), default=date.min)
        if previous and previous.earliest and max(previous.earliest, earliest_day) < recorded_from:
            self.cleared_until = max(self.cleared_until or date.min, recorded_from - timedelta(1))
        self.changed_days = {
            day for day in self.changed_days if day >= earliest_day and contains_day(day_ranges, day)
        }

    def read_days(self, days: Collection[date] | None) -> None:
        """Also read the unchanged partitions that have rows on `days`, or all of them if `days` is None."""
        required_keys = {
            key
            for key, partition in self.partitions.items()
            if days is None or not partition.days.keys().isdisjoint(days)
        }
        unread_keys = sorted(required_keys - self.changed_keys)
        types = get_text_column_types(self.columns)
        if unread_keys and (rows := self.source.read(self.scratch, unread_keys, types=types)):
            self._add_columns(rows)
            self._loaded_tables.append(to_events(rows.table, self.source.spec, self.time_formats))

    @property
    def column_names(self) -> list[str]:
        """The columns of the partitions that have been read."""
        loaded_names = {name.lower() for rows in self._loaded_tables for name in rows.columns}
        return [column.name for column in self.columns if column.name.lower() in loaded_names]

    def get_events(self, *, changed_only: bool = False) -> Table:
        """Return the loaded rows that have a user who is not forgotten.

        Args:
            changed_only: Whether to omit the unchanged partitions that `read_days` loaded.
        """
        internal_fields = [Field(USER, STRING), Field(TIME, TIMESTAMP), Field(KNOWN_AT, TIMESTAMP)]
        schema = StructType([*map(to_struct_field, self.columns), *internal_fields])
        tables = [
            rows.where(self.source.user_key.has_id(rows)).cast_to_schema(schema)
            for rows in self._loaded_tables[: 1 if changed_only else None]
        ]
        events = union_by_name(tables or [self.source.engine.create_empty_table(schema)])
        forgotten_users = ForgottenUsers(self.source.project.spec, self.catalog, self.store)
        return forgotten_users.exclude_rows(self.source.name, events, F.col(USER))

    def _load_previous_state(self) -> dict[str, PartitionStats]:
        if self.previous_capture is None:
            return {}
        self.columns, self.time_formats = self.previous_capture.columns, self.previous_capture.time_formats
        self.cleared_until = self.previous_capture.cleared_until
        return self.catalog.partitions.get_stats(self.source.name)

    def _read_table_incrementally(self, since: date) -> list[DayRange]:
        """Read the days from `since` on, and the earlier days whose digest has changed. Return those days."""
        recorded = self.recorded_partitions.get(WHOLE_SOURCE_KEY, PartitionStats())
        if (digests := self.source.compute_digests_in_database()) is not None:
            day_ranges = _select_day_ranges(recorded, digests, since)
            rows = self.source.read(self.scratch, day_ranges=day_ranges)
        else:
            rows = self.source.read(self.scratch)
            assert rows
            events = to_events(rows.table, self.source.spec, self.time_formats)
            due_day = F.to_date(get_due_time())
            digests = _compute_day_digests(events, hash_rows=self.source.spec.late is None)
            day_ranges = _select_day_ranges(recorded, digests, since)
            earlier_days = [day for days in day_ranges[:-1] for day in days]
            is_selected = F.isnull(TIME) | (due_day >= F.lit(since)) | due_day.is_in(earlier_days)
            rows = replace(rows, table=events.where(is_selected).drop(USER, TIME, KNOWN_AT))
        partition = self.partitions[WHOLE_SOURCE_KEY] = self._add_and_count_rows(rows).get(
            WHOLE_SOURCE_KEY, PartitionStats()
        )
        partition.days = {
            day: count for day, count in recorded.days.items() if not contains_day(day_ranges, day)
        } | {day: count for day, count in partition.days.items() if contains_day(day_ranges, day)}
        partition.digests = digests
        return day_ranges

    def _add_and_count_rows(self, rows: SourceRows | None) -> dict[str, PartitionStats]:
        if rows is None:
            if not self.columns:
                raise InputError(EMPTY_SOURCE_MESSAGE, key=("path",))
            return {}
        if not self.source.spec.path and not self.source.spec.url:
            # A query or a live table could give other rows on each scan, and capture scans it twice.
            rows = replace(rows, table=rows.table.checkpoint(self.scratch, "table"))
        self._add_columns(rows)
        counts = count_rows(rows.table, self.source.spec, self.time_formats)
        self.time_formats = counts.time_formats
        self._loaded_tables.append(counts.events)
        return counts.partitions

    def _add_columns(self, rows: SourceRows) -> None:
        previous = None if self.source.spec.is_state else self.previous_capture
        self.columns = merge_columns(self.columns, rows, previous.frontier if previous else None)


def _compute_day_digests(events: Table, *, hash_rows: bool) -> dict[date, str]:
    """Return each day's row count and, with `hash_rows`, a checksum of its values."""
    checksums = [F.sum(hash_columns(events, events.columns).cast(DecimalType(38, 0)))] if hash_rows else []
    by_day = events.where(F.isnotnull(TIME)).aggregate(
        F.count_rows(), *checksums, by=[F.to_date(get_due_time())]
    )
    return {day: " ".join(map(str, values)) for day, *values in by_day.collect()}


def _select_day_ranges(recorded: PartitionStats, digests: Mapping[date, str], since: date) -> list[DayRange]:
    """Return the ranges before `since` in which `digests` differ from `recorded`, then all later days."""
    # Where no digest was recorded, only the row count is known.
    recorded_digests = {day: str(count.rows) for day, count in recorded.days.items()} | recorded.digests
    days = sorted(day for day in {*recorded_digests, *digests} if day < since)
    runs = groupby(days, lambda day: recorded_digests.get(day) != digests.get(day))
    changed_runs = [list(run) for is_changed, run in runs if is_changed]
    return [*(DayRange(run[0], run[-1]) for run in changed_runs), DayRange(since, date.max)]
