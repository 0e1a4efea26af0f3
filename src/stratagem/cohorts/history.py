"""Computes measures, attributes and cohort snapshots from a fixed set of captures and definitions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratagem.catalog.captures import SourceCopy
from stratagem.catalog.catalog import Catalog
from stratagem.catalog.snapshots import Snapshot, compute_snapshot_key
from stratagem.cohorts.population import require_one_id_kind
from stratagem.engine.base import Engine
from stratagem.engine.expressions import (
    count_rows_by,
    parse_condition,
    union_by_name,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.facts.batches import RETRACTED_AT, TIME, USER
from stratagem.facts.table import Facts, get_visible_time
from stratagem.features.compute import with_measures, write_measures
from stratagem.spec.document import Document
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.project import ProjectSpec
from stratagem.spec.rules import StratifySpec
from stratagem.spec.time import get_day_start
from stratagem.sql import functions as F
from stratagem.storage.store import Store, TableRef

if TYPE_CHECKING:
    from stratagem.sampling import Report


@dataclass(frozen=True)
class History:
    """A project's facts as of fixed captures, under one version of its definitions.

    Attributes:
        project: The current definitions, or those that a run pinned.
        project_directory: The base of the sources' relative paths.
        facts: The facts of each captured source, by name.
        copies: The copies of the sources that are used as plain tables, by name.
        scratch: Holds temporary tables. A returned Table may depend on them, and so expires with it.
    """

    engine: Engine
    store: Store
    catalog: Catalog
    project: Document[ProjectSpec]
    project_directory: Path
    facts: Mapping[str, Facts]
    copies: Mapping[str, SourceCopy]
    scratch: Store

    @property
    def zone(self) -> str:
        return self.project.spec.timezone

    @property
    def frontier(self) -> date:
        """The last day whose snapshot is final."""
        return min(facts.capture.frontier for facts in self._population_facts.values())

    @property
    def earliest_day(self) -> date:
        """The first day with a captured row, or the frontier if there is none."""
        return min(
            (facts.capture.earliest for facts in self._population_facts.values() if facts.capture.earliest),
            default=self.frontier,
        )

    def add_measures(
        self,
        examples: Table,
        measures: Mapping[str, MeasureSpec],
        *,
        estimated_rows: int = 0,
        is_forward: bool = False,
    ) -> Table:
        """Return `examples` with a column for each of `measures`.

        Args:
            examples: Rows with `user` and `time` columns.
            measures: The definitions, by output column name.
            estimated_rows: The approximate number of examples, which determines the partitioning.
            is_forward: Whether windows start at the example's time, as for a label, instead of ending there.
        """
        return with_measures(
            examples, measures, self.facts, self.scratch, estimated_rows=estimated_rows, is_forward=is_forward
        )

    def write_measures(
        self, examples: Table, measures: Mapping[str, MeasureSpec], prefix: str, estimated_rows: int
    ) -> TableRef:
        """Write `examples` and their `measures` to a new table under `prefix` in the store."""
        return write_measures(
            examples, measures, self.facts, self.scratch, self.store, prefix, estimated_rows
        )

    def with_attributes(self, examples: Table, estimated_rows: int = 0) -> Table:
        """Return `examples` with a column for each of the project's attributes."""
        with self.project.locate_issues("attributes"):
            return self.add_measures(examples, self.project.spec.attributes, estimated_rows=estimated_rows)

    def get_members(self, cohort: str | None, days: Sequence[date]) -> tuple[Table, int]:
        """Return a cohort's members on `days`, and their row count.

        Each row has `user`, `time`, the attributes and `sample_weight`. If `cohort` is None, the members are all
        users seen before each day. Missing snapshots are created.
        """
        snapshots = self.ensure_snapshots(cohort, days)
        return self.read_snapshots(snapshots), sum(snapshot.members for snapshot in snapshots.values())

    def read_snapshots(self, snapshots: Mapping[date, Snapshot]) -> Table:
        """Return the rows of `snapshots`, of which there is at least one."""
        days_by_table = defaultdict(list)
        for day, snapshot in snapshots.items():
            days_by_table[snapshot.table].append(day)
        return union_by_name(
            self.engine.read_table(self.store, ref).where(F.col("time").is_in(self._list_day_starts(days)))
            for ref, days in days_by_table.items()
        )

    def compute_snapshot_key(self, cohort: str | None) -> str:
        """Return the catalog key of the snapshots of `cohort`, or of the population if it is None."""
        captures = {name: facts.capture for name, facts in self._population_facts.items()}
        hidden_outcomes = {
            name: facts.outcome
            for name, facts in self._population_facts.items()
            if facts.outcome and self._is_attribute_source(name)
        }
        reference = self.copies.get(self.project.spec.cohorts[cohort].reference or "") if cohort else None
        return compute_snapshot_key(self.project.spec, cohort, captures, reference, hidden_outcomes)

    def ensure_snapshots(self, cohort: str | None, days: Sequence[date]) -> dict[date, Snapshot]:
        """Return the snapshot of each of `days`, and create the missing ones in one pass.

        Args:
            cohort: The cohort's name, or None for the whole population.
            days: At least one day.

        Raises:
            InputError: A day is past the frontier, or the cohort's definition is invalid for the data.
        """
        if max(days) > self.frontier:
            raise InputError(
                f"{max(days)} is past the frontier: the facts are captured up to {self.frontier}. "
                "Choose an earlier day, or run `stratagem snapshot`."
            )
        key = self.compute_snapshot_key(cohort)
        snapshots = self.catalog.snapshots.find_snapshots(key, set(days))
        if missing_days := sorted(set(days) - snapshots.keys()):
            ref, reports = (
                self._write_cohort_snapshots(cohort, missing_days)
                if cohort
                else (self._write_population_snapshots(missing_days), {})
            )
            member_counts = {day: report["rows_out"] for day, report in reports.items()}
            member_counts = member_counts or count_rows_by(
                self.engine.read_table(self.store, ref), F.to_date("time")
            )
            new_snapshots = {
                day: Snapshot(table=ref, members=member_counts.get(day, 0), report=reports.get(day))
                for day in missing_days
            }
            self.catalog.snapshots.create_snapshots(key, cohort, new_snapshots)
            snapshots |= new_snapshots
        return snapshots

    def get_stratify_options(self, spec: StratifySpec) -> dict[str, Any]:
        """Return the keyword arguments of `stratify` that `spec` sets."""
        reference = self.read_source_copy(spec.reference) if spec.reference else None
        return {"size": spec.size, "margin": spec.margin, "seed": spec.seed, "reference": reference}

    def read_source_copy(self, source: str) -> Table:
        """Return the rows of the stored copy of `source`."""
        return self.engine.read_table(self.store, self.copies[source].table)

    @property
    def _population_facts(self) -> dict[str, Facts]:
        """The facts that do not depend on the cohorts."""
        return {
            name: facts for name, facts in self.facts.items() if facts.capture.meaning["capture"] == "all"
        }

    def _is_attribute_source(self, source: str) -> bool:
        return any(measure.source == source for measure in self.project.spec.attributes.values())

    def _write_population_snapshots(self, days: Sequence[date]) -> TableRef:
        first_times = union_by_name(
            facts.table.where(F.isnull(RETRACTED_AT)).select(USER, get_visible_time().alias(TIME))
            for facts in self._population_facts.values()
        )
        first_times = first_times.aggregate(F.min(TIME).alias(TIME), by=[USER])
        examples = (
            first_times.select(USER, TIME, F.explode(self._list_day_starts(days)).alias("time"))
            .where(F.col("time") > F.col(TIME))
            .select(F.col(USER).alias("user"), "time", F.lit(1.0).alias("sample_weight"))
        )
        # A user typically has tens of facts or more, so this estimate is enough to choose the bucket count.
        estimated_rows = len(days) * max(facts.row_count for facts in self._population_facts.values()) // 100
        with self.project.locate_issues("attributes"):
            return self.write_measures(examples, self.project.spec.attributes, "snapshots", estimated_rows)

    def _write_cohort_snapshots(self, name: str, days: Sequence[date]) -> tuple[TableRef, dict[date, Any]]:
        """Write the cohort's members on `days`. Return the table and each day's sampling report."""
        spec, reports = self.project.spec.cohorts[name], {}
        members, _ = self.get_members(None, days)
        with self.project.locate_issues("cohorts", name):
            if spec.where:
                with prefix_issue_keys("where"):
                    members = members.where(parse_condition(members, spec.where))
            require_one_id_kind(members, self.facts)
            if spec.is_sampled:
                from stratagem.sampling import build_rules, stratify_per

                # Every weight is 1, and sampling weighted rows would take another scan.
                dated_members = members.with_column("_day", F.to_date("time")).drop("sample_weight")
                options = self.get_stratify_options(spec)
                samples = stratify_per(
                    dated_members,
                    "_day",
                    build_rules(spec),
                    key="user",
                    salt=get_cohort_salt(name),
                    **options,
                )
                members = samples.rows.select(*members.columns)
                reports = {day: to_stored_report(report) for day, report in samples.reports.items()}
            return members.write(self.store, "snapshots"), reports

    def _list_day_starts(self, days: Iterable[date]) -> list[datetime]:
        return [get_day_start(day, self.zone) for day in days]


def get_cohort_salt(name: str) -> str:
    """Return the salt of the ranks in the cohort `name`, which makes different cohorts independent samples."""
    return f"cohort {name}"


def to_stored_report(report: Report) -> dict[str, Any]:
    """Return `report` as JSON values, without the values of `each`, which may identify a user.

    `forget` does not erase the reports in the catalog.
    """
    return replace(report, rules=tuple(replace(rule, values=()) for rule in report.rules)).to_dict()
