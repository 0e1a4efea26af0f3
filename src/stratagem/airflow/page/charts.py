"""Computes stacked bar charts of a cohort's history, as polygons that the template renders as scalable SVG."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from stratagem.workflows.overview import CohortDay

_MAX_SERIES = 6


@dataclass(frozen=True)
class ChartSeries:
    label: str
    colour: str
    """A CSS class of the style sheet."""
    points: str
    """The `points` attribute of an SVG polygon."""


@dataclass(frozen=True)
class CohortChart:
    title: str
    top_label: str
    bottom_label: str
    """`top_label` and `bottom_label` label the ends of the vertical axis."""
    series: list[ChartSeries]
    tooltips: list[tuple[float, float, str]]
    """The left edge, width and tooltip text of each day's bar."""


def build_cohort_charts(days: Sequence[CohortDay], colours: dict[str, dict[str, str]]) -> list[CohortChart]:
    """Return the charts of size, turnover and each attribute's mix, in a 100 by 100 coordinate space.

    Args:
        days: The cohort's snapshots in date order.
        colours: CSS class by attribute and value. It is updated in place, so that cohorts use the same colours.
    """
    edges = _compute_bar_edges(days)
    attributes = next((snapshot.profile.mix for snapshot in reversed(days) if snapshot.profile), {})
    mix_charts = (_build_mix_chart(days, edges, name, colours.setdefault(name, {})) for name in attributes)
    return list(
        filter(None, [_build_size_chart(days, edges), _build_turnover_chart(days, edges), *mix_charts])
    )


def _compute_bar_edges(days: Sequence[CohortDay]) -> list[float]:
    """Return the bars' x coordinates. Each bar extends back to the previous snapshot, so the time axis is linear."""
    gaps = [(current.day - previous.day).days for previous, current in pairwise(days)]
    ends = list(accumulate([min(gaps, default=1), *gaps], initial=0))
    return [round(100 * end / ends[-1], 2) for end in ends]


def _build_size_chart(days: Sequence[CohortDay], edges: Sequence[float]) -> CohortChart:
    max_member_count = max(1, *(snapshot.member_count for snapshot in days))
    outline = _format_polygon_points(
        edges, [0] * len(days), [snapshot.member_count / max_member_count for snapshot in days]
    )
    tooltips = _build_tooltips(days, edges, [f"{snapshot.member_count:,} members" for snapshot in days])
    return CohortChart(
        "Size", f"{max_member_count:,}", "0", [ChartSeries("members", "c0", outline)], tooltips
    )


def _build_turnover_chart(days: Sequence[CohortDay], edges: Sequence[float]) -> CohortChart | None:
    profiles = [
        snapshot.profile if snapshot.profile and snapshot.profile.since else None for snapshot in days
    ]
    if not any(profiles):
        return None
    # Rates are per day, so that a week between two snapshots does not appear as a spike.
    rates = [
        (profile.joined / (gap_days := (snapshot.day - profile.since).days), profile.left / gap_days)
        if profile and profile.since
        else (0, 0)
        for snapshot, profile in zip(days, profiles, strict=True)
    ]
    max_rate, middle = max(1, math.ceil(max(map(max, rates)))), [0.5] * len(days)
    joined = [0.5 + rate / max_rate / 2 for rate, _ in rates]
    left = [0.5 - rate / max_rate / 2 for _, rate in rates]
    series = [ChartSeries("joined", "c2", _format_polygon_points(edges, middle, joined))]
    series += [ChartSeries("left", "c1", _format_polygon_points(edges, left, middle))]
    tooltip_texts = [
        f"{profile.joined:,} joined and {profile.left:,} left since {profile.since}"
        if profile
        else "not counted"
        for profile in profiles
    ]
    return CohortChart(
        "Turnover a day",
        f"+{max_rate:,}",
        f"\N{MINUS SIGN}{max_rate:,}",
        series,
        _build_tooltips(days, edges, tooltip_texts),
    )


def _build_mix_chart(
    days: Sequence[CohortDay], edges: Sequence[float], attribute: str, colours: dict[str, str]
) -> CohortChart | None:
    counts: list[Mapping[str, int]] = [
        snapshot.profile.mix.get(attribute, {}) if snapshot.profile else {} for snapshot in days
    ]
    totals = sum(map(Counter, counts), Counter[str]())
    if not (values := [value for value, _ in totals.most_common(_MAX_SERIES)]):
        return None
    shares = [
        [value_counts.get(value, 0) / max(1, snapshot.member_count) for value in values]
        for snapshot, value_counts in zip(days, counts, strict=True)
    ]
    levels = list(zip(*(accumulate(day_shares, initial=0.0) for day_shares in shares), strict=True))
    series = [
        ChartSeries(value, colour, _format_polygon_points(edges, levels[index], levels[index + 1]))
        for index, (value, colour) in enumerate(_assign_colours(values, colours).items())
    ]
    top_levels = [float(bool(value_counts)) for value_counts in counts]
    if any(top - level > 1e-9 for top, level in zip(top_levels, levels[-1], strict=True)):
        series.append(ChartSeries("others", "rest", _format_polygon_points(edges, levels[-1], top_levels)))
    tooltip_texts = [
        ", ".join(f"{value} {share:.1%}" for value, share in zip(values, day_shares, strict=True) if share)
        or "not counted"
        for day_shares in shares
    ]
    return CohortChart(
        f"Mix by {attribute}", "100%", "0", series, _build_tooltips(days, edges, tooltip_texts)
    )


def _assign_colours(values: Sequence[str], previous_colours: dict[str, str]) -> dict[str, str]:
    """Return a CSS class for each value, and record it in `previous_colours`.

    A value keeps its previous class unless an earlier one of `values` has the same class.
    """
    value_by_colour = {
        previous_colours[value]: value for value in reversed(values) if value in previous_colours
    }
    retained_colours = {value: colour for colour, value in value_by_colour.items()}
    unused_colours = (
        colour for index in range(_MAX_SERIES) if (colour := f"c{index}") not in value_by_colour
    )
    assigned_colours = {value: retained_colours.get(value) or next(unused_colours) for value in values}
    previous_colours |= assigned_colours
    return assigned_colours


def _format_polygon_points(edges: Sequence[float], low: Sequence[float], high: Sequence[float]) -> str:
    def format_step_points(levels: Sequence[float]) -> list[str]:
        return [
            f"{x:g},{100 - 100 * level:.1f}"
            for bar_edges, level in zip(pairwise(edges), levels, strict=True)
            for x in bar_edges
        ]

    return " ".join([*format_step_points(high), *reversed(format_step_points(low))])


def _build_tooltips(
    days: Sequence[CohortDay], edges: Sequence[float], tooltip_texts: Sequence[str]
) -> list[tuple[float, float, str]]:
    return [
        (left, round(right - left, 2), f"{snapshot.day}: {text}")
        for snapshot, (left, right), text in zip(days, pairwise(edges), tooltip_texts, strict=True)
    ]
