"""Assigns each table its role in the project: events, user state, labelled examples or a lookup table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.catalog.partitions import DayCount, PartitionStats
from stratagem.errors import InputError, format_unknown_name
from stratagem.facts.freshness import compute_freshness
from stratagem.scaffold import names
from stratagem.scaffold.days import DayArray, needs_format, read_days
from stratagem.scaffold.hints import NO_USER, InitHints, MissingHintError, to_cli_flag
from stratagem.scaffold.roles import ColumnChoice, ColumnRoles
from stratagem.scaffold.tables import TableSample, is_number
from stratagem.spec.time import get_today
from stratagem.sql.quoting import quote_identifier

_USER_SPECIFIED_REASON = "as you said"


@dataclass(frozen=True)
class SourceDraft:
    """A source to generate, with its inferred settings."""

    roles: ColumnRoles
    user: ColumnChoice | None = None
    time: ColumnChoice | None = None
    days: DayArray | None = None
    """The day of each row. NaT where the time is null, today or in the future."""
    time_format: str | None = None
    quiet_days: int | None = None
    note: str | None = None

    @property
    def table(self) -> TableSample:
        return self.roles.table

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def key_columns(self) -> list[str]:
        """The names of the user and time columns."""
        return [choice.column for choice in (self.user, self.time) if choice]

    def to_column_sql(self, column: str) -> str:
        """Return the SQL expression that refers to `column`."""
        if column not in self.table.top_level_columns:
            return ".".join(
                part if part.isidentifier() else quote_identifier(part) for part in column.split(".")
            )
        # An unquoted name always resolves to its column, but Spark would substitute a `${X}` inside backticks.
        return (
            column
            if (column.isidentifier() and column.isascii()) or "${" in column
            else quote_identifier(column)
        )

    @cached_property
    def daily_counts(self) -> PartitionStats:
        """The row count of each day, as capture will compute it."""
        assert self.days is not None
        days, row_counts = np.unique(self.days[~np.isnat(self.days)], return_counts=True)
        day_starts_us = days.astype("datetime64[us]").astype(np.int64).tolist()
        return PartitionStats(
            days={
                day: DayCount(rows=count, no_user=0, first=start, last=start)
                for day, count, start in zip(days.tolist(), row_counts.tolist(), day_starts_us, strict=True)
            }
        )

    @property
    def date_range(self) -> tuple[date, date]:
        return min(self.daily_counts.days), max(self.daily_counts.days)


def choose_sources(tables: Sequence[TableSample], hints: InitHints) -> list[SourceDraft]:
    """Return a source for each table. The first is the primary source, which provides the label."""
    _require_columns(tables, hints)
    table_roles = [
        ColumnRoles(table)
        for table in sorted(tables, key=lambda table: -len(table.rows) / table.sampled_fraction)
    ]
    primary = (
        _choose_labeled_source(table_roles, hints)
        if hints.label
        else _choose_event_source(table_roles, hints)
    )
    secondary_sources = [
        _build_secondary_source(primary, roles, hints) for roles in table_roles if roles is not primary.roles
    ]
    return [primary, *(_add_same_columns_note(source, primary) for source in secondary_sources)]


def _add_same_columns_note(source: SourceDraft, primary: SourceDraft) -> SourceDraft:
    if set(source.table.columns) != set(primary.table.columns):
        return source
    note = f"It has the columns of `{primary.name}`. If they are one table, list both in one `path`."
    return replace(source, note=" ".join(filter(None, [source.note, note])))


def _require_columns(tables: Sequence[TableSample], hints: InitHints) -> None:
    users = [name for name in hints.user if not (name == NO_USER and hints.label)]
    names_by_option = {"user": users, "time": hints.time, "label": filter(None, [hints.label])}
    for option, column_names in names_by_option.items():
        for name in column_names:
            if not any(table.find_column(name) for table in tables):
                columns = (column for table in tables for column in table.columns)
                raise InputError(
                    f"{to_cli_flag(option)}: there is {format_unknown_name('column', name, columns)}"
                )


def _choose_user_column(roles: ColumnRoles, hints: InitHints) -> ColumnChoice | None:
    hinted_column = roles.table.find_column(*hints.user)
    return ColumnChoice(hinted_column, _USER_SPECIFIED_REASON) if hinted_column else roles.user


def _has_time(roles: ColumnRoles, hints: InitHints) -> bool:
    return bool(roles.table.find_column(*hints.time) or roles.event_time_columns)


def _choose_event_source(table_roles: Sequence[ColumnRoles], hints: InitHints) -> SourceDraft:
    """Return a source for the largest table that has an event time and recurring users."""

    def rank_table(roles: ColumnRoles) -> tuple[bool, bool]:
        user = _choose_user_column(roles, hints)
        return _has_time(roles, hints), bool(user and roles.has_repeated_values(user.column))

    roles = max(table_roles, key=rank_table)
    table, user = roles.table, _choose_user_column(roles, hints)
    if not _has_time(roles, hints):
        raise build_label_hint_error(table, "has no event time column (if it has one, name it with --time)")
    if user is None:
        raise roles.build_user_hint_error()
    if not roles.has_repeated_values(user.column) and table.sampled_fraction == 1:
        raise build_label_hint_error(
            table, f"has one row for each `{user.column}` (if that is not the user id, pass --user)"
        )
    return _build_timed_source(roles, user, hints, is_only_table=len(table_roles) == 1)


def build_label_hint_error(table: TableSample, reason: str) -> MissingHintError:
    """Return the error that asks for `--label`, suggesting two-valued columns and the last columns first."""
    choices = sorted(table.columns, key=lambda name: table.count_distinct(name) == 2)[::-1]
    finding = f"{table.display_path} {reason}, so its rows can serve only as examples that carry their label."
    return MissingHintError("label", finding, "Which column should the model predict?", choices[:20])


def _choose_labeled_source(table_roles: Sequence[ColumnRoles], hints: InitHints) -> SourceDraft:
    """Return a source for the table that has the label column.

    If its users recur, in it or in other tables, each row is an example at its own time.
    """
    roles = next(candidate for candidate in table_roles if candidate.table.find_column(hints.label or ""))
    user, is_only_table = _choose_user_column(roles, hints), len(table_roles) == 1
    if NO_USER in hints.user and not roles.table.find_column(*hints.user):
        if roles.table.find_column(*hints.time):
            raise InputError(
                f"--time: rows with no user have no history. Remove --time or `--user {NO_USER}`."
            )
        return SourceDraft(roles, note="Each row is an example.")
    if roles.table.find_column(*hints.time):
        if user is None:
            raise roles.build_user_hint_error()
        return _build_timed_source(roles, user, hints, is_only_table=is_only_table)
    if user is None:
        if hints.horizon and roles.event_time_columns:
            raise roles.build_user_hint_error()
        # Under a random split, a recurring user's later rows would leak into earlier examples.
        if any(
            names.rank_user_name(name) in (0, 1) and roles.has_repeated_values(name)
            for name in roles.user_candidates
        ) or any(
            not roles.is_constant_per_user(time, name)
            for name in roles.recurring_id_columns
            for time in roles.event_time_columns
        ):
            raise roles.build_user_hint_error(allow_no_user=True)
        return SourceDraft(roles, note="Each row is an example.")
    has_recurring_users = roles.has_repeated_values(user.column)
    varying_times = roles.list_varying_times(user.column)
    own_times = [name for name in roles.event_time_columns if not names.is_other_event_name(name)]
    if varying_times if has_recurring_users else (own_times and not is_only_table):
        return _build_timed_source(roles, user, hints, is_only_table=is_only_table)
    return SourceDraft(roles, user, note="Each row is an example.")


def _build_timed_source(
    roles: ColumnRoles, user: ColumnChoice, hints: InitHints, *, is_only_table: bool
) -> SourceDraft:
    table = roles.table
    hinted_column = table.find_column(*hints.time)
    time = (
        ColumnChoice(hinted_column, _USER_SPECIFIED_REASON)
        if hinted_column
        else roles.choose_time_column(user.column)
    )
    time_format = hints.time_format if is_only_table or needs_format(table.rows[time.column]) else None
    days = read_days(table, time.column, time_format)
    days = np.where(days < np.datetime64(get_today(hints.timezone)), days, np.datetime64("NaT", "D"))
    if np.isnat(days[table.get_codes(user.column) >= 0]).all():
        raise InputError(
            f"No row of {table.display_path} has both a `{user.column}` and a `{time.column}` before today."
        )
    return SourceDraft(roles, user, time, days, time_format)


def _build_secondary_source(primary: SourceDraft, roles: ColumnRoles, hints: InitHints) -> SourceDraft:
    """Return a source for another table. It provides features if it has the users of `primary`."""
    table = roles.table
    if not (primary.user and primary.time):
        return SourceDraft(
            roles, note=f"Not used, since the rows of `{primary.name}` have no user and time to match."
        )
    if hinted_column := table.find_column(*hints.user):
        user = ColumnChoice(hinted_column, _USER_SPECIFIED_REASON)
    elif shared_column := _find_shared_user_column(primary, roles):
        user = ColumnChoice(shared_column, f"it has the users of `{primary.name}`")
    else:
        return SourceDraft(
            roles, note=f"Not used, since it has no users of `{primary.name}`. An `sql` source can join it."
        )
    has_recurring_users = roles.has_repeated_values(user.column)
    varying_times = roles.list_varying_times(user.column)
    # A profile table holds current values. Dating its rows by sign-up time would leak later changes.
    if table.find_column(*hints.time) or (
        varying_times
        if has_recurring_users
        else any(map(names.is_generic_time_name, roles.event_time_columns))
    ):
        return _add_quiet_period(_build_timed_source(roles, user, hints, is_only_table=False), primary, hints)
    if has_recurring_users:
        return SourceDraft(
            roles, note="Not used, since its rows have no time. An `sql` source can join it to one."
        )
    note = "It holds users' current state, so it gives no features. If it never changes, add `static: true`."
    return SourceDraft(roles, user, note=note)


def _find_shared_user_column(primary: SourceDraft, roles: ColumnRoles) -> str | None:
    assert primary.user
    table, same_name_column = roles.table, roles.table.find_column(primary.user.column)
    if same_name_column and min(table.sampled_fraction, primary.table.sampled_fraction) < 1:
        return same_name_column

    def get_distinct_ids(table: TableSample, name: str) -> pa.Array:
        return table.rows[name].drop_null().unique().cast(pa.string())

    primary_ids = get_distinct_ids(primary.table, primary.user.column)
    for name in filter(None, [same_name_column, roles.user.column if roles.user else None]):
        # Sequential ids of unrelated entities overlap, so a numeric column's name must match too.
        has_matching_name = (
            name == same_name_column
            or names.rank_user_name(name) == 0
            or names.is_user_table_key(table.name, name)
        )
        if (has_matching_name or not is_number(table.rows[name].type)) and pc.any(
            pc.is_in(get_distinct_ids(table, name), primary_ids)
        ).as_py():
            return name
    return None


def _add_quiet_period(source: SourceDraft, primary: SourceDraft, hints: InitHints) -> SourceDraft:
    """Set `quiet_days` if `source` ends before `primary`, since it would otherwise hold back the frontier."""
    freshness = compute_freshness([source.daily_counts], None, hints.timezone)
    if (
        source.table.sampled_fraction < 1
        or not freshness
        or (primary.date_range[1] - freshness.fresh_until).days < 1
    ):
        return source
    quiet_days = (primary.date_range[1] - source.date_range[1]).days + 2
    return replace(
        source,
        quiet_days=quiet_days,
        note=f"It ends before `{primary.name}` does, so `quiet` allows that gap.",
    )
