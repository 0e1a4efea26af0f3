"""Builds labelled examples. A label is derived from later facts, or given by the rows of a source."""

from dataclasses import dataclass
from datetime import date, timedelta

from stratagem.catalog.captures import Capture
from stratagem.catalog.invalid_values import InvalidValue
from stratagem.cohorts.history import History
from stratagem.cohorts.schema_history import SchemaOnlyHistory
from stratagem.datasets.columns import EXAMPLE, LABEL_KNOWN
from stratagem.datasets.corrections import read_as_first_captured
from stratagem.datasets.days import select_example_days
from stratagem.engine.expressions import (
    hash_columns,
    infer_expression_type,
    parse_condition,
    parse_expression,
)
from stratagem.engine.table import Table
from stratagem.engine.timestamps import add_duration
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.facts.batches import TIME, USER
from stratagem.facts.table import with_user_and_time
from stratagem.sources.entity_key import EntityKey
from stratagem.sources.files import FILE_COLUMN
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.measure import RESERVED_COLUMNS, MeasureSpec
from stratagem.spec.time import get_day_start, resolve_day
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.references import references_column
from stratagem.sql.types import (
    BOOLEAN,
    DOUBLE,
    STRING,
    TIMESTAMP,
)

IS_TEST = "_is_test"
_MIN_EXPECTED_GAP_ROWS = 30
"""A period with this expected row count is not empty by chance."""


@dataclass(frozen=True)
class LabelledExamples:
    table: Table
    """Has `user`, `time`, `label`, `sample_weight`, the attributes and a given label's own columns.

    `split` is null, or the reason to drop the example. `IS_TEST` is the value of the split's condition, if any.
    """
    times: Table | None
    """The times of the examples that are kept; None for a plain table."""


def build_labelled_examples(history: History, experiment: ExperimentSpec) -> LabelledExamples:
    """Return the experiment's examples with their labels, before they are split.

    With a `SchemaOnlyHistory`, this validates the definitions and reads no row.

    Raises:
        InputError: `label`, `examples` or `split.test` is invalid.
    """
    if experiment.label.agg:
        return _build_derived_examples(history, experiment)
    has_time = history.project.spec.sources[experiment.label.source].time
    return (
        _build_given_examples(history, experiment)
        if has_time
        else _build_plain_table_examples(history, experiment)
    )


def get_outcome_columns(columns: list[str], experiment: ExperimentSpec) -> list[str]:
    """Return those of `columns` that a given label's `value` reads."""
    return [name for name in columns if references_column(experiment.label.value, name)]


def get_label_row_columns(history: History, experiment: ExperimentSpec) -> dict[str, InvalidValue | None]:
    """Map each column of a given label's row to an invalid value that it has, or to None."""
    columns = _get_source_columns(history, experiment)
    return columns | {
        alias: columns[original]
        for alias, original in _get_shadowed_column_aliases(history, experiment).items()
    }


def _get_source_columns(history: History, experiment: ExperimentSpec) -> dict[str, InvalidValue | None]:
    source = experiment.label.source
    if experiment.label.agg:
        return {}
    if history.project.spec.sources[source].time:
        return {column.name: column.stray for column in history.facts[source].capture.columns}
    source_copy = history.copies[source]
    return {name: source_copy.strays.get(name) for name in source_copy.table.column_names}


def _get_shadowed_column_aliases(history: History, experiment: ExperimentSpec) -> dict[str, str]:
    """Map an alias to each source column called `user` or `time` that is not a key or part of the label."""
    source = history.project.spec.sources[experiment.label.source]
    expressions = [sql for sql in (source.user, source.time, experiment.label.value) if sql]
    return {
        f"{experiment.label.source}_{name}": name
        for name in _get_source_columns(history, experiment)
        if name.lower() in ("user", "time") and not any(references_column(sql, name) for sql in expressions)
    }


