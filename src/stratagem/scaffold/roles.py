"""Infers which column of a table is the user id, and which is the event time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stratagem.scaffold import names
from stratagem.scaffold.days import compute_day_keys, is_time_column
from stratagem.scaffold.hints import NO_USER, MissingHintError
from stratagem.scaffold.tables import TableSample, encode_as_codes, is_number

_NEGLIGIBLE_SHARE = 0.01
_MIN_USERS = 6
"""With fewer distinct values, a column such as `customer` holds categories such as `new` and `returning`."""
_MAX_CATEGORY_COUNT = 50
"""With at most this many distinct values, a column that is not named like an id is categorical."""
_DOMINANT_CARDINALITY_RATIO = 10
_MAX_CHOICES = 12


@dataclass(frozen=True)
class ColumnChoice:
    """A selected column, and the reason that is shown to the user."""

    column: str
    reason: str


@dataclass(frozen=True)
class ColumnRoles:
    """The candidate user and time columns of a table."""

    table: TableSample

    @cached_property
    def time_columns(self) -> list[str]:
        rows = self.table.rows
        return [name for name in self.table.columns if is_time_column(rows[name], names.is_time_name(name))]

    @cached_property
    def event_time_columns(self) -> list[str]:
        """The time columns that could be the row's event time."""
        table = self.table
        return [
            name
            for name in self.time_columns
            if not names.is_non_event_name(name) and table.count_non_null(name) > len(table.rows) / 2
        ]

    @cached_property
    def user_candidates(self) -> list[str]:
        """The columns that could be user ids. A user recurs on different days, whereas an order does not."""
        candidates = _filter_if_any(
            _filter_if_any(self._identifier_columns, self.has_repeated_values), self._has_multiple_days
        )
        # If no person column recurs, this is still a table of people, even if other columns recur.
        return (
            candidates
            if not self._person_columns or set(candidates) & set(self._person_columns)
            else self._person_columns
        )

    @cached_property
    def _identifier_columns(self) -> list[str]:
        table = self.table
        return [
            name
            for name in table.columns
            if name not in self.time_columns
            and _can_be_identifier(table.rows[name])
            and table.count_distinct(name) >= (2 if names.is_id(name) else _MIN_USERS)
            and (
                names.rank_user_name(name) is not None
                or names.is_id(name)
                or not is_number(table.rows[name].type)
            )
        ]

    @cached_property
    def _person_columns(self) -> list[str]:
        return [name for name in self._identifier_columns if names.rank_user_name(name) in (0, 1)]

    @cached_property
    def recurring_id_columns(self) -> list[str]:
        """The columns with repeated values that could be user ids, including the less likely ones."""
        return [
            name
            for name in self._identifier_columns
            if self.has_repeated_values(name)
            and not names.is_non_user_name(name)
            and (_has_identifier_name(name) or self.table.count_distinct(name) > _MAX_CATEGORY_COUNT)
        ]

    @cached_property
    def user(self) -> ColumnChoice | None:
        """The user column, or None unless both its name and its values single it out."""
        ranks = {
            name: rank for name in self.user_candidates if (rank := names.rank_user_name(name)) is not None
        }
        if not ranks or (
            min(ranks.values()) > 0 and any(names.rank_user_name(name) == 0 for name in self._person_columns)
        ):
            return None
        rank = min(ranks.values())
        best = min((name for name in ranks if ranks[name] == rank), key=lambda name: not names.is_id(name))
        tied_columns = [
            name
            for name in self.user_candidates
            if ranks.get(name) == rank or (rank == 2 and names.is_id(name))
        ]
        if not all(self._is_alias(name, best) for name in tied_columns):
            return None
        if not names.is_id(best):
            # Prefer an equivalent id column: two users may later have the same name, but not the same id.
            equivalent_ids = (
                name for name in self._person_columns if names.is_id(name) and self._is_one_to_one(name, best)
            )
            best = next(equivalent_ids, best)
        if any(
            self._is_competing_candidate(name, best)
            for name in self.recurring_id_columns
            if name != best and name in self.user_candidates
        ):
            return None
        return ColumnChoice(best, "named like a user" if rank < 2 else "the only id that could be a user's")

    def _is_competing_candidate(self, name: str, best: str) -> bool:
        """Return whether the values favour the column `name` over `best`, the column with the best name."""
        if names.is_staff_name(best) and not self.is_constant_per_user(name, best):
            return True
        ratio = self.table.count_distinct(name) / self.table.count_distinct(best)
        if names.is_id(best):
            return name in self._person_columns and ratio > _DOMINANT_CARDINALITY_RATIO
        if _has_identifier_name(name):
            return ratio > (_DOMINANT_CARDINALITY_RATIO if names.is_user_asset_name(name) else 1)
        return self.table.count_distinct(best) <= _MAX_CATEGORY_COUNT and ratio > _DOMINANT_CARDINALITY_RATIO

    def _is_one_to_one(self, name: str, other: str) -> bool:
        return self.table.count_distinct(name) == self.table.count_distinct(
            other
        ) and self.is_constant_per_user(name, other)

    def build_user_hint_error(self, *, allow_no_user: bool = False) -> MissingHintError:
        """Return the error that asks for `--user`. `allow_no_user` adds `none` to the choices."""
        ranked_columns = sorted(
            self._identifier_columns,
            key=lambda name: (
                name not in self.user_candidates,
                names.rank_user_name(name) is None,
                not names.is_id(name),
            ),
        )
        user_like_columns = [name for name in ranked_columns if names.rank_user_name(name) is not None]
        finding = (
            "has several columns that could be users"
            if len(user_like_columns) > 1
            else "has no column that is clearly a user id"
        )
        return MissingHintError(
            "user",
            f"{self.table.display_path} {finding}.",
            "Which column is the user id"
            + f", or `{NO_USER}` if the rows are unrelated" * allow_no_user
            + "?",
            [*(ranked_columns[:_MAX_CHOICES] or self.table.columns), *[NO_USER] * allow_no_user],
        )

    def has_repeated_values(self, name: str) -> bool:
        return self.table.count_distinct(name) < (1 - _NEGLIGIBLE_SHARE) * self.table.count_non_null(name)

    def is_constant_per_user(self, name: str, user: str) -> bool:
        """Return whether the column `name` has one value for almost every `user` that has several rows."""
        return (
            _compute_varying_share(self.table.get_codes(user), self.table.get_codes(name))
            <= _NEGLIGIBLE_SHARE
        )

    def list_varying_times(self, user: str) -> list[str]:
        """Return the event time columns that vary among the rows of one `user`."""
        return [name for name in self.event_time_columns if not self.is_constant_per_user(name, user)]

    def choose_time_column(self, user: str) -> ColumnChoice:
        """Return the event time column, given the `user` column. Raise `MissingHintError` if it is ambiguous."""
        varying_times = (
            self.list_varying_times(user) if self.has_repeated_values(user) else self.event_time_columns
        )
        candidates = _filter_if_any(
            _filter_if_any(varying_times, lambda name: not names.is_other_event_name(name)),
            names.is_event_name,
        )
        if candidates and all(self._has_same_days(name, candidates[0]) for name in candidates[1:]):
            best = max(candidates, key=self.table.count_distinct)
            if len(self.time_columns) == 1:
                return ColumnChoice(best, "the only column of times")
            constant_times = [name for name in self.event_time_columns if name not in varying_times]
            reasons = [
                f"`{name}` {'never changes for a user' if name in constant_times else 'is less likely'}"
                for name in self.time_columns
                if name != best
            ]
            return ColumnChoice(best, ", ".join(reasons))
        finding = "has several columns of times"
        if not candidates:
            finding = f"has no time that changes from one row of a `{user}` to the next, as an event's would"
        raise MissingHintError(
            "time",
            f"{self.table.display_path} {finding}.",
            "Which column is the event time?",
            candidates or self.time_columns,
        )

    @cached_property
    def _day_codes(self) -> dict[str, NDArray[np.int64]]:
        return {
            name: encode_as_codes(compute_day_keys(self.table.rows[name])) for name in self.event_time_columns
        }

    def _has_multiple_days(self, name: str) -> bool:
        return any(
            _compute_varying_share(self.table.get_codes(name), days) > _NEGLIGIBLE_SHARE
            for days in self._day_codes.values()
        )

    def _has_same_days(self, first: str, second: str) -> bool:
        is_equal = pc.equal(
            compute_day_keys(self.table.rows[first]), compute_day_keys(self.table.rows[second])
        )
        return bool(pc.all(is_equal).as_py())

    def _is_alias(self, name: str, user: str) -> bool:
        """Return whether the column `name` also identifies users, like an email address. It need not be unique."""
        return name == user or (
            self.is_constant_per_user(name, user)
            and self.table.count_distinct(name) > self.table.count_distinct(user) / 2
        )


def _has_identifier_name(name: str) -> bool:
    return names.is_id(name) or names.rank_user_name(name) is not None


def _can_be_identifier(values: pa.ChunkedArray) -> bool:
    if pa.types.is_floating(values.type):
        return bool(pc.all(pc.or_(pc.equal(pc.floor(values), values), pc.is_nan(values))).as_py())
    return not (pa.types.is_boolean(values.type) or pa.types.is_temporal(values.type))


def _filter_if_any(columns: Sequence[str], predicate: Callable[[str], bool]) -> list[str]:
    """Return the `columns` that satisfy `predicate`, or all of them if none does."""
    return list(filter(predicate, columns)) or list(columns)


def _compute_varying_share(groups: NDArray[np.int64], values: NDArray[np.int64]) -> float:
    """Return the share of multi-row groups that have several values. Negative codes are ignored."""
    is_valid = (groups >= 0) & (values >= 0)
    groups, values = groups[is_valid], values[is_valid]
    group_sizes = np.bincount(groups)
    representatives = np.zeros(len(group_sizes), np.int64)
    representatives[groups] = values
    return len(np.unique(groups[values != representatives[groups]])) / max(int((group_sizes > 1).sum()), 1)
