"""Proposes a project's first experiment, with a given label or one derived from users' later rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pyarrow as pa

from stratagem.errors import InputError
from stratagem.facts.freshness import find_steady_start
from stratagem.scaffold.hints import InitHints, MissingHintError
from stratagem.scaffold.horizon import (
    CANDIDATE_HORIZON_DAYS,
    MIN_HISTORY_HORIZONS,
    HorizonStats,
    UserActivity,
)
from stratagem.scaffold.leaks import find_leaking_columns
from stratagem.scaffold.paths import make_identifier
from stratagem.scaffold.sources import SourceDraft, build_label_hint_error
from stratagem.scaffold.tables import is_number
from stratagem.spec.measure import RESERVED_COLUMNS
from stratagem.spec.time import Duration
from stratagem.tasks.identifiers import is_id_label, is_id_name
from stratagem.tasks.multiclass import MAX_CLASSES
from stratagem.tasks.outliers import describe_binary_outliers, describe_total

DEFAULT_TRAINING_ROWS = 200_000
_MAX_CATEGORY_COUNT = 60
_STALE_DAYS = 7


@dataclass(frozen=True)
class ExperimentDraft:
    """The values that the experiment template is rendered with."""

    name: str
    question: str
    explanation: str
    label: dict[str, str]
    split_by_time: bool
    is_large: bool
    is_binary: bool
    task: str | None = None
    window_days: int | None = None
    """With a derived label, the days for which a user is active after a row."""
    context: list[str] = field(default_factory=list)
    excluded: dict[str, str] = field(default_factory=dict)
    """The reason for excluding each column or source from the features."""
    group: tuple[str, str] | None = None
    """The name and SQL expression of a categorical column, for the example rule and slice."""


def propose_experiment(sources: Sequence[SourceDraft], hints: InitHints) -> ExperimentDraft:
    """Return an experiment on the first of `sources`.

    Raises:
        MissingHintError: The label or horizon cannot be inferred.
        InputError: The label or horizon in `hints` is unusable.
    """
    try:
        horizon = Duration.parse(hints.horizon) if hints.horizon else None
    except ValueError as error:
        raise InputError(f"--horizon: {error}") from None
    primary = sources[0]
    label = primary.table.find_column(hints.label or "")
    experiment = (
        _propose_given_label(primary, label, horizon) if label else _propose_derived_label(primary, horizon)
    )
    feature_sources = [source for source in sources if source.time or source is primary]
    excluded = {
        f"{source.name}.{name}": reason
        for source in feature_sources
        for name, reason in _find_excluded_columns(source).items()
    }
    for source in feature_sources:
        if source.quiet_days and source.quiet_days > _STALE_DAYS:
            excluded[source.name] = (
                f"it ends on {source.date_range[1]}, so later users would seem to have left it"
            )
    return replace(
        experiment, excluded=excluded | experiment.excluded, group=_choose_group_column(primary, experiment)
    )


def _propose_derived_label(source: SourceDraft, horizon: Duration | None) -> ExperimentDraft:
    stats, table = _estimate_horizon_stats(source, horizon), source.table
    horizon_text = str(horizon or f"{stats.horizon_days}d")
    horizon_phrase = (
        horizon_text
        if horizon and not horizon.days
        else f"{stats.horizon_days} day{'s' * (stats.horizon_days > 1)}"
    )
    label = {"source": source.name, "agg": "any", "horizon": horizon_text}
    draft = ExperimentDraft(
        name="retention",
        question=f"Will an active user have another row in `{source.name}` within {horizon_phrase}?",
        explanation="Too few days were read to see how many do.",
        label=label,
        split_by_time=stats.can_split_by_time,
        is_large=table.sampled_fraction < 1 or stats.example_count > 2 * DEFAULT_TRAINING_ROWS,
        is_binary=True,
        window_days=stats.window_days,
    )
    if stats.return_rate is None:
        return draft
    if stats.has_both_classes:
        return replace(draft, explanation=f"About {max(stats.return_rate, 0.01):.0%} do.")
    if stats.return_rate < 0.5:
        raise build_label_hint_error(
            table, f"has too few users who come back within {horizon_phrase} to learn who does"
        )
    numeric_columns = [
        name
        for name in _list_feature_columns(source)
        if is_number(table.rows[name].type) and table.count_distinct(name) > 2
    ]
    if stats.has_varying_counts:
        question = f"How many rows will an active user have in `{source.name}` within {horizon_phrase}?"
        label |= {"agg": "count"}
    elif numeric_columns:
        question = f"What will an active user's `{numeric_columns[0]}` add up to within {horizon_phrase}?"
        label |= {"agg": "sum", "of": source.to_column_sql(numeric_columns[0])}
    else:
        raise build_label_hint_error(table, "has as many rows for every user")
    explanation = "Too few users stay away to learn who does."
    return replace(
        draft, name="activity", question=question, explanation=explanation, is_binary=False, task="regression"
    )


def _estimate_horizon_stats(source: SourceDraft, horizon: Duration | None) -> HorizonStats:
    assert source.user
    assert source.days is not None
    table, users = source.table, source.table.get_codes(source.user.column)
    is_valid = (users >= 0) & ~np.isnat(source.days)
    first_day = find_steady_start([source.daily_counts], date.max) or source.date_range[0]
    activity = UserActivity(
        users[is_valid], (source.days[is_valid] - np.datetime64(first_day)).astype(np.int64), first_day
    )
    horizon_days = horizon.days_spanned if horizon else None
    is_sample_too_short = table.sampled_fraction < 1 and activity.span_days < MIN_HISTORY_HORIZONS * (
        horizon_days or 7
    )
    if is_sample_too_short and (len(table.files) > 1 or activity.is_chronological):
        # Extrapolate the time span in proportion to the unread rows.
        estimated_span_days = max(activity.span_days - 1, 0.5) / table.sampled_fraction
        if estimated_span_days > 2 * activity.span_days:
            horizons = (
                candidate
                for candidate in CANDIDATE_HORIZON_DAYS
                if 2 * candidate * MIN_HISTORY_HORIZONS <= estimated_span_days
            )
            return HorizonStats(
                horizon_days or next(horizons, 1),
                can_split_by_time=estimated_span_days >= 2 * MIN_HISTORY_HORIZONS * (horizon_days or 1),
            )
    if activity.span_days < 2:
        raise build_label_hint_error(table, "has the rows of a single day")
    if horizon_days and horizon_days >= activity.span_days:
        raise _build_horizon_error(source, activity.span_days)
    return activity.evaluate_horizon(horizon_days) if horizon_days else activity.choose_horizon()


def _propose_given_label(source: SourceDraft, label: str, horizon: Duration | None) -> ExperimentDraft:
    table = source.table
    values, distinct_count = table.rows[label], table.count_distinct(label)
    is_text = values.type == pa.string()
    if (invalid_value := table.invalid_values.get(label)) and invalid_value.surely_wrong:
        raise InputError(
            f"--label: `{label}` holds numbers, but also `{invalid_value.value}`. Correct it, or list it with --nulls."
        )
    if distinct_count < 2 or (is_text and distinct_count > MAX_CLASSES) or pa.types.is_temporal(values.type):
        raise InputError(
            f"--label: `{label}` has {distinct_count:,} distinct value{'s' * (distinct_count != 1)}. "
            f"A label is a number that varies, or one of 2 to {MAX_CLASSES} classes."
        )
    _require_no_outliers(source, label)
    distinct_values = sorted(values.drop_null().unique().to_pylist())
    is_id = (
        distinct_count > 2
        and is_number(values.type)
        and is_id_label(label.rpartition(".")[2], distinct_values)
    )
    if is_id and distinct_count > MAX_CLASSES:
        raise InputError(
            f"--label: `{label}` is named like an id, and its {distinct_count:,} values are more than the limit of "
            f"{MAX_CLASSES} classes. Choose another column or, if it is a quantity, rename it."
        )
    classes = distinct_values if is_text or is_id or distinct_count == 2 else []
    class_list = ", ".join(f"`{value}`" for value in classes[:6]) + ", ..." * (len(classes) > 6)
    other_columns = [name for name in table.columns if name != label and name in table.top_level_columns]
    leaking_columns = find_leaking_columns(
        table, label, (name for name in other_columns if name not in source.key_columns)
    )
    draft = ExperimentDraft(
        name=make_identifier(label, "first"),
        question=f"What is the `{label}` of a row of `{source.name}`?",
        explanation=f"Its classes are {class_list}." if classes else "It is a number.",
        label={"source": source.name, "value": source.to_column_sql(label)},
        split_by_time=False,
        is_large=len(table.rows) / table.sampled_fraction > 2 * DEFAULT_TRAINING_ROWS,
        is_binary=classes in ([0, 1], [False, True]),
        task="multiclass" if is_id or (invalid_value and distinct_count > 2) else None,
        context=[
            name for name in _list_feature_columns(source) if name != label and name not in leaking_columns
        ],
        excluded={f"{source.name}.{name}": reason for name, reason in leaking_columns.items()},
    )
    if not source.time:
        if horizon:
            raise InputError(
                f"--horizon: it would not be used, since the rows of {table.display_path} are taken to have no time. "
                "Leave it out, or name their user and time with --user and --time."
            )
        if not draft.context:
            leak_clause = "".join(f", and `{name}`, which leaks it" for name in leaking_columns)
            raise InputError(
                f"{table.display_path} has no column to predict `{label}` from, besides ids and dates{leak_clause}."
            )
        return draft
    if horizon is None:
        finding = f"Until a row's `{label}` is known, it must stay hidden from the features of later rows."
        raise MissingHintError(
            "horizon", finding, f"How long after `{source.time.column}` is it known, as in 1h or 30d?"
        )
    span_days, horizon_days = (source.date_range[1] - source.date_range[0]).days + 1, horizon.days_spanned
    if table.sampled_fraction == 1 and horizon.seconds >= span_days * 86_400:
        raise _build_horizon_error(source, span_days)
    can_split_by_time = (
        span_days / table.sampled_fraction >= MIN_HISTORY_HORIZONS * horizon_days
        and len(source.daily_counts.days) / table.sampled_fraction >= MIN_HISTORY_HORIZONS
    )
    return replace(draft, label=draft.label | {"horizon": str(horizon)}, split_by_time=can_split_by_time)


def _require_no_outliers(source: SourceDraft, label: str) -> None:
    """Reject the label values that a run would reject. A row without a user or time is not an example."""
    rows = source.table.rows
    for key in source.key_columns:
        rows = rows.filter(rows[key].is_valid())
    values = rows[label].drop_null()
    problem = describe_binary_outliers(Counter(values.to_pylist()))
    if not problem and len(values) and is_number(values.type):
        numbers = values.to_numpy()
        problem = describe_total(
            int(np.count_nonzero(numbers)), numbers.sum(dtype=float), numbers.max().item()
        )
    if problem:
        raise InputError(f"--label: `{label}` {problem}. Remove such rows, or list the value with --nulls.")


def _build_horizon_error(source: SourceDraft, span_days: int) -> InputError:
    return InputError(
        f"--horizon: {source.table.display_path} spans {span_days} days, so no label would be known. Shorten it."
    )


def _list_feature_columns(source: SourceDraft) -> list[str]:
    """Return the columns that can be features, which excludes ids, times and unparseable columns."""
    table = source.table
    unusable_columns = {
        *source.key_columns,
        *source.roles.time_columns,
        *(name for name, invalid_value in table.invalid_values.items() if invalid_value.surely_wrong),
    }

    def is_row_identifier(name: str) -> bool:
        values, distinct_count = table.rows[name], table.count_distinct(name)
        if distinct_count <= _MAX_CATEGORY_COUNT or is_id_name(name):
            return distinct_count > _MAX_CATEGORY_COUNT
        # A row number leaks the label if the file is sorted by the label.
        is_row_number = (
            pa.types.is_integer(values.type) and np.ptp(values.drop_null().to_numpy()) < 2 * distinct_count
        )
        return not source.roles.has_repeated_values(name) and (values.type == pa.string() or is_row_number)

    return [
        name
        for name in table.columns
        if name in table.top_level_columns
        and name not in unusable_columns
        and name.lower() not in RESERVED_COLUMNS
        and not is_row_identifier(name)
    ]


def _find_excluded_columns(source: SourceDraft) -> dict[str, str]:
    reasons = dict.fromkeys(source.roles.time_columns, "a time, which could leak the future")
    for name, invalid_value in source.table.invalid_values.items():
        if invalid_value.surely_wrong and not is_id_name(name):
            reasons[name] = f"it has `{invalid_value.value}` where a plain number is expected"
    return {
        name: reason
        for name, reason in reasons.items()
        if name not in source.key_columns and name in source.table.top_level_columns
    }


def _choose_group_column(source: SourceDraft, experiment: ExperimentDraft) -> tuple[str, str] | None:
    """Return the name and SQL of a categorical column that describes the user rather than the event."""
    table, is_given = source.table, "value" in experiment.label
    for name in experiment.context if is_given else _list_feature_columns(source):
        is_categorical = (
            table.rows[name].type == pa.string() and 2 <= table.count_distinct(name) <= _MAX_CATEGORY_COUNT
        )
        if not is_categorical or table.count_distinct(name) > len(table.rows) / 50:
            continue
        if is_given:
            return source.to_column_sql(name), source.to_column_sql(name)
        if source.user and source.roles.is_constant_per_user(name, source.user.column):
            return make_identifier(
                name, "kind", [*RESERVED_COLUMNS, "tenure", "recent_rows"]
            ), source.to_column_sql(name)
    return None
