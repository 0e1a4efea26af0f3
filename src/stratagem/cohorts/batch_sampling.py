"""Samples several cohorts of a small population in the same few queries, with the results of sampling each alone.

On a small population, the fixed cost of each cohort's own queries would far exceed the work on its rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import batched

import numpy as np

from stratagem.catalog.snapshots import Snapshot
from stratagem.cohorts.history import History, get_cohort_salt, to_stored_report
from stratagem.cohorts.population import require_one_id_kind
from stratagem.engine.arrow import write_arrow_table
from stratagem.engine.expressions import parse_condition
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sampling import WEIGHT_COLUMN, Report, Rule, build_rules
from stratagem.sampling.allocation import allocate_rows
from stratagem.sampling.cells import build_cell_id_sql, build_cell_key_columns, count_cells
from stratagem.sampling.rules import resolve_rule_expressions
from stratagem.sampling.sample import build_constraints
from stratagem.sampling.selection import build_rank_sql, select_lowest_ranks
from stratagem.spec.project import CohortSpec
from stratagem.spec.time import get_day_start
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy, to_numpy
from stratagem.sql.column import Column
from stratagem.sql.types import DataType

MAX_BATCH_VALUES = 10_000_000
"""The limit on the population's rows times its columns times the cohorts of a batch, whose samples are collected."""


@dataclass(frozen=True)
class _Cohort:
    name: str
    spec: CohortSpec
    rules: list[Rule]
    condition: Column
    cell_keys: dict[str, Column]


def sample_cohorts_in_batches(history: History, names: Sequence[str], days: Sequence[date]) -> None:
    """Create the missing snapshots on `days` of those sampled cohorts among `names` that can share their queries.

    The others are left to `History.ensure_snapshots`. So is a batch that fails, since its error names no cohort.
    """
    names_by_missing_days = defaultdict(list)
    for name in names:
        if not history.project.spec.cohorts[name].reference:
            snapshots = history.catalog.snapshots.find_snapshots(
                history.compute_snapshot_key(name), set(days)
            )
            names_by_missing_days[tuple(sorted(set(days) - snapshots.keys()))].append(name)
    for missing_days, pending_names in names_by_missing_days.items():
        if not missing_days or len(pending_names) < 2:
            continue
        population, row_count = history.get_members(None, missing_days)
        if not row_count or (batch_size := MAX_BATCH_VALUES // (row_count * len(population.columns))) < 2:
            continue
        with suppress(InputError):
            # If the whole population passes, so does each cohort.
            require_one_id_kind(population, history.facts)
            for cohorts in _group_by_key_types(history, population.drop(WEIGHT_COLUMN), pending_names):
                for batch in batched(cohorts, batch_size, strict=False):
                    _create_snapshots(history, population, batch, missing_days)


def _group_by_key_types(history: History, population: Table, names: Sequence[str]) -> list[list[_Cohort]]:
    """Return the cohorts `names` in groups whose cell keys can be stored in the same columns."""
    groups: dict[tuple[tuple[str, DataType], ...], list[_Cohort]] = defaultdict(list)
    for name in names:
        spec = history.project.spec.cohorts[name]
        rules = build_rules(spec)
        cell_keys = build_cell_key_columns(resolve_rule_expressions(population, rules))
        condition = parse_condition(population, spec.where) if spec.where else F.lit(True)
        key_types = tuple((key, population.infer_type(value)) for key, value in cell_keys.items())
        groups[key_types].append(_Cohort(name, spec, rules, condition, cell_keys))
    return list(groups.values())


def _create_snapshots(
    history: History, population: Table, cohorts: Sequence[_Cohort], days: Sequence[date]
) -> None:
    candidates = _rank_candidates(population, cohorts, [get_day_start(day, history.zone) for day in days])
    allocations = []
    reports: list[dict[date, Report]] = [{} for _ in cohorts]
    for group_number, cells in count_cells(candidates, cohorts[0].rules).items():
        cohort_index, day_index = divmod(group_number, len(days))
        cohort = cohorts[cohort_index]
        constraints = build_constraints(replace(cells, rules=cohort.rules), {}, cohort.spec)
        allocation = allocate_rows(constraints)
        allocations.append((cells.ids, cells.row_counts, allocation.kept_counts))
        reports[cohort_index][days[day_index]] = Report.from_allocation(constraints, allocation)
    if not allocations:
        return
    cell_ids, row_counts, kept_counts = map(np.concatenate, zip(*allocations, strict=True))
    sample = select_lowest_ranks(
        candidates, cell_ids, row_counts, kept_counts, [f"c{population.columns.index('user')}"]
    )
    columns = [
        F.col("weight" if name == WEIGHT_COLUMN else f"c{index}").alias(name)
        for index, name in enumerate(population.columns)
    ]
    rows = sample.select(F.col("group_value").alias("_group"), *columns).to_arrow()
    cohort_indexes = to_numpy(rows.column(0), np.int64) // len(days)
    refs = [
        write_arrow_table(
            history.store,
            rows.remove_column(0).filter(from_numpy(cohort_indexes == index)).to_reader(),
            "snapshots",
        )
        for index in range(len(cohorts))
    ]
    with history.catalog.begin_transaction() as transaction:
        for cohort, ref, reports_by_day in zip(cohorts, refs, reports, strict=True):
            snapshots = dict.fromkeys(days, Snapshot(table=ref, members=0)) | {
                day: Snapshot(table=ref, members=report.rows_out, report=to_stored_report(report))
                for day, report in reports_by_day.items()
            }
            transaction.snapshots.create_snapshots(
                history.compute_snapshot_key(cohort.name), cohort.name, snapshots
            )


def _rank_candidates(population: Table, cohorts: Sequence[_Cohort], day_starts: list[datetime]) -> Table:
    """Return each row of `population` once for each cohort whose `where` it meets.

    The result has the population's columns as `c<n>`, the cell keys, `cell` and `rank`. Its `group_value` numbers
    the pairs of a cohort and a day.
    """
    entries = [
        F.when(
            cohort.condition,
            F.struct(
                first_group=F.lit(index * len(day_starts)),
                rank=F.expr(
                    build_rank_sql(f"{cohort.spec.seed} {get_cohort_salt(cohort.name)}", "0", "`user`")
                ),
                **cohort.cell_keys,
            ),
        )
        for index, cohort in enumerate(cohorts)
    ]
    entry = F.col("_entry")
    day_index = F.call("array_position", day_starts, "time") - 1
    candidates = (
        population.with_column("_day_index", day_index)
        .select(*population.columns, "_day_index", F.explode(F.array(*entries)).alias("_entry"))
        .where(entry.is_not_null())
        .select(
            *(F.col(name).alias(f"c{index}") for index, name in enumerate(population.columns)),
            *map(entry.get_field, ("rank", *cohorts[0].cell_keys)),
            (entry.get_field("first_group") + F.col("_day_index")).alias("group_value"),
        )
    )
    return candidates.with_column("cell", F.expr(build_cell_id_sql(candidates))).persist()
