"""Proposes candidate measures for a source, from its profile."""

import re
from itertools import zip_longest
from typing import Any

from stratagem.datasets.naming import generate_unique_name
from stratagem.datasets.profile import ColumnProfile, SourceProfile
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.time import Duration
from stratagem.sql.quoting import quote_identifier_if_needed, to_sql_literal

type MeasureFamily = dict[str, MeasureSpec]
"""Measures that are selected or dropped together, because the last may be derived from the others."""

_CANDIDATE_WINDOWS = list(
    map(Duration.parse, ("1h", "6h", "1d", "3d", "7d", "30d", "90d", "365d", "1095d", "3650d"))
)
_WINDOW_COUNT = 4
_QUANTITY_PATTERN, _PRICE_PATTERN = (
    re.compile("quantity|qty|units", re.IGNORECASE),
    re.compile("price", re.IGNORECASE),
)


def choose_windows(profile: SourceProfile, horizon: Duration | None) -> list[Duration]:
    """Return up to four windows, from about the gap between a user's sessions to many times that gap.

    The length of the history limits them, and a long `horizon` allows longer ones.
    """
    gap_seconds = profile.session_gap_seconds or profile.history_seconds / 30
    max_seconds = max(80 * gap_seconds, 16 * horizon.seconds if horizon else 0)
    windows = [
        window
        for window in _CANDIDATE_WINDOWS
        if gap_seconds * 0.6 <= window.seconds <= min(max_seconds, profile.history_seconds)
    ]
    windows = windows or [
        min(_CANDIDATE_WINDOWS, key=lambda window: abs(window.seconds - profile.history_seconds / 2))
    ]
    indices = (round(index * (len(windows) - 1) / (_WINDOW_COUNT - 1)) for index in range(_WINDOW_COUNT))
    return [windows[index] for index in dict.fromkeys(indices)]


