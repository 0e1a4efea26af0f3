"""Prepares a source's facts for the kernel, which aggregates plain columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from stratagem.engine.expressions import infer_expression_type, parse_condition, parse_expression
from stratagem.engine.table import Projection, Table
from stratagem.engine.timestamps import add_duration, get_previous_instant
from stratagem.errors import InputError, IssueCollector, prefix_issue_keys
from stratagem.facts.batch_writer import write_sorted
from stratagem.facts.batches import (
    ARRIVED_AT,
    ID,
    KNOWN_AT,
    RETRACTED_AT,
    SLOT,
    TIME,
    USER,
    VISIBLE_UNTIL,
    write_batch,
)
from stratagem.facts.table import Facts, to_struct_field, with_user_and_time
from stratagem.features.bucket import AggregationJob, AggregationRequest
from stratagem.features.plan import MeasureColumn
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.measure import MeasureSpec
from stratagem.sql import functions as F
from stratagem.sql.arrow_types import to_arrow_type
from stratagem.sql.column import Column
from stratagem.sql.references import references_column
from stratagem.sql.types import BOOLEAN, DOUBLE, LONG, STRING, TIMESTAMP, DataType
from stratagem.storage.batches import Batch
from stratagem.storage.store import Store

_ARITHMETIC_AGGS = ("sum", "mean", "std")
_BOOLEAN_AGGS = ("any", "none")
_SELECTION_AGGS = ("min", "max", "first", "last")
_NATIVE_TYPES = {
    "boolean",
    "byte",
    "short",
    "integer",
    "long",
    "float",
    "double",
    "string",
    "timestamp",
    "date",
}


@dataclass(frozen=True)
class _OperandExpression:
    """The SQL expression `of`, cast to the type `cast`, for the facts that satisfy `where`."""

    of: str | None
    where: str | None
    cast: DataType | None = None


class OperandPlanner:
    """Validates the measures that read one source by one key, and finds the distinct operands that they need.

    Args:
        facts: The source's facts.
        measure_columns: The columns to compute.
        key: The entity key that facts are grouped by, or None for the source's user.

    Raises:
        InputError: One or more measures are invalid for the source's columns.
    """

    def __init__(self, facts: Facts, measure_columns: Sequence[MeasureColumn], key: EntityKey | None) -> None:
        self._facts, self._measure_columns, self._key = facts, measure_columns, key
        self._data_types: dict[str, DataType] = {
            column.name: to_struct_field(column).type for column in facts.capture.columns
        }
        self._conditions: dict[str, Column] = {}
        self._operands: dict[str, _OperandExpression] = {}
        issues = IssueCollector()
        for column in measure_columns:
            with issues.collect_issues(column.measure_name):
                self._operands[column.name] = self._validate_measure(column.measure)
        issues.raise_if_any()

    @cached_property
    def _table(self) -> Table:
        return with_user_and_time(self._facts.table)

    def get_result_type(self, measure_column: MeasureColumn) -> DataType:
        if measure_column.measure.agg in _SELECTION_AGGS:
            return self._get_operand_type(self._operands[measure_column.name])
        if measure_column.measure.agg in _BOOLEAN_AGGS:
            return BOOLEAN
        return LONG if measure_column.measure.agg in ("count", "count_distinct") else DOUBLE

    def build_job(self, scratch: Store, zone: str, is_forward: bool) -> AggregationJob:
        """Return the kernel's job, first writing the operands to `scratch` unless the kernel can compute them.

        Args:
            scratch: A store for the operands that the engine has to evaluate.
            zone: The IANA time zone in which windows of whole days are measured.
            is_forward: Whether windows are label horizons.
        """
        facts = self._facts
        operands = [
            operand for operand in dict.fromkeys(self._operands.values()) if operand.of or operand.where
        ]
        hides_outcome = not is_forward and self._reads_outcome(operands)
        column_names = {
            operand: str(operand.of) if self._is_stored(operand) else f"__operand{index}"
            for index, operand in enumerate(operands)
        }
        computed_names = {
            operand: name for operand, name in column_names.items() if not self._is_stored(operand)
        }
        keeps_rows = not hides_outcome and not self._key
        projection = self._compile_operands(computed_names) if keeps_rows and computed_names else None
        if keeps_rows and (projection or not computed_names):
            store, files = facts.store, [file for batch in facts.batches for file in batch.files]
        else:
            column_names = {operand: f"operand{index}" for index, operand in enumerate(operands)}
            store = scratch
            files = list(self._materialize_operands(scratch, column_names, hides_outcome).files)
        requests = [
            AggregationRequest(
                column.name, column.measure.agg, column_names.get(self._operands[column.name]), column.window
            )
            for column in self._measure_columns
            if column.measure.agg
        ]
        schema = pa.schema(
            (name, to_arrow_type(self._get_operand_type(operand))) for operand, name in column_names.items()
        )
        return AggregationJob(
            store,
            files,
            schema,
            requests,
            zone,
            facts.has_stored_column(RETRACTED_AT),
            is_forward,
            projection,
        )

    def _reads_outcome(self, operands: Sequence[_OperandExpression]) -> bool:
        """Return whether `operands` or the key read values that are unknown until the label's horizon has passed."""
        if (outcome := self._facts.outcome) is None:
            return False
        expressions = [sql for operand in operands for sql in (operand.of, operand.where) if sql]
        if self._key:
            expressions.append(self._key.expression)
        return outcome.whole_rows or any(
            references_column(sql, name) for sql in expressions for name in outcome.columns
        )

    def _validate_measure(self, measure: MeasureSpec) -> _OperandExpression:
        if measure.key:
            with prefix_issue_keys("key"):
                self._infer_type(measure.key)
                self._require_exact_key(measure.key)
        if measure.where and measure.where not in self._conditions:
            with prefix_issue_keys("where"):
                self._conditions[measure.where] = parse_condition(self._table, measure.where)
        if measure.of is None:
            return _OperandExpression(None, measure.where)
        with prefix_issue_keys("of"):
            data_type = self._infer_type(measure.of)
            invalid_value = next(
                (
                    column.stray
                    for column in self._facts.capture.columns
                    if column.name.lower() == measure.of.lower()
                ),
                None,
            )
            if invalid_value and (
                measure.agg in (*_ARITHMETIC_AGGS, "min", "max")
                or (measure.agg in _SELECTION_AGGS and invalid_value.surely_wrong)
            ):
                raise InputError(
                    f"{invalid_value.format_message(measure.of)}; then run `stratagem snapshot --rebuild`."
                )
            type_name = data_type.name
            if (
                measure.agg in _ARITHMETIC_AGGS
                and not data_type.is_numeric
                and type_name not in ("boolean", "void")
            ):
                raise InputError(
                    f"`{measure.of}` is {data_type}, and `{measure.agg}` needs numbers. "
                    f"Choose another `agg`, or convert it: double({measure.of})."
                )
        casts = {"void": DOUBLE, "decimal": DOUBLE, "timestamp_ntz": TIMESTAMP}
        if measure.agg == "count_distinct":
            # A double would merge distinct ids of more than 15 digits.
            casts["decimal"] = STRING
        return _OperandExpression(
            measure.of, measure.where, None if type_name in _NATIVE_TYPES else casts.get(type_name, STRING)
        )

    def _require_exact_key(self, key: str) -> None:
        for source_column in self._facts.capture.columns:
            if source_column.is_rounded and references_column(key, source_column.name):
                raise InputError(
                    f"column `{source_column.name}` is stored as double, which rounds its longest values and "
                    "would merge keys. Run `stratagem snapshot --rebuild`."
                )

    def _infer_type(self, sql: str) -> DataType:
        if sql not in self._data_types:
            self._data_types[sql] = infer_expression_type(self._table, sql)
        return self._data_types[sql]

    def _get_operand_type(self, operand: _OperandExpression) -> DataType:
        if operand.cast:
            return operand.cast
        return self._data_types[operand.of] if operand.of else BOOLEAN

    def _is_stored(self, operand: _OperandExpression) -> bool:
        return operand.of in self._facts.column_names and not operand.where and not operand.cast

    def _compile_operands(self, column_names: dict[_OperandExpression, str]) -> Projection | None:
        """Return the operands as a function of the stored rows, or None if the engine must evaluate them first."""
        is_fact = F.isnull(RETRACTED_AT) if self._facts.has_stored_column(RETRACTED_AT) else None
        projection = self._table.compile_projection(
            [
                self._build_operand_column(operand, is_fact).alias(name)
                for operand, name in column_names.items()
            ]
        )
        if projection is None:
            return None
        # An old batch may store a column under another type or letter case.
        current_fields = {field.name.lower(): field for field in self._facts.table.schema}
        input_names = {name.lower() for name in projection.input_names}
        is_stored_unchanged = input_names <= current_fields.keys() and all(
            field == current_fields[field.name.lower()]
            for batch in self._facts.batches
            for field in batch.table.get_schema()
            if field.name.lower() in input_names
        )
        return projection if is_stored_unchanged else None

    def _materialize_operands(
        self, scratch: Store, column_names: dict[_OperandExpression, str], hides_outcome: bool
    ) -> Batch:
        """Evaluate the operands with the engine, and write them to `scratch` as a batch of facts."""
        facts = self._facts
        # A retraction record lacks the key's columns, so it cannot be sent to its fact's bucket. Apply it first.
        rows = with_user_and_time(facts.read_history()) if self._key else self._table
        timing_columns = [name for name in (KNOWN_AT, ARRIVED_AT) if facts.has_stored_column(name)]
        if facts.has_stored_column(RETRACTED_AT):
            timing_columns += [VISIBLE_UNTIL] if self._key else [RETRACTED_AT, ID]
        if hides_outcome:
            rows = self._split_at_horizon(rows)
            timing_columns = list(dict.fromkeys([*timing_columns, ARRIVED_AT, VISIBLE_UNTIL]))
        is_fact = F.isnull(RETRACTED_AT) if RETRACTED_AT in timing_columns else None
        operand_columns = [
            self._build_operand_column(operand, is_fact).alias(name) for operand, name in column_names.items()
        ]
        if not self._key:
            return write_batch(
                scratch, rows.select(USER, SLOT, TIME, *timing_columns, *operand_columns), "operands"
            )
        keyed_rows = rows.select(
            self._key.compute_ids(rows).alias(USER), TIME, *timing_columns, *operand_columns
        )
        return write_sorted(scratch, keyed_rows.where(F.isnotnull(USER)), facts.row_count, "operands")

    def _split_at_horizon(self, rows: Table) -> Table:
        """Return two versions of each fact: with null outcome columns until its horizon ends, and complete after that.

        If whole rows are outcomes, only the second version is returned.
        """
        assert self._facts.outcome
        null_outcomes = {
            name: F.lit(None).cast(self._data_types[name]) for name in self._facts.outcome.columns
        }
        horizon_end = get_previous_instant(add_duration(F.col(TIME), self._facts.outcome.horizon))
        if VISIBLE_UNTIL not in rows.columns:
            rows = rows.with_column(VISIBLE_UNTIL, F.lit(None).cast(TIMESTAMP))
        before_horizon = rows.with_columns(
            {**null_outcomes, VISIBLE_UNTIL: F.least(VISIBLE_UNTIL, horizon_end)}
        )
        after_horizon = rows.with_column(ARRIVED_AT, F.greatest(ARRIVED_AT, horizon_end))
        return after_horizon if self._facts.outcome.whole_rows else before_horizon.union(after_horizon)

    def _build_operand_column(self, operand: _OperandExpression, is_fact: Column | None) -> Column:
        value = parse_expression(operand.of, self._table.columns) if operand.of else F.lit(True)
        if operand.cast:
            value = value.cast(operand.cast)
        if operand.where:
            value = F.when(self._conditions[operand.where], value)
        return value if is_fact is None else F.when(is_fact, value)
