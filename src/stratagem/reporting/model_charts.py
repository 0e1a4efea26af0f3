"""Charts of a model's evaluation curves and feature importances."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from stratagem.evaluation.results import Curve
from stratagem.reporting.chart import Chart
from stratagem.reporting.drawing import (
    LIGHT_GREY,
    PALETTE,
    apply_chart_style,
    create_axes,
    draw_share_bars,
    export_chart,
    truncate_label,
)

_CHART_LABELS = {
    "calibration": ("Calibration", "Mean prediction", "Mean label"),
    "roc": ("ROC", "False positive rate", "True positive rate"),
    "precision_recall": ("Precision and recall", "Recall", "Precision"),
}
_LEGEND_LINE_INCHES = 0.185


def draw_model_charts(
    curves: Mapping[str, Sequence[Curve]], importances: Mapping[str, float]
) -> dict[str, Chart]:
    """Return a chart for each key of `curves`, and one named `importance` if there are `importances`."""
    with apply_chart_style():
        axes_by_name = {
            curve_type: _draw_curves(curve_type, class_curves, curves["calibration"])
            for curve_type, class_curves in curves.items()
        }
        if importances:
            axes_by_name["importance"] = draw_share_bars("Importance of the features", importances)
        return {name: export_chart(axes) for name, axes in axes_by_name.items()}


def _draw_curves(curve_type: str, curves: Sequence[Curve], all_class_curves: Sequence[Curve]) -> Axes:
    """Draw `curves`. Colours follow `all_class_curves`, so a class has the same colour in every chart."""
    title, x_label, y_label = _CHART_LABELS[curve_type]
    colours = dict(zip((curve.name for curve in all_class_curves), PALETTE, strict=False))
    has_legend = len(all_class_curves) > 1
    axes = create_axes(
        title, 3.1, 2.28, bottom=0.48 + has_legend * (0.1 + _LEGEND_LINE_INCHES * len(all_class_curves))
    )
    axes.set(xlabel=x_label, ylabel=y_label)
    marker = "o" if curve_type == "calibration" else ""
    handles = [
        axes.plot(curve.x, curve.y, marker=marker, ms=4, lw=1.6, c=colours[curve.name])[0] for curve in curves
    ]
    if curve_type == "calibration":
        limits = (*axes.get_xlim(), *axes.get_ylim())
        axes.set(xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits)))
    else:
        axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.01))
    if curve_type != "precision_recall":
        axes.plot(axes.get_xlim(), axes.get_xlim(), color=LIGHT_GREY, linestyle="--", linewidth=1, zorder=1)
    if has_legend:
        names = [truncate_label(curve.name, 32) for curve in curves]
        axes.legend(handles, names, loc="upper left", bbox_to_anchor=(-0.1, -0.2), labelspacing=0.4)
    return axes