class MeasureProposer:
    """Proposes uniquely named measures for one source."""

    def __init__(self, source: str, profile: SourceProfile, label: LabelSpec, used_names: set[str]) -> None:
        """Keep a reference to `used_names`, to which the name of each proposed measure is added."""
        self._source, self._profile, self._label, self._used_names = source, profile, label, used_names
        self._name_by_measure: dict[MeasureSpec, str] = {}
        self._windows = choose_windows(profile, label.horizon)

    def propose_tiers(self) -> list[list[MeasureFamily]]:
        """Return tiers of measure families, in descending order of expected importance."""
        columns = self._profile.columns
        latest_values = [
            self._build_aggregate("last", column.name) for column in columns if column.role != "id"
        ]
        if self._profile.is_state:
            return [latest_values]
        if not self._profile.has_repeat_users:
            return [[self._build_aggregate("days_since_first"), *latest_values]]
        varying_columns = [column for column in columns if not column.is_constant_per_user]
        return [
            [*self._propose_activity(), *self._propose_label_history(), *self._propose_spend()],
            [*map(self._propose_summary, varying_columns), *latest_values],
            merge_round_robin([self._propose_shares(column) for column in varying_columns]),
            merge_round_robin(
                [self._propose_statistics(column) for column in varying_columns if column.role == "number"]
            ),
        ]

    def _propose_activity(self) -> list[MeasureFamily]:
        day = f"to_date({self._profile.time_column})"
        counts = self._build_aggregate("count", window=self._windows)
        first, last = self._build_aggregate("days_since_first"), self._build_aggregate("days_since_last")
        activity_count = (
            self._build_aggregate("count_distinct", day, name=["active_days"])
            if self._profile.has_bursts
            else None
        )
        activity_count = activity_count or self._build_aggregate("count", name=["total"])
        families = [
            counts,
            last,
            self._build_derived("pace", "{} / ({} + 1)", activity_count, first),
            self._build_derived("overdue", "{} * {} / ({} + 1)", last, activity_count, first),
        ]
        if self._profile.has_bursts and (days := [window for window in self._windows if window.days > 1]):
            families.append(self._build_aggregate("count_distinct", day, window=days, name=["days"]))
        if len(self._windows) > 1:
            short_window, long_window = self._windows[-2:]
            families.append(
                self._build_derived("trend", f"{{0}}_{short_window} / {{0}}_{long_window}", counts)
            )
        return families

    def _propose_label_history(self) -> list[MeasureFamily]:
        """Propose a derived label's own aggregation over past windows."""
        label = self._label
        if label.source != self._source or not label.agg or not (label.where or label.of):
            return []
        agg = "count" if label.agg in ("any", "none") and not label.of else label.agg
        return [
            self._build_aggregate(agg, label.of, where=label.where, window=self._windows, name=["as_label"]),
            self._build_aggregate(
                "days_since_last", label.of, where=label.where, name=["as_label_days_since"]
            ),
        ]

    def _propose_spend(self) -> list[MeasureFamily]:
        """Propose the sum of quantity times price, if the source has exactly one column of each."""
        numeric_columns = [column.name for column in self._profile.columns if column.role == "number"]
        factors = [
            list(filter(pattern.search, numeric_columns)) for pattern in (_QUANTITY_PATTERN, _PRICE_PATTERN)
        ]
        if any(len(matching_columns) != 1 for matching_columns in factors):
            return []
        product = " * ".join(f"double({quote_identifier_if_needed(name)})" for [name] in factors)
        return [self._build_aggregate("sum", product, window=self._windows, name=["spend"])]

    def _propose_summary(self, column: ColumnProfile) -> MeasureFamily:
        if column.role in ("number", "flag"):
            return self._build_aggregate("mean", column.name, window=self._windows)
        return self._build_aggregate("count_distinct", column.name, window=self._windows[-2:])

    def _propose_shares(self, column: ColumnProfile) -> list[MeasureFamily]:
        sql, conditions = quote_identifier_if_needed(column.name), {}
        if column.has_nulls:
            conditions["null"] = f"{sql} IS NULL"
        if column.has_negatives:
            conditions["negative"] = f"{sql} < 0"
        if column.role == "category":
            conditions |= {value: f"{sql} = {to_sql_literal(value)}" for value in column.common_values}
        families = [
            self._build_aggregate(
                "mean", condition, window=self._windows[-2:], name=[column.name, name_part, "share"]
            )
            for name_part, condition in conditions.items()
        ]
        if column.role == "flag":
            name = [column.name, "days_since"]
            families.append(self._build_aggregate("days_since_last", where=f"boolean({sql})", name=name))
        return families

    def _propose_statistics(self, column: ColumnProfile) -> list[MeasureFamily]:
        return [
            self._build_aggregate(agg, column.name, window=self._windows[-1:])
            for agg in ("sum", "max", "min", "std")
        ]

    def _build_aggregate(
        self, agg: str, of: str | None = None, *, name: list[Any] | None = None, **options: Any
    ) -> MeasureFamily:
        fields = {key: value for key, value in {"of": of, **options}.items() if value}
        measure = MeasureSpec.model_validate({"source": self._source, "agg": agg, **fields})
        return self._assign_name(name or [*filter(None, [of]), agg], measure)

    def _build_derived(self, name: str, template: str, *families: MeasureFamily) -> MeasureFamily:
        expr = template.format(
            *(quote_identifier_if_needed(input_name) for family in families for input_name in family)
        )
        inputs = {input_name: measure for family in families for input_name, measure in family.items()}
        return inputs | self._assign_name([name], MeasureSpec(expr=expr))

    def _assign_name(self, words: list[Any], measure: MeasureSpec) -> MeasureFamily:
        if measure not in self._name_by_measure:
            stems = [
                name.removesuffix(suffix) for suffix in measure.get_windows() for name in self._used_names
            ]
            self._name_by_measure[measure] = generate_unique_name(
                [self._source, *words], [*self._used_names, *stems]
            )
            self._used_names |= {
                self._name_by_measure[measure] + suffix for suffix in ["", *measure.get_windows()]
            }
        return {self._name_by_measure[measure]: measure}


def merge_round_robin(family_lists: list[list[MeasureFamily]]) -> list[MeasureFamily]:
    """Return the first family of each list, then the second, and so on, so that a limit affects all lists equally."""
    return [family for round_families in zip_longest(*family_lists) for family in round_families if family]
