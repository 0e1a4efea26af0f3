"""Adds an experiment's context, slices and measures to its examples, in the types that models accept."""

from collections.abc import Mapping

from stratagem.cohorts.history import History
from stratagem.datasets.columns import get_slice_column_name
from stratagem.datasets.labels import get_label_row_columns, get_outcome_columns
from stratagem.engine.expressions import (
    infer_expression_type,
    parse_condition,
    parse_expression,
)
from stratagem.engine.table import Table
from stratagem.errors import IssueCollector, format_unknown_name, prefix_issue_keys
from stratagem.sources.files import FILE_COLUMN
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.measure import RESERVED_COLUMNS, MeasureSpec
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.references import references_column
from stratagem.sql.types import (
    BOOLEAN,
    DOUBLE,
    STRING,
    TIMESTAMP,
    VOID,
)
from stratagem.tasks.identifiers import is_id_name


def get_usable_columns(history: History, experiment: ExperimentSpec) -> list[str]:
    """Return the columns of a given label's row that a feature may read."""
    row_columns = list(get_label_row_columns(history, experiment))
    forbidden_columns = {*get_outcome_columns(row_columns, experiment), FILE_COLUMN}
    return [
        name for name in row_columns if name not in forbidden_columns and name.lower() not in RESERVED_COLUMNS
    ]


def get_referenced_row_columns(
    history: History, experiment: ExperimentSpec, measures: Mapping[str, MeasureSpec]
) -> list[str]:
    """Return the columns of a given label's row that a measure's `key` or `expr` reads."""
    expressions = [sql for measure in measures.values() for sql in (measure.key, measure.expr)]
    measure_names = {name.lower() for name in measures}
    return [
        name
        for name in get_usable_columns(history, experiment)
        if name.lower() not in measure_names and any(references_column(sql, name) for sql in expressions)
    ]


def resolve_context_columns(history: History, experiment: ExperimentSpec) -> list[str]:
    """Return the columns of a given label's row that are features, as the source spells them.

    Raises:
        InputError: An entry of `context` is unknown, gives the label, is reserved, or has an invalid value.
    """
    row_columns, usable_columns = (
        get_label_row_columns(history, experiment),
        get_usable_columns(history, experiment),
    )
    source = history.project.spec.sources[experiment.label.source]
    issues, names = IssueCollector(), []
    if experiment.context == ("all",) or (
        experiment.features.auto and not source.time and not experiment.context
    ):
        key_expressions = [sql for sql in (source.user, source.time, source.known_at) if sql]
        auto = experiment.features.auto
        names = [
            name
            for name in usable_columns
            if not any(references_column(sql, name) for sql in key_expressions)
            and not (auto and auto.is_excluded(experiment.label.source, name))
            and (experiment.context or not is_id_name(name))
        ]
    else:
        name_by_lowercase = {name.lower(): name for name in usable_columns}
        for index, name in enumerate(experiment.context):
            if name.lower() in name_by_lowercase:
                names.append(name_by_lowercase[name.lower()])
            elif name.lower() in map(str.lower, row_columns):
                issues.add_issue(
                    f"`{name}` gives the label or is a reserved column, so it cannot be a feature.",
                    "context",
                    index,
                )
            else:
                issues.add_issue(format_unknown_name("column", name, usable_columns), "context", index)
    for name in names:
        if (invalid_value := row_columns[name]) and invalid_value.surely_wrong:
            issues.add_issue(f"{invalid_value.format_message(name)}.", "context")
    issues.raise_if_any()
    return list(dict.fromkeys(names))


def with_slices(examples: Table, experiment: ExperimentSpec) -> Table:
    """Return `examples` with a string column for each entry of `slices`. A condition is never null."""
    issues, columns = IssueCollector(), {}
    for index, sql in enumerate(experiment.slices):
        with issues.collect_issues("slices", index):
            is_condition = infer_expression_type(examples, sql) == BOOLEAN
            value = (
                parse_condition(examples, sql) if is_condition else parse_expression(sql, examples.columns)
            )
            columns[get_slice_column_name(index)] = value.cast(STRING)
    issues.raise_if_any()
    return examples.with_columns(columns)


def with_features(
    history: History,
    examples: Table,
    experiment: ExperimentSpec,
    measures: Mapping[str, MeasureSpec],
    context: list[str],
    estimated_rows: int = 0,
) -> Table:
    """Return `examples` with their features, without attributes and other columns of the source.

    Args:
        history: The facts that the measures aggregate.
        examples: A table with `user` and `time`, and any columns that `context` and `measures` read.
        experiment: The experiment, whose label determines the columns that no feature may read.
        measures: The definitions to compute, with `each` already expanded.
        context: The columns of `examples` that are features.
        estimated_rows: The approximate row count of `examples`, or 0 if it is unknown.

    Raises:
        InputError: A measure is invalid, or reads the example's own outcome.
    """
    reserved_columns = [
        name
        for name in examples.columns
        if name in RESERVED_COLUMNS or name.startswith(("_slice_", "_example", "_fit_", "_label_"))
    ]
    issues = IssueCollector()
    forbidden_columns = [
        "label",
        "split",
        "sample_weight",
        *get_outcome_columns(list(get_label_row_columns(history, experiment)), experiment),
    ]
    for name, measure in measures.items():
        for key, sql in (("key", measure.key), ("expr", measure.expr)):
            if leaked_column := next(
                (
                    column
                    for column in forbidden_columns
                    if references_column(sql, column) and column not in measures
                ),
                None,
            ):
                issues.add_issue(
                    f"a feature cannot see the example's own `{leaked_column}`.", "features", name, key
                )
    issues.raise_if_any()
    referenced_columns = get_referenced_row_columns(history, experiment, measures)
    inputs = examples.select(*dict.fromkeys([*reserved_columns, *context, *referenced_columns]))
    with prefix_issue_keys("features"):
        table = history.add_measures(inputs, measures, estimated_rows=estimated_rows)
    features = [*context, *table.columns[len(inputs.columns) :]]
    return table.select(*reserved_columns, *(_cast_to_feature_type(table, name) for name in features))


def _cast_to_feature_type(table: Table, name: str) -> Column:
    """Return the column as double, boolean or string. A time becomes seconds since the epoch."""
    data_type = table.schema[name].type
    if data_type.is_temporal:
        return F.col(name).cast(TIMESTAMP).cast(DOUBLE).alias(name, metadata={"is_time": True})
    if data_type.is_numeric or data_type == VOID:
        return F.col(name).cast(DOUBLE).alias(name)
    return (F.col(name) if data_type == BOOLEAN else F.col(name).cast(STRING)).alias(name)
