"""Profiles a source's columns and its users' activity, from a sample of users in the training period."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import pandas as pd

from stratagem.datasets.training_facts import select_training_facts
from stratagem.facts.batches import SLOT, SLOT_COUNT, TIME, USER
from stratagem.facts.table import Facts
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.sql import functions as F
from stratagem.sql.types import (
    BOOLEAN,
    DOUBLE,
    STRING,
)
from stratagem.tasks.identifiers import is_id_name

type ColumnRole = Literal["number", "flag", "category", "id"]

_MAX_SAMPLE_VALUES = 1_500_000
_MAX_CATEGORIES = 50
_SESSION_GAP_SECONDS = 1800
"""A user's events belong to one session if they are at most this far apart."""


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    role: ColumnRole
    common_values: list[Any]
    """The most frequent values that have 2% to 98% of the rows, and too many users to identify one."""
    has_nulls: bool
    has_negatives: bool
    is_constant_per_user: bool
    """Whether fewer than 2% of users have more than one value."""


@dataclass(frozen=True)
class SourceProfile:
    columns: list[ColumnProfile]
    is_state: bool
    time_column: str
    """The name of a fact's time in an expression."""
    session_gap_seconds: float | None
    """The median time between a user's sessions."""
    history_seconds: float
    """The time from the first fact to the end of the training period."""
    has_repeat_users: bool
    """Whether users have more than one row."""
    has_bursts: bool
    """Whether users often have several rows within a day."""


def profile_source(facts: Facts, column_names: list[str], until: datetime) -> SourceProfile | None:
    """Return the profile of a source, or None if it has no facts in the training period.

    Args:
        facts: The source's facts.
        column_names: The columns to profile. Only numeric, string and boolean ones that vary are in the result.
        until: The time of the last training example.
    """
    rows = select_training_facts(facts, until)
    data_types = {name: rows.schema[name].type for name in column_names}
    column_names = [
        name
        for name, data_type in data_types.items()
        if data_type.is_numeric or data_type in (STRING, BOOLEAN)
    ]
    if not (row_count := rows.count()):
        return None
    target_row_count = _MAX_SAMPLE_VALUES // (len(column_names) + 2)
    if row_count > target_row_count:
        # Slots are a hash of the user, so the lowest slots are a random sample of complete histories.
        sampled = rows.where(F.col(SLOT) < max(1, SLOT_COUNT * target_row_count // row_count))
        rows = rows if sampled.is_empty() else sampled
    values = [
        F.col(name).cast(DOUBLE).alias(name) if data_types[name].name in ("decimal", "float") else F.col(name)
        for name in column_names
    ]
    rows = rows.select(
        EntityKey.hash_ids(F.col(USER)).alias(USER), F.call("unix_seconds", TIME).alias(TIME), *values
    )
    if row_count > 4 * target_row_count:
        rows = rows.order_by(USER, TIME, *column_names, limit=4 * target_row_count)
    sample = rows.to_arrow().to_pandas().sort_values([USER, TIME])
    code_columns = {
        column.name for column in facts.capture.columns if column.stray and column.stray.surely_wrong
    }
    gaps = sample.groupby(USER)[TIME].diff()
    session_gaps = gaps[gaps > _SESSION_GAP_SECONDS].groupby(sample[USER]).median()
    outcome_columns = facts.outcome.columns if facts.outcome else ()
    columns = [
        _profile_column_values(sample[name], sample[USER], data_types[name].name, name in outcome_columns)
        for name in column_names
    ]
    return SourceProfile(
        columns=[
            replace(column, role="id") if column.name in code_columns else column
            for column in columns
            if column
        ],
        is_state=facts.is_state,
        time_column=TIME if "time" in map(str.lower, facts.column_names) else "time",
        session_gap_seconds=float(session_gaps.median()) if len(session_gaps) else None,
        history_seconds=until.timestamp() - float(sample[TIME].min()),
        has_bursts=bool((gaps < 86_400).mean() > 0.1),
        has_repeat_users=bool(gaps.notna().mean() > 0.01),
    )


def _profile_column_values(
    values: pd.Series, users: pd.Series, type_name: str, is_outcome: bool
) -> ColumnProfile | None:
    """Return the profile of a column, or None if it is constant. `users` has the user of each value."""
    name, non_null = str(values.name), values.dropna()
    counts = non_null.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    has_nulls = not is_outcome and bool(0.01 < values.isna().mean() < 1)
    if len(counts) < 2 - has_nulls:
        return None
    is_number = type_name not in ("string", "boolean")
    is_integral = is_number and bool((non_null % 1 == 0).all())
    role: ColumnRole = "number"
    if type_name == "boolean" or (is_number and set(counts.index) == {0, 1}):
        role = "flag"
    elif type_name == "string" or (is_integral and is_id_name(name)):
        has_low_cardinality = (
            counts.iloc[:_MAX_CATEGORIES].sum() >= 0.8 * len(non_null) and len(counts) <= len(non_null) / 5
        )
        role = "category" if has_low_cardinality else "id"
    elif (
        type_name != "double"
        and len(counts) == len(non_null) > 100
        and non_null.max() - non_null.min() < 100 * len(non_null)
    ):
        role = "id"
    frequent_values = counts.index[
        (counts >= 0.02 * len(non_null)) & (counts <= 0.98 * len(non_null))
    ].tolist()
    common_values = [
        value for value in frequent_values if users[values == value].nunique() >= MIN_USERS_PER_VALUE
    ][:6]
    return ColumnProfile(
        name=name,
        role=role,
        common_values=[int(value) for value in common_values] if is_integral else common_values,
        has_nulls=has_nulls,
        has_negatives=role == "number" and bool(0.005 < (non_null < 0).mean() < 0.5),
        is_constant_per_user=bool((non_null.groupby(users).nunique() > 1).mean() < 0.02),
    )
