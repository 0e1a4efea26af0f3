"""Computes measures for examples, by repartitioning the examples to the buckets that hold their facts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from stratagem.engine.arrow import write_mapped
from stratagem.engine.expressions import infer_expression_type, parse_expression
from stratagem.engine.table import BatchMapper, Table
from stratagem.errors import InputError, IssueCollector, format_unknown_name, prefix_issue_keys
from stratagem.facts.batches import SLOT_COUNT, choose_bucket_count, compute_slot
from stratagem.facts.table import Facts
from stratagem.features.kernel import compute_bucket_aggregations
from stratagem.features.operands import OperandPlanner
from stratagem.features.plan import (
    MeasureColumn,
    expand_windows,
    group_by_dependency_level,
)
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.measure import MeasureSpec
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.rewriting import wrap_divisors_in_nullif
from stratagem.sql.types import Field, StructType
from stratagem.storage.store import Store, TableRef


@dataclass(frozen=True)
class _MeasureGroup:
    """The measures that read one source by one key."""

    facts: Facts
    operands: OperandPlanner
    fields: list[Field]


@dataclass(frozen=True)
class _KernelInput:
    """The arguments of the `Table.map_arrow` call that runs the kernel."""

    examples: Table
    mapper: BatchMapper
    schema: StructType
    task_count: int
    task_index: Column


def with_measures(
    examples: Table,
    measures: Mapping[str, MeasureSpec],
    facts: Mapping[str, Facts],
    scratch: Store,
    *,
    estimated_rows: int = 0,
    is_forward: bool = False,
) -> Table:
    """Return `examples` with a column for each measure and window.

    Args:
        examples: Rows with a normalised `user` id and a `time`.
        measures: The measures, by name.
        facts: The facts of each source, by name.
        scratch: A store for intermediate tables, which the result reads from.
        estimated_rows: The approximate number of examples, which determines the number of tasks.
        is_forward: Whether windows are label horizons, which start at the example's time.

    Raises:
        InputError: A measure is invalid for its source or for `examples`.
    """
    measure_columns = expand_windows(measures)
    table = examples
    for key, groups in _group_measures(examples, measure_columns, facts).items():
        kernel_input = _prepare_kernel_input(table, key, groups, scratch, estimated_rows, is_forward)
        table = kernel_input.examples.map_arrow(
            kernel_input.mapper, kernel_input.schema, kernel_input.task_count, kernel_input.task_index
        )
    return _add_derived_measures(table, measure_columns, examples.columns)


def write_measures(
    examples: Table,
    measures: Mapping[str, MeasureSpec],
    facts: Mapping[str, Facts],
    scratch: Store,
    store: Store,
    prefix: str,
    estimated_rows: int,
) -> TableRef:
    """Write the result of `with_measures` to a new directory under `prefix` in `store`.

    If no measure is derived or has a `key`, the kernel's tasks write the files directly.
    """
    if not measures or any(measure.expr or measure.key for measure in measures.values()):
        return with_measures(examples, measures, facts, scratch, estimated_rows=estimated_rows).write(
            store, prefix
        )
    measure_columns = expand_windows(measures)
    kernel_input = _prepare_kernel_input(
        examples,
        None,
        _group_measures(examples, measure_columns, facts)[None],
        scratch,
        estimated_rows,
        False,
    )
    output_schema = StructType(
        [*examples.schema, *(kernel_input.schema[column.name] for column in measure_columns)]
    )
    return write_mapped(
        store,
        kernel_input.examples,
        kernel_input.mapper,
        output_schema,
        prefix,
        kernel_input.task_count,
        kernel_input.task_index,
    )


def _prepare_kernel_input(
    examples: Table,
    key: EntityKey | None,
    groups: Sequence[_MeasureGroup],
    scratch: Store,
    estimated_rows: int,
    is_forward: bool,
) -> _KernelInput:
    """Return the examples with their entity ids and slots, and how to run the kernel on them.

    A `key` of None stands for the examples' `user`, which is already normalised.
    """
    for group in groups:
        if group.facts.is_state and (first_time_us := examples.compute(F.min(F.unix_micros("time")))[0]):
            group.facts.require_state_at(datetime.fromtimestamp(first_time_us / 1e6, UTC))
    jobs = [
        group.operands.build_job(scratch, group.facts.capture.meaning["timezone"], is_forward)
        for group in groups
    ]
    bucket_count = choose_bucket_count(max(4 * estimated_rows, *(group.facts.row_count for group in groups)))
    task_count = max(examples.engine.choose_task_count(bucket_count), choose_bucket_count(4 * estimated_rows))
    entity_ids = key.compute_ids(examples) if key else F.col("user")
    return _KernelInput(
        examples.with_column("__entity", entity_ids).with_column(
            "__entity_slot", compute_slot(F.col("__entity"))
        ),
        partial(compute_bucket_aggregations, jobs, bucket_count),
        StructType([*examples.schema, *(field for group in groups for field in group.fields)]),
        task_count,
        F.call("shiftrightunsigned", "__entity_slot", (SLOT_COUNT // task_count).bit_length() - 1),
    )


def check_measures(examples: Table, measures: Mapping[str, MeasureSpec], facts: Mapping[str, Facts]) -> Table:
    """Validate `measures` without reading a row, and return a table with the schema of `with_measures`.

    Raises:
        InputError: One or more measures are invalid. It lists all of them.
    """
    measure_columns = expand_windows(measures)
    fields = [
        field
        for groups in _group_measures(examples, measure_columns, facts).values()
        for group in groups
        for field in group.fields
    ]
    table = examples.with_columns({field.name: F.lit(None).cast(field.type) for field in fields})
    return _add_derived_measures(table, measure_columns, examples.columns)


def _group_measures(
    examples: Table, measure_columns: Sequence[MeasureColumn], facts: Mapping[str, Facts]
) -> dict[EntityKey | None, list[_MeasureGroup]]:
    """Validate the measures that read a source, and group them by entity key and then by source."""
    columns_by_key_and_source = defaultdict(list)
    issues, example_columns = IssueCollector(), {name.lower() for name in examples.columns}
    for column in measure_columns:
        if column.name.lower() in example_columns:
            issues.add_issue(
                f"the examples already have a column named `{column.name}`. Rename the measure.",
                column.measure_name,
            )
        if column.measure.source and column.measure.source not in facts:
            issues.add_issue(
                format_unknown_name("source", column.measure.source, facts), column.measure_name, "source"
            )
        elif column.measure.source:
            key = EntityKey(column.measure.key) if column.measure.key else None
            columns_by_key_and_source[key, column.measure.source].append(column)
    groups = defaultdict(list)
    for (key, source), columns in columns_by_key_and_source.items():
        with issues.collect_issues():
            if key:
                with prefix_issue_keys(columns[0].measure_name, "key"):
                    infer_expression_type(examples, key.expression)
            operands = OperandPlanner(facts[source], columns, key)
            fields = [Field(column.name, operands.get_result_type(column)) for column in columns]
            groups[key].append(_MeasureGroup(facts[source], operands, fields))
    issues.raise_if_any()
    return groups


def _add_derived_measures(
    table: Table, measure_columns: Sequence[MeasureColumn], example_columns: Iterable[str]
) -> Table:
    """Add the `expr` measures, and return `example_columns` followed by `measure_columns`."""
    for level in group_by_dependency_level([column for column in measure_columns if column.measure.expr]):
        expressions = {
            column.name: parse_expression(wrap_divisors_in_nullif(column.measure.expr or ""), table.columns)
            for column in level
        }
        try:
            # Checking a whole level at once is much faster. Measures are checked singly only to locate an error.
            table.infer_type(F.array(*(column.is_null() for column in expressions.values())))
        except InputError:
            issues = IssueCollector()
            for column in level:
                with issues.collect_issues(column.measure_name, "expr"):
                    infer_expression_type(table, column.measure.expr or "")
            issues.raise_if_any()
        table = table.with_columns(expressions)
    return table.select(*example_columns, *(column.name for column in measure_columns))
