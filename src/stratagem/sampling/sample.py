"""The sampling entry points, which count the cells, allocate rows to them, and select those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from stratagem.arrays import IntArray
from stratagem.engine.base import Engine
from stratagem.engine.expressions import infer_expression_type, parse_expression
from stratagem.engine.frames import get_frame_type, to_frame
from stratagem.engine.standalone import run_without_project
from stratagem.engine.table import Table
from stratagem.errors import ConflictError, InputError, IssueCollector
from stratagem.progress import report_progress
from stratagem.sampling import in_memory
from stratagem.sampling.allocation import allocate_rows
from stratagem.sampling.cells import (
    Cells,
    build_cell_id_sql,
    build_cell_key_columns,
    build_hashable_sql,
    count_cells,
)
from stratagem.sampling.constraints import CellRule, ConstraintSet
from stratagem.sampling.in_memory import WEIGHT_COLUMN
from stratagem.sampling.reference import ReferenceShares, compute_reference_shares
from stratagem.sampling.report import Report, compute_effective_size
from stratagem.sampling.rules import AnyRule, Rule, as_rules, resolve_rule_expressions
from stratagem.sampling.selection import (
    build_rank_sql,
    rank_duplicate_rows,
    select_lowest_ranks,
    select_with_ranks,
)
from stratagem.spec.rules import StratifySpec
from stratagem.spec.validation import validate_spec
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy, to_numpy
from stratagem.sql.types import INTEGER


@dataclass(frozen=True)
class Sample[Rows]:
    """The result of `stratify`."""

    rows: Rows
    """The sampled rows, as a table of the input's type with its columns and `sample_weight`."""
    report: Report

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@dataclass(frozen=True)
class Samples[Rows]:
    """The result of `stratify_per`: the rows of all groups in one table, and a report for each group."""

    rows: Rows
    reports: dict[Any, Report]
    """The report for each value of the grouping column that has rows."""


def stratify[Rows](
    table: Rows,
    rules: Sequence[AnyRule] = (),
    *,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    size: int | None = None,
    margin: float | str = 0.0,
    reference: Any = None,
    salt: str = "",
) -> Sample[Rows]:
    """Return the largest sample of `table` that satisfies `rules`, weighted to represent the whole table.

    Args:
        table: A Spark, pandas or Polars DataFrame, or an Arrow table. A Spark DataFrame is sampled on its own
            session. The others need no Java, unless a rule uses SQL that only Spark can evaluate.
        rules: `Rule` objects, or mappings with the keys of a rule in YAML.
        key: The column or columns that determine a row's rank, so that a user who is kept today is likely to be
            kept tomorrow. The default is all columns.
        seed: The seed of the hash that ranks the rows.
        size: The maximum number of rows to keep.
        margin: How far each rule's target may move, as a fraction of itself, if that adds rows.
        reference: The table that `share("reference")` copies from.
        salt: Samples with different salts are independent for the same seed.

    Raises:
        ConflictError: No sample satisfies all the rules.
        InputError: A rule or an option is invalid for `table`.
    """
    options = validate_spec(StratifySpec, {"seed": seed, "size": size, "margin": margin})
    request = _SampleRequest(as_rules(rules), _to_key_list(key), options, reference, salt)
    return _unwrap_single_sample(_sample_frame(table, request), request)


def stratify_per[Rows](
    table: Rows,
    column: str,
    rules: Sequence[AnyRule] = (),
    *,
    key: str | Sequence[str] | None = None,
    seed: int = 0,
    size: int | None = None,
    margin: float | str = 0.0,
    reference: Any = None,
    salt: str = "",
) -> Samples[Rows]:
    """Sample the rows of each value of `column` separately, in the same few scans of `table`.

    The other arguments and the errors are those of `stratify`. `column` does not affect a row's rank unless `key`
    names it.
    """
    options = validate_spec(StratifySpec, {"seed": seed, "size": size, "margin": margin})
    return _sample_frame(
        table, _SampleRequest(as_rules(rules), _to_key_list(key), options, reference, salt, column)
    )


def stratify_numbered(
    table: Table, spec: StratifySpec, key: Sequence[str], reference: Table | None
) -> Sample[pa.Table]:
    """Return the `position` and `weight` of each sampled row, in order of position.

    Args:
        table: The rows, with a last column of positions, as `in_memory.add_row_numbers` adds.
        spec: The rules and options.
        key: The columns that determine a row's rank, or none for all columns.
        reference: The table that `share: reference` copies from.
    """
    request = _SampleRequest(as_rules(spec.rules), list(key), spec, reference)
    return _unwrap_single_sample(_sample_table(table, request, is_numbered=True), request)


