"""Lays out the report's slice tables: one per entry of `slices`, with a gain column per reference model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stratagem.evaluation.results import Estimate, Evaluation, Slice
from stratagem.reporting.contents import RunResult
from stratagem.reporting.verdict import GainOutcome, classify_gain
from stratagem.spec.privacy import MIN_USERS_PER_VALUE

MAX_VISIBLE_SLICES = 8
"""Per table. Further slices are collapsed, unless the model is worse than the champion in them."""


@dataclass(frozen=True)
class GainScale:
    """The horizontal axis of a gain column, centred on zero."""

    max_gain: float
    """The absolute gain at either end of the axis."""

    def to_percent(self, gain: float) -> float:
        """Return the position of `gain`, as a percentage of the axis from its left end."""
        return round(50 + 50 * min(max(gain / self.max_gain, -1), 1), 1)


@dataclass(frozen=True)
class GainColumn:
    """The model's gains over one reference model."""

    reference_model: str
    gains: dict[str, Estimate]
    """By slice name."""
    outcome_counts: Counter[GainOutcome]
    """The number of slices with each outcome, among those that have an interval."""

    def compute_scale(self, slices: Sequence[Slice]) -> GainScale:
        """Return a scale that contains the intervals of `slices`.

        A slice that is too small for an interval may be an outlier, so it counts only if no slice has one.
        """
        gains = [self.gains[data_slice.name] for data_slice in slices if data_slice.name in self.gains]
        bounds = [bound for gain in gains for bound in (gain.low, gain.high) if bound is not None]
        bounds = bounds or [gain.value for gain in gains if gain.value is not None]
        return GainScale(1.05 * max(map(abs, bounds), default=0) or 1)


@dataclass(frozen=True)
class SliceTable:
    """The slices of one entry of `slices`."""

    title: str
    visible: list[Slice]
    collapsed: list[Slice]

    def get_slice_value(self, data_slice: Slice) -> str:
        return data_slice.name.removeprefix(f"{self.title}: ")


def build_gain_columns(result: RunResult) -> list[GainColumn]:
    """Return columns for the control model and the champion. The baseline replaces either if it is missing."""
    evaluations = {"baseline": result.evaluation}
    if "control" in result.evaluation.overall.rivals:
        evaluations["control"] = result.evaluation
    if result.against_champion:
        evaluations["champion"] = result.against_champion
    return [
        _build_gain_column(reference_model, evaluation, result.metric)
        for reference_model, evaluation in list(evaluations.items())[-2:]
    ]


def build_slice_tables(result: RunResult, titles: Sequence[str]) -> list[SliceTable]:
    """Return a table for each of `titles`, which are the entries of the experiment's `slices`."""
    champion_slices = result.against_champion.slices if result.against_champion else []
    regressed_names = {
        data_slice.name
        for data_slice in champion_slices
        if classify_gain(data_slice.rivals["champion"].gains[result.metric]) == "worse"
    }
    tables = {title: SliceTable(title, [], []) for title in titles}
    for data_slice in result.evaluation.slices:
        # An earlier release's evaluation may name a value that identifies a user.
        if data_slice.users < MIN_USERS_PER_VALUE and not data_slice.is_remainder:
            continue
        # Only its name links a slice to its title, and one title may be a prefix of another.
        table = tables[max((title for title in titles if data_slice.name.startswith(f"{title}: ")), key=len)]
        if len(table.visible) < MAX_VISIBLE_SLICES or data_slice.name in regressed_names:
            table.visible.append(data_slice)
        else:
            table.collapsed.append(data_slice)
    return list(tables.values())


def _build_gain_column(reference_model: str, evaluation: Evaluation, metric: str) -> GainColumn:
    gains = {
        data_slice.name: data_slice.rivals[reference_model].gains[metric]
        for data_slice in (evaluation.overall, *evaluation.slices)
    }
    outcome_counts = Counter(classify_gain(gains[data_slice.name]) for data_slice in evaluation.slices)
    del outcome_counts["unknown"]
    return GainColumn(reference_model, gains, outcome_counts)
