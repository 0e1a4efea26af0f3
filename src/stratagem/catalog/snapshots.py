"""The catalog's records of each day's snapshots, under a key that changes when their inputs do."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from stratagem.catalog.captures import Capture
from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import snapshots
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.project import ProjectSpec
from stratagem.storage.references import StoredRecord
from stratagem.storage.store import TableRef


class CohortProfile(BaseModel, frozen=True):
    """The composition of a cohort on one day, and its change since the previous snapshot."""

    mix: dict[str, dict[str, int]]
    """For each string or boolean attribute, the member count of each of its most frequent values."""
    since: date | None
    """The day of the previous snapshot, if there is one."""
    joined: int
    left: int


class Snapshot(BaseModel, StoredRecord, frozen=True):
    """The members of a cohort on one day, or the attributes of all users."""

    table: TableRef
    """May hold other days too."""
    members: int
    report: dict[str, Any] | None = None
    """The sampling report, for a cohort with rules."""
    profile: CohortProfile | None = None
    """The daily snapshot adds it to a cohort's snapshots, including those that were computed on demand."""


def compute_snapshot_key(
    project: ProjectSpec, cohort: str | None, captures: Mapping[str, Capture], *extra_inputs: object
) -> str:
    """Return the key of the snapshots of `cohort`, or of all users' attributes if it is None.

    The key depends on the versions of `captures`, so a later capture of the same version does not change it.
    """
    versions = {
        name: capture.version for name, capture in captures.items() if capture.meaning["capture"] == "all"
    }
    return compute_fingerprint(
        versions, project.attributes, cohort, project.cohorts.get(cohort or ""), *filter(None, extra_inputs)
    )


@dataclass(frozen=True)
class SnapshotEntry:
    """A snapshot, with the columns that identify it."""

    key: str
    day: date
    cohort: str | None
    """None for the attributes of all users."""
    created_at: float
    """In seconds since the epoch."""
    snapshot: Snapshot


@dataclass(frozen=True)
class SnapshotSummary:
    """The small fields of a snapshot."""

    key: str
    day: date
    member_count: int
    profile: CohortProfile | None


class SnapshotRepository(Repository):
    """Reads and writes `Snapshot` records, by day and by the `key` from `compute_snapshot_key`."""

    def find_snapshots(self, key: str, days: Collection[date]) -> dict[date, Snapshot]:
        """Return the snapshots of those `days` that have one under `key`. `days` must not be empty."""
        query = sa.select(snapshots).where(
            snapshots.c.fingerprint == key, snapshots.c.day.between(min(days), max(days))
        )
        rows = self._executor.fetch_rows(query)
        return {row.day: Snapshot.model_validate(row.snapshot) for row in rows if row.day in days}

    def find_latest_entry(self, cohort: str | None, until: date = date.max) -> SnapshotEntry | None:
        """Return the newest snapshot of `cohort`, under any key, on its last day up to and including `until`."""
        query = sa.select(snapshots).where(snapshots.c.cohort == cohort, snapshots.c.day <= until)
        query = query.order_by(snapshots.c.day.desc(), snapshots.c.taken.desc()).limit(1)
        return next(iter(self._fetch_entries(query)), None)

    def list_entries(self) -> list[SnapshotEntry]:
        """Return the snapshots of all cohorts, days and keys."""
        return self._fetch_entries(sa.select(snapshots))

    def list_summaries(self, cohort: str, *, after: date) -> list[SnapshotSummary]:
        """Return the snapshots of `cohort` on the days after `after`, under any key, in order of creation."""
        document = snapshots.c.snapshot
        query = sa.select(snapshots.c.fingerprint, snapshots.c.day, document["members"], document["profile"])
        query = query.where(snapshots.c.cohort == cohort, snapshots.c.day > after).order_by(snapshots.c.taken)
        return [
            SnapshotSummary(
                key, day, member_count, CohortProfile.model_validate(profile) if profile else None
            )
            for key, day, member_count, profile in self._executor.fetch_rows(query)
        ]

    def get_profile_base_days(self, key: str) -> dict[date, date | None]:
        """Map each stored day, in order, to the day that its profile compares it with; to itself if it has none."""
        query = sa.select(snapshots.c.day, snapshots.c.snapshot["profile"]).where(
            snapshots.c.fingerprint == key
        )
        return {
            day: CohortProfile.model_validate(profile).since if profile else day
            for day, profile in self._executor.fetch_rows(query.order_by(snapshots.c.day))
        }

    def create_snapshots(
        self, key: str, cohort: str | None, snapshots_by_day: Mapping[date, Snapshot]
    ) -> None:
        """Publish `snapshots_by_day`. A day that has a snapshot under `key` already keeps that one."""
        rows = [
            {
                "fingerprint": key,
                "day": day,
                "cohort": cohort,
                "taken": time.time(),
                "snapshot": snapshot.model_dump(mode="json"),
            }
            for day, snapshot in snapshots_by_day.items()
        ]
        with self._executor.publish_records(snapshots_by_day.values()) as transaction:
            transaction.insert_if_absent(snapshots, rows)

    def update_snapshots(self, key: str, snapshots_by_day: Mapping[date, Snapshot]) -> None:
        """Replace the records of existing snapshots, in one transaction. Each must keep its `table`."""
        with self._executor.begin_transaction() as transaction:
            for day, snapshot in snapshots_by_day.items():
                statement = snapshots.update().filter_by(fingerprint=key, day=day)
                transaction.execute(statement.values(snapshot=snapshot.model_dump(mode="json")))

    def delete_snapshot(self, key: str, day: date) -> None:
        self._executor.execute(snapshots.delete().filter_by(fingerprint=key, day=day))

    def delete_by_directory(self, paths: Collection[str]) -> None:
        """Delete the records of the snapshots whose tables are in `paths`."""
        table_path = snapshots.c.snapshot[("table", "path")].as_string()
        self._executor.execute(snapshots.delete().where(table_path.in_(paths)))

    def _fetch_entries(self, query: sa.Executable) -> list[SnapshotEntry]:
        return [
            SnapshotEntry(
                row.fingerprint, row.day, row.cohort, row.taken, Snapshot.model_validate(row.snapshot)
            )
            for row in self._executor.fetch_rows(query)
        ]