@dataclass(frozen=True)
class _SampleRequest:
    rules: list[Rule]
    keys: list[str]
    options: StratifySpec
    reference: Any
    salt: str = ""
    group_column: str | None = None


def _unwrap_single_sample[Rows](samples: Samples[Rows], request: _SampleRequest) -> Sample[Rows]:
    if not samples.reports and request.rules:
        raise ConflictError("No sample meets the rules, since the table has no rows.", key=("rules",))
    return Sample(samples.rows, samples.reports.get(None, Report(0, 0, 0, 0.0, 0, ())))


def _sample_frame(frame: Any, request: _SampleRequest) -> Samples[Any]:
    """Sample a `Table` or a user's data frame, and return rows of the same type."""
    if isinstance(frame, Table):
        return _sample_table(frame, request, is_numbered=False)
    if get_frame_type(frame) == "spark":
        from stratagem.engine.spark.frames import wrap_caller_frame

        samples = _sample_table(wrap_caller_frame(frame), request, is_numbered=False)
        return Samples(to_frame(samples.rows, "spark"), samples.reports)

    def select_positions(engine: Engine) -> Samples[pa.Table]:
        # Otherwise each Spark query would send the rows from the driver again.
        table = in_memory.to_numbered_table(engine, frame).persist()
        return _sample_table(table, request, is_numbered=True)

    selection = run_without_project(select_positions)
    positions = to_numpy(selection.rows["position"], np.int64)
    return Samples(
        in_memory.select_weighted_rows(frame, positions, selection.rows["weight"]), selection.reports
    )


def _sample_table(table: Table, request: _SampleRequest, *, is_numbered: bool) -> Samples[Any]:
    """Sample `table`. If `is_numbered`, its last column holds positions, and only those and weights are returned."""
    column_names = table.columns[:-1] if is_numbered else table.columns
    weight_index = in_memory.find_weight_index(column_names)
    keyed_table = _add_cell_key_columns(table, request, weight_index)
    shares = compute_reference_shares(request.reference, table, request.rules)
    keyed_table = keyed_table if is_numbered else keyed_table.ensure_repeatable_reads()
    ranked_table, tie_breakers = _add_ranks(keyed_table, column_names, request)
    with report_progress("Counting cells"):
        groups = count_cells(ranked_table, request.rules, keyed_table)
    allocations, reports = _allocate_groups(groups, shares, request)
    with report_progress("Selecting rows"):
        sample = _select_rows(ranked_table, allocations, tie_breakers, has_key=bool(request.keys))
        if weight_index is not None:
            sample = sample.with_column("weight", F.expr(f"weight * double(c{weight_index})"))
            reports = _update_effective_sizes(reports, sample)
        if is_numbered:
            selection = sample.select(F.col(f"c{len(column_names)}").alias("position"), "weight").to_arrow()
            order = np.argsort(to_numpy(selection["position"], np.int64), kind="stable")
            return Samples(selection.take(from_numpy(order)), reports)
    columns = [
        F.col(f"c{index}").alias(name) for index, name in enumerate(column_names) if index != weight_index
    ]
    columns.insert(
        len(column_names) if weight_index is None else weight_index, F.col("weight").alias(WEIGHT_COLUMN)
    )
    return Samples(sample.select(*columns), reports)


def _allocate_groups(
    groups: Mapping[Any, Cells], shares: ReferenceShares, request: _SampleRequest
) -> tuple[list[tuple[IntArray, IntArray, IntArray]], dict[Any, Report]]:
    """Return each group's cell ids, row counts and kept counts; and each group's report, by its value."""
    allocations, reports = [], {}
    with report_progress("Allocating rows", len(groups)) as update_progress:
        for value, cells in sorted(groups.items(), key=lambda group: (group[0] is None, group[0])):
            constraints = build_constraints(cells, shares, request.options)
            condition = None if request.group_column is None else f"{request.group_column} is {value}"
            allocation = allocate_rows(constraints, condition)
            allocations.append((cells.ids, cells.row_counts, allocation.kept_counts))
            reports[value] = Report.from_allocation(constraints, allocation)
            update_progress(len(reports))
    return allocations, reports


def _to_key_list(key: str | Sequence[str] | None) -> list[str]:
    return [] if key is None else [str(name) for name in (key if isinstance(key, list | tuple) else [key])]


