"""Charts of a search's score history, worker timeline and parameter importances."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stratagem.reporting.chart import Chart
from stratagem.reporting.drawing import (
    BLUE,
    LIGHT_GREY,
    RED,
    TEXT_COLOR,
    WIDE_CHART_INCHES,
    apply_chart_style,
    create_axes,
    draw_share_bars,
    export_chart,
)
from stratagem.reporting.numbers import format_metric_name
from stratagem.tuning.trial import Trial, find_improving_trials

_STATE_COLORS = {"complete": BLUE, "pruned": LIGHT_GREY, "failed": RED}


def draw_search_charts(
    trials: Sequence[Trial], metric: str, sign: int, importances: Mapping[str, float]
) -> dict[str, Chart]:
    """Return the charts `history` and `timeline`, and `importances` if there are any.

    Args:
        trials: All trials of the search.
        metric: The name of the tuning metric.
        sign: 1 if a higher score is better, and -1 otherwise.
        importances: Each parameter's importance, as a fraction.
    """
    with apply_chart_style():
        axes_by_name = {"history": _draw_history(trials, metric, sign), "timeline": _draw_timeline(trials)}
        if importances:
            axes_by_name["importances"] = draw_share_bars("What sets the best trials apart", importances)
        return {name: export_chart(axes) for name, axes in axes_by_name.items()}


def _draw_history(trials: Sequence[Trial], metric: str, sign: int) -> Axes:
    axes = _create_labeled_axes(
        "Each trial's score", "Trial", f"Cross-validated {format_metric_name(metric)}"
    )
    for on_subsample, state in sorted(
        {(trial.on_subsample, trial.state) for trial in trials if trial.finished}
    ):
        series_trials = [
            trial for trial in trials if (trial.state, trial.on_subsample) == (state, on_subsample)
        ]
        axes.plot(
            [trial.number for trial in series_trials],
            [trial.value or 0 for trial in series_trials],
            "x" if on_subsample else "o",
            color=_STATE_COLORS[state],
            markersize=4.5,
            label=state + " (subsample)" * on_subsample,
        )
    # The x axis is the trial number, so order the trials by number instead of by end time.
    trials_by_number = (trial.model_copy(update={"ended": trial.number}) for trial in trials)
    improving_trials = list(find_improving_trials(trials_by_number, sign).values())
    numbers, values = (
        [trial.number for trial in improving_trials],
        [trial.value or 0 for trial in improving_trials],
    )
    last_number = max(trial.number for trial in trials)
    axes.step(
        [*numbers, last_number],
        [*values, values[-1]],
        where="post",
        c=TEXT_COLOR,
        lw=1,
        zorder=1,
        label="best so far",
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return _add_legend(axes)


def _draw_timeline(trials: Sequence[Trial]) -> Axes:
    axes = _create_labeled_axes("The workers' time", "Seconds", "Worker")
    start_time = min(trial.started for trial in trials)
    for worker in {trial.worker for trial in trials}:
        worker_trials = [trial for trial in trials if trial.worker == worker]
        spans = [
            (trial.started - start_time, (trial.ended or trial.started) - trial.started)
            for trial in worker_trials
        ]
        colours = [_STATE_COLORS.get(trial.state, RED) for trial in worker_trials]
        axes.broken_barh(spans, (worker - 0.25, 0.5), facecolors=colours, edgecolors="white", linewidths=0.3)
    for state, colour in _STATE_COLORS.items():
        if any(trial.state == state for trial in trials):
            axes.plot([], [], "s", color=colour, label=state)
    axes.set_ylim(max(trial.worker for trial in trials) + 0.6, -0.6)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(False, axis="y")
    return _add_legend(axes)


def _create_labeled_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = create_axes(title, WIDE_CHART_INCHES, 1.9, bottom=0.86)
    axes.set(xlabel=x_label, ylabel=y_label)
    return axes


def _add_legend(axes: Axes) -> Axes:
    axes.legend(loc="upper center", bbox_to_anchor=(0.46, -0.2), ncols=3, labelspacing=0.3)
    return axes