def _build_derived_examples(history: History, experiment: ExperimentSpec) -> LabelledExamples:
    label = experiment.label
    assert label.horizon
    capture = history.facts[label.source].capture
    known_until = (capture.newest or date.min) + timedelta(1)
    days = [history.frontier]
    with prefix_issue_keys("examples"):
        if not isinstance(history, SchemaOnlyHistory):
            if capture.newest is None:
                raise InputError(
                    f"`{label.source}` has no facts yet, so no label is known. Run `stratagem snapshot`."
                )
            last_mature = known_until - timedelta(label.horizon.days_spanned)
            # Before its source begins, a label would be false only because there is no data.
            earliest = capture.steady_from or history.earliest_day
            days = select_example_days(experiment.examples, earliest, last_mature, history.frontier)
        members, member_count = history.get_members(experiment.cohort, days)
    members = members.with_column(LABEL_KNOWN, add_duration(F.col("time"), label.horizon))
    members = members.with_column(
        "split", _mark_immature(history, known_until if capture.newest else history.frontier)
    )
    is_covered = F.col(LABEL_KNOWN) > F.lit(get_day_start(_estimate_recording_start(capture), history.zone))
    measure = MeasureSpec(
        source=label.source, agg=label.agg, of=label.of, where=label.where, window=label.horizon
    )
    table = history.add_measures(members, {"label": measure}, estimated_rows=member_count, is_forward=True)
    table = table.with_columns(
        {EXAMPLE: F.xxhash64("user", "time"), IS_TEST: _build_test_condition(table, experiment)}
    )
    with prefix_issue_keys("label"):
        table = table.with_column("label", F.when(is_covered, _build_label_column(table, "label")))
    return LabelledExamples(table, members.where(F.isnull("split") & is_covered).select("time"))


def _estimate_recording_start(capture: Capture) -> date:
    """Return the day before which the source's lack of rows is too long to be chance."""
    min_day = date(1700, 1, 1)
    # With `known_at`, the first day of a row is that on which it was known.
    if capture.meaning["known_at"] or not (capture.earliest and capture.newest and capture.tally.facts > 0):
        return min_day
    gap_days = _MIN_EXPECTED_GAP_ROWS * ((capture.newest - capture.earliest).days + 1) // capture.tally.facts
    return capture.earliest - timedelta(min(gap_days, (capture.earliest - min_day).days))


def _build_given_examples(history: History, experiment: ExperimentSpec) -> LabelledExamples:
    label, facts = experiment.label, history.facts[experiment.label.source]
    assert label.horizon
    if isinstance(history, SchemaOnlyHistory):
        rows = facts.read_visible()
    else:
        rows = read_as_first_captured(
            facts, get_outcome_columns(facts.column_names, experiment), history.scratch
        )
    if start := experiment.examples.start:
        rows = rows.where(F.to_date(TIME) >= F.lit(resolve_day(start, history.frontier)))
    if end := experiment.examples.end:
        rows = rows.where(F.to_date(TIME) <= F.lit(resolve_day(end, history.frontier)))
    rows = _filter_label_rows(with_user_and_time(rows.select(*facts.column_names, USER, TIME)), experiment)
    rows = rows.with_column(LABEL_KNOWN, add_duration(F.col(TIME), label.horizon))
    rows = rows.with_column("_dropped", _mark_immature(history, facts.capture.frontier))

    # Attributes and membership are those of the example's day.
    user_days = rows.select(F.col(USER).alias("user"), F.call("date_trunc", F.lit("day"), TIME).alias("time"))
    if experiment.cohort:
        days = (
            []
            if isinstance(history, SchemaOnlyHistory)
            else [day for (day,) in user_days.select(F.to_date("time")).distinct().collect()]
        )
        members, _ = history.get_members(
            experiment.cohort, [day for day in days if day <= history.frontier] or [history.frontier]
        )
    else:
        members = history.with_attributes(user_days.distinct(), facts.row_count).with_column(
            "sample_weight", F.lit(1.0)
        )
    if experiment.cohort or history.project.spec.attributes:
        row_columns = {name.lower() for name in rows.columns}
        member_aliases = {"user": USER, "time": "_day", "sample_weight": "_weight"}
        members = members.rename(member_aliases)
        members = members.drop(*(name for name in members.columns if name.lower() in row_columns - {USER}))
        rows = (
            rows.with_column("_day", F.call("date_trunc", F.lit("day"), TIME))
            .join(members, [USER, "_day"], "left")
            .drop("_day")
        )
        rows = rows.with_column(
            "_dropped", F.coalesce("_dropped", F.when(F.isnull("_weight"), "outside_cohort"))
        )
    else:
        rows = rows.with_column("_weight", F.lit(1.0))
    table = _convert_to_examples(history, rows, experiment, [USER, TIME, *facts.column_names])
    return LabelledExamples(table, table.where(F.isnull("split") & F.isnotnull("label")).select("time"))