def _add_cell_key_columns(table: Table, request: _SampleRequest, weight_index: int | None) -> Table:
    """Return the cell key columns, the rank keys as `key<n>`, and the input columns as `c<n>`, so no names collide."""
    issues, keys, group_column = IssueCollector(), request.keys, request.group_column
    for setting, name in [
        *(("key", key) for key in keys),
        *([] if group_column is None else [("column", group_column)]),
    ]:
        with issues.collect_issues(setting):
            infer_expression_type(table, name)
    if weight_index is not None and not (data_type := table.schema[weight_index].type).is_numeric:
        issues.add_issue(f"The column `{WEIGHT_COLUMN}` is {data_type}. Make it a number, or rename it.")
    with issues.collect_issues():
        expressions = resolve_rule_expressions(table, request.rules)
    issues.raise_if_any()
    columns = build_cell_key_columns(
        expressions, None if group_column is None else parse_expression(group_column, table.columns)
    )
    columns |= {f"key{index}": parse_expression(key, table.columns) for index, key in enumerate(keys)}
    # The input's names may repeat, so its columns can be selected only by position.
    prefix = "_" * max(map(len, expressions.table.columns), default=0)
    keyed_table = expressions.table.with_columns({prefix + name: column for name, column in columns.items()})
    input_names = [f"c{index}" for index in range(len(expressions.table.columns))]
    return keyed_table.with_names([*input_names, *columns]).select(
        *columns, *input_names[: len(table.columns)]
    )


def build_constraints(cells: Cells, shares: ReferenceShares, options: StratifySpec) -> ConstraintSet:
    cell_rules = [
        CellRule(rule.name, rule.spec.targets, *cells.find_segment_cells(index), shares.get(index, {}))
        for index, rule in enumerate(cells.rules)
    ]
    if options.size is not None:
        cell_rules.append(
            CellRule("size", {"max_count": options.size}, np.arange(len(cells.row_counts)), is_hard=True)
        )
    return ConstraintSet.from_rules(cells.row_counts, cell_rules, options.margin)


def _add_ranks(table: Table, column_names: list[str], request: _SampleRequest) -> tuple[Table, list[str]]:
    """Return `table` with `cell` and `rank` in place of the rank keys, and SQL that orders rows of equal rank."""
    weight_index, options, salt = in_memory.find_weight_index(column_names), request.options, request.salt
    if weight_index is not None and not salt:
        # The table may itself be a sample of the lowest ranks for this seed, so these ranks need another salt.
        salt = repr([options.size, *((rule.name, rule.spec.targets) for rule in request.rules)])
    salt = f"{options.seed} {salt}"
    keys = [f"key{index}" for index in range(len(request.keys))]
    content_columns = [
        f"c{index}"
        for index, name in enumerate(column_names)
        if index != weight_index and name != request.group_column
    ]
    hashable_sql = {field.name: build_hashable_sql(field.name, field.type) for field in table.schema}
    ranked = select_with_ranks(
        table.with_column("cell", parse_expression(build_cell_id_sql(table), table.columns)),
        [*(name for name in table.columns if name not in keys), "cell"],
        salt,
        ["0", *(hashable_sql[name] for name in keys or content_columns)],
    )
    # Each column is hashed separately, so that a constant column does not affect the order.
    tie_breakers = [
        build_rank_sql(salt, hashable_sql[name]) for name in table.columns if name.startswith("c")
    ]
    return ranked, tie_breakers


def _select_rows(
    ranked: Table,
    allocations: list[tuple[IntArray, IntArray, IntArray]],
    tie_breakers: list[str],
    *,
    has_key: bool,
) -> Table:
    if not allocations:
        return ranked.with_column("weight", F.lit(1.0))
    cell_ids, row_counts, kept_counts = map(np.concatenate, zip(*allocations, strict=True))
    if not has_key and (kept_counts < row_counts).any():
        ranked = rank_duplicate_rows(ranked, tie_breakers)
    return select_lowest_ranks(ranked, cell_ids, row_counts, kept_counts, tie_breakers)


def _update_effective_sizes(reports: dict[Any, Report], sample: Table) -> dict[Any, Report]:
    """Return `reports` with effective sizes that include the input's own weights, which requires the sampled rows."""
    group_value = (
        F.col("group_value")
        if "group_value" in sample.columns
        else F.lit(None).cast(INTEGER).alias("group_value")
    )
    sums = sample.aggregate(
        F.sum("weight").alias("weights"),
        F.expr("sum(weight * weight)").alias("squares"),
        F.expr("count_if(weight IS NULL OR NOT weight BETWEEN 0 AND 1e150)").alias("unusable"),
        by=[group_value],
    )
    reports = dict(reports)
    for row in sums.to_arrow().to_pylist():
        if row["unusable"]:
            raise InputError(
                f"The column `{WEIGHT_COLUMN}` has missing, negative or infinite values. Correct or drop it."
            )
        size = compute_effective_size(row["weights"], row["squares"])
        reports[row["group_value"]] = replace(reports[row["group_value"]], effective_size=size)
    return reports
