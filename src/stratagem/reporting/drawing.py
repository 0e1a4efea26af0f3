"""The style, layout and export that all charts share."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stratagem.reporting.chart import Chart
from stratagem.reporting.numbers import format_percent
from stratagem.text import sanitize_line

TEXT_COLOR, GREY, LIGHT_GREY, BLUE, RED = "#1c2430", "#5d6878", "#b4bdc9", "#2563c9", "#c0362c"
# Based on the Okabe-Ito palette, which is distinguishable with any common colour blindness.
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#b8ab1f", TEXT_COLOR)
WIDE_CHART_INCHES = 4.7
MAX_BARS = 15

_STYLE: dict[Any, Any] = {
    # Names come from the data, so dollar signs in them must not start math mode.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "stratagem",
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "font.size": 9,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": LIGHT_GREY,
    "axes.labelcolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 5),
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.2,
    "legend.columnspacing": 1.2,
}


@contextmanager
def apply_chart_style() -> Iterator[None]:
    """Replace the caller's Matplotlib style within the block. Charts must be created and exported inside it."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def create_axes(title: str, width: float, height: float, *, left: float = 0.72, bottom: float = 0.48) -> Axes:
    """Return the axes of a new figure. Margins are fixed, because a layout engine would draw everything twice.

    Args:
        title: The figure's title.
        width: The figure's width, in inches.
        height: The height of the plot area, in inches.
        left: The left margin, in inches.
        bottom: The bottom margin, in inches.
    """
    top, right = 0.36, 0.14
    figure = Figure((width, height + top + bottom), label=title)
    figure.text(
        0.02, height + top + bottom - 0.2, title, size=10.5, weight="bold", transform=figure.dpi_scale_trans
    )
    figure_height = figure.get_figheight()
    axes = figure.add_axes(
        (left / width, bottom / figure_height, 1 - (left + right) / width, height / figure_height)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def draw_share_bars(title: str, shares: Mapping[str, float]) -> Axes:
    """Draw a bar for each of the first `MAX_BARS` shares. Labels overlay the bars, to leave room for long names."""
    bars = list(shares.items())[:MAX_BARS]
    axes = create_axes(title, WIDE_CHART_INCHES, 0.25 * len(bars), left=0.5, bottom=0.06)
    axes.barh(range(len(bars)), [share for _, share in bars], height=0.82, color="#c9dcf7")
    axes.set(xlim=(0, max(shares.values()) or 1), ylim=(len(bars) - 0.5, -0.5))
    axes.set_axis_off()
    label_transform = axes.get_yaxis_transform()
    for index, (name, share) in enumerate(bars):
        axes.text(0.015, index, truncate_label(name, 56), va="center", transform=label_transform)
        axes.text(
            -0.015,
            index,
            format_percent(share),
            va="center",
            ha="right",
            color=GREY,
            transform=label_transform,
        )
    return axes


def truncate_label(name: str, max_width: int) -> str:
    """Return `name` on one line, with its middle elided if it exceeds `max_width` character cells."""
    name = sanitize_line(name)
    widths = [2 if east_asian_width(character) in "WF" else 1 for character in name]
    if sum(widths) <= max_width:
        return name
    head_length, tail_length = (
        sum(total_width < max_width / 2 for total_width in accumulate(ordered_widths))
        for ordered_widths in (widths, widths[::-1])
    )
    return f"{name[:head_length]}…{name[-tail_length:]}"


def export_chart(axes: Axes) -> Chart:
    """Render the figure of `axes` as SVG and PNG."""
    svg, png, figure = BytesIO(), BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 1})
    return Chart(title=str(figure.get_label()), svg=svg.getvalue(), png=png.getvalue())
