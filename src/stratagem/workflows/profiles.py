"""Computes a cohort's attribute mix and turnover on each day, and stores them in the catalog with its snapshot."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from stratagem.catalog.snapshots import CohortProfile, Snapshot
from stratagem.cohorts.history import History
from stratagem.engine.expressions import union_by_name
from stratagem.engine.table import Table
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.spec.time import get_day_start
from stratagem.sql import functions as F
from stratagem.sql.types import (
    BOOLEAN,
    STRING,
)

MAX_PROFILE_VALUES = 12

_RETAINED_KEY = ""
"""Counted as if it were an attribute, so that one job gives both figures. No attribute has this name."""


type _ValueCounts = dict[tuple[str, date, str], dict[str, int]]
"""The member count of each value, by cohort, day and attribute."""


@dataclass(frozen=True)
class _ProfileRequest:
    """The profiles that one cohort lacks, and the snapshots that they are computed from."""

    cohort: str
    snapshot_key: str
    previous_days: dict[date, date | None]
    """For each day to profile, the day of the preceding snapshot."""
    snapshots: dict[date, Snapshot]
    members: Table

    def build_profiled_snapshots(self, counts: _ValueCounts) -> dict[date, Snapshot]:
        profiled_snapshots = {}
        for day, previous_day in self.previous_days.items():
            retained_count = counts[self.cohort, day, _RETAINED_KEY].get("true", 0)
            profile = CohortProfile(
                mix={name: counts[self.cohort, day, name] for name in _list_attributes(self.members)},
                since=previous_day,
                joined=self.snapshots[day].members - retained_count if previous_day else 0,
                left=self.snapshots[previous_day].members - retained_count if previous_day else 0,
            )
            profiled_snapshots[day] = self.snapshots[day].model_copy(update={"profile": profile})
        return profiled_snapshots


def add_profiles(history: History, cohorts: Iterable[str]) -> None:
    """Store a profile for each snapshot of `cohorts` that has none, or whose preceding snapshot has changed.

    Cohorts that need the same days and have the same columns share one query.
    """
    batches = defaultdict(list)
    for cohort in cohorts:
        if request := _find_profile_request(history, cohort):
            batches[tuple(sorted(request.snapshots)), request.members.schema].append(request)
    for (days, _), requests in batches.items():
        counts = _count_attribute_values(
            {request.cohort: request.members for request in requests}, days, history.zone
        )
        with history.catalog.begin_transaction() as transaction:
            for request in requests:
                transaction.snapshots.update_snapshots(
                    request.snapshot_key, request.build_profiled_snapshots(counts)
                )


def _find_profile_request(history: History, cohort: str) -> _ProfileRequest | None:
    snapshot_key = history.compute_snapshot_key(cohort)
    base_days = history.catalog.snapshots.get_profile_base_days(snapshot_key)
    previous_days = {
        day: previous_day
        for day, previous_day in zip(base_days, [None, *base_days], strict=False)
        if base_days[day] != previous_day
    }
    if not previous_days:
        return None
    snapshots = history.ensure_snapshots(
        cohort, sorted({*previous_days, *filter(None, previous_days.values())})
    )
    return _ProfileRequest(cohort, snapshot_key, previous_days, snapshots, history.read_snapshots(snapshots))


def _list_attributes(members: Table) -> list[str]:
    return [
        field.name for field in members.schema if field.type in (STRING, BOOLEAN) and field.name != "user"
    ]


def _count_attribute_values(
    members_by_cohort: Mapping[str, Table], days: Sequence[date], timezone: str
) -> _ValueCounts:
    """Return the member count of the most frequent values, in descending order, for the members on `days`."""
    cohorts = list(members_by_cohort)
    attributes = _list_attributes(members_by_cohort[cohorts[0]])
    # Cohorts, days and attributes are numbered, since integers sort and group faster than text.
    members = union_by_name(
        members_by_cohort[name].with_column("_cohort", F.lit(index)) for index, name in enumerate(cohorts)
    )
    day_starts = [get_day_start(day, timezone) for day in days]
    members = members.with_column("_day", F.call("array_position", day_starts, "time") - 1)
    is_retained = F.call("lag", "_day").over(["_cohort", "user"], ["_day"]) == F.col("_day") - 1
    pairs = (
        F.struct(attribute=F.lit(index), value=F.coalesce(value.cast(STRING), F.lit("null")))
        for index, value in enumerate([is_retained, *map(F.col, attributes)])
    )
    value_counts = (
        members.select("_cohort", "_day", F.array(*pairs).alias("pairs"))
        .select("_cohort", "_day", F.explode("pairs").alias("pair"))
        .count_by("_cohort", "_day", *map(F.col("pair").get_field, ("attribute", "value")))
    )
    rank = F.row_number().over(["_cohort", "_day", "attribute"], [F.col("count").desc(), "value"])
    frequent_values = value_counts.where((F.col("count") >= MIN_USERS_PER_VALUE) | (F.col("attribute") == 0))
    rows = frequent_values.with_column("rank", rank).where(F.col("rank") <= MAX_PROFILE_VALUES).collect()
    names = [_RETAINED_KEY, *attributes]
    counts: _ValueCounts = defaultdict(dict)
    for cohort_index, day_index, name_index, value, count, _ in sorted(rows, key=lambda row: row.rank):
        counts[cohorts[cohort_index], days[day_index], names[name_index]][value] = count
    return counts
