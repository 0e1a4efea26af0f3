"""Renders the single-file HTML report and the MLflow run description. The templates escape all values."""

import json
import re
import shlex
from base64 import b64encode
from collections import Counter
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stratagem.evaluation.results import format_number
from stratagem.reporting import numbers, slices, verdict
from stratagem.reporting.chart import Chart
from stratagem.reporting.contents import ReportContents, RunResult


def render_report(contents: ReportContents) -> str:
    """Return the report as a self-contained HTML document."""
    # Imported here, so that rendering a run's description does not load the numeric libraries.
    from stratagem.tasks.registry import create_task

    return (
        _get_template_environment()
        .get_template("report.html")
        .render(
            vars(contents),
            task=create_task(contents.task, contents.classes),
            gain_columns=slices.build_gain_columns(contents.result),
            slice_tables=slices.build_slice_tables(contents.result, contents.experiment.slices),
            trial_state_counts=Counter(trial.state for trial in contents.trials),
            trial_error_counts=Counter(trial.cause for trial in contents.trials if trial.cause),
        )
    )


def render_description(result: RunResult | None, cause: str | None, links: dict[str, str]) -> str:
    """Return a run's description in Markdown. User text appears only in HTML blocks, where Markdown is inert.

    Args:
        result: The run's result, or None if it has none.
        cause: The error message, if the run failed.
        links: URLs by title.
    """
    return (
        _get_template_environment()
        .get_template("description.md")
        .render(result=result, cause=cause, links=links)
        .strip()
    )


@cache
def _get_template_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("stratagem.reporting"),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "shell_command": shlex.join,
        "count_noun": numbers.format_count,
        "findings": verdict.iter_findings,
        "headline": verdict.format_headline,
        "metric_name": numbers.format_metric_name,
        "number": format_number,
        "percent": numbers.format_percent,
        "message": _format_message,
        "setting": _format_setting,
        "data_uri": _to_data_uri,
        "gain_outcome": verdict.classify_gain,
        "integer": "{:,.0f}".format,
    }
    return environment


def _format_message(text: str) -> Markup:
    """Return `text` as one line of HTML, with backtick-quoted names in `<code>` elements."""
    parts = re.split("`([^`]+)`", " ".join(text.split()))
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in enumerate(parts)
    )


def _format_setting(value: Any) -> str:
    if isinstance(value, float):
        return format_number(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _to_data_uri(chart: Chart) -> str:
    """Return the SVG as a data URI. Inside `<img>` it cannot run scripts, and its ids and styles are isolated."""
    return f"data:image/svg+xml;base64,{b64encode(chart.svg).decode()}"