def _build_plain_table_examples(history: History, experiment: ExperimentSpec) -> LabelledExamples:
    source = history.project.spec.sources[experiment.label.source]
    rows = _filter_label_rows(history.read_source_copy(experiment.label.source), experiment)
    names, null_time = rows.columns, F.lit(None).cast(TIMESTAMP)
    with history.project.locate_issues("sources", experiment.label.source, "user"):
        user = EntityKey(source.user).compute_ids(rows) if source.user else F.lit(None).cast(STRING)
    drop_reason = F.when(user.is_null() & F.lit(bool(source.user)), "no_user")
    rows = rows.with_columns(
        {USER: user, TIME: null_time, LABEL_KNOWN: null_time, "_weight": F.lit(1.0), "_dropped": drop_reason}
    )
    table = _convert_to_examples(history, rows, experiment, names)
    return LabelledExamples(table.with_column("user", F.coalesce("user", F.call("hex", EXAMPLE))), None)


def _filter_label_rows(rows: Table, experiment: ExperimentSpec) -> Table:
    with prefix_issue_keys("label", "where"):
        return rows.where(parse_condition(rows, experiment.label.where)) if experiment.label.where else rows


def _convert_to_examples(
    history: History, rows: Table, experiment: ExperimentSpec, identity_columns: list[str]
) -> Table:
    """Return `rows` with the reserved columns, and an `EXAMPLE` hash of `identity_columns`.

    In the label's `value` and the split's condition, a source column called `label` or `split` keeps its meaning.
    """
    with prefix_issue_keys("label", "value"):
        value = _build_label_column(rows, experiment.label.value or "")
        for name, invalid_value in get_label_row_columns(history, experiment).items():
            if (
                invalid_value
                and experiment.task != "multiclass"
                and name.lower() == str(experiment.label.value).lower()
            ):
                raise InputError(
                    f"{invalid_value.format_message(name)}. If they are classes, add `task: multiclass`."
                )
    rows = rows.with_columns(
        {
            alias: F.col(original)
            for alias, original in _get_shadowed_column_aliases(history, experiment).items()
        },
    )
    row_columns = {name.lower() for name in rows.columns}
    weight = F.col("_weight") * (
        F.col("sample_weight").cast(DOUBLE) if "sample_weight" in row_columns else 1.0
    )
    rows = rows.with_columns(
        {
            "_label": value,
            "_weight": weight,
            "_content": hash_columns(rows, [name for name in identity_columns if name != FILE_COLUMN]),
        }
    )
    if "label" not in row_columns:
        rows = rows.with_column("label", F.col("_label"))
    rows = rows.with_column(IS_TEST, _build_test_condition(rows, experiment))
    # Identical rows are separate examples.
    duplicate_index = F.row_number().over(["_content"], [IS_TEST])
    rows = rows.with_column(EXAMPLE, F.xxhash64("_content", duplicate_index)).drop(
        "_content", *RESERVED_COLUMNS
    )
    return rows.rename(
        {USER: "user", TIME: "time", "_label": "label", "_weight": "sample_weight", "_dropped": "split"}
    )


def _build_label_column(rows: Table, sql: str) -> Column:
    data_type, value = infer_expression_type(rows, sql), parse_expression(sql, rows.columns)
    if data_type.name in ("float", "double", "decimal", "void"):
        return F.call("nanvl", value.cast(DOUBLE), F.lit(None))
    if data_type.is_numeric or data_type in (BOOLEAN, STRING):
        return value
    raise InputError(f"the label would be {data_type}. Make it a condition, a number or text.")


def _build_test_condition(rows: Table, experiment: ExperimentSpec) -> Column:
    with prefix_issue_keys("split", "test"):
        return (
            parse_condition(rows, experiment.split.test)
            if isinstance(experiment.split.test, str)
            else F.lit(False)
        )


def _mark_immature(history: History, known_until: date) -> Column:
    """Return "immature" for an example whose horizon ends after the start of `known_until`, else null."""
    return F.when(F.col(LABEL_KNOWN) > F.lit(get_day_start(known_until, history.zone)), "immature")
