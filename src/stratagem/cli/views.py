"""Prints workflow results as text and tables."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from stratagem.cli.layout import print_engine, print_heading
from stratagem.cli.output import console, escape_terminal_text
from stratagem.evaluation.results import Estimate, format_number

_MAX_SLICES = 12
_MAX_UNWRAPPED_WIDTH = 17
_STAGE_DESCRIPTIONS = {
    "immature": "the outcome is not known yet",
    "unlabelled": "the label is null",
    "purged": "the horizon reaches into the test period",
    "stratified": "what the rules kept of train",
}
_REFERENCE_MODEL_TITLES = {"control": "random sample", "first": "first"}

_MAX_FEATURE_DIFFERENCES = 5
"""The maximum number of differing features that a comparison prints."""


def print_run(run: Mapping[str, Any]) -> None:
    """Print a run's summary: funnel, rules, evaluation, gate result and output paths."""
    print_heading(f"Run {run['run_id']} of {run['experiment']}")
    print_engine(run)
    if run["reused"]:
        console.print(f"Unchanged, and so reused: {', '.join(run['reused'])}.", style="dim")
    console.print()
    _print_funnel(run["funnel"])
    if run["stratification"]:
        rules = run["stratification"]["rules"]
        _print_table(
            ["rule", "wanted", "available", "got", ""],
            (
                [
                    rule["name"],
                    rule["wanted"],
                    rule["available"],
                    rule["got"],
                    "limits the size" * rule["binding"],
                ]
                for rule in rules
            ),
        )
    if run["evaluation"]:
        _print_evaluation(run["evaluation"])
    if registered := run["registered"]:
        _print_gate_result(registered)
    output_keys = {"Report": "report", "Data set": "dataset", "Model": "model_uri", "MLflow": "tracking_uri"}
    for title, key in output_keys.items():
        if run[key]:
            console.print(
                Text.assemble(f"{title + ':':10}", (str(run[key]), "cyan" if key == "report" else "dim"))
            )


def _print_funnel(funnel: Mapping[str, int]) -> None:
    stages = [name for name, count in funnel.items() if count and not name.endswith("_positive")]
    columns = {
        "funnel": [name.replace("_", " ") for name in stages],
        "rows": [funnel[name] for name in stages],
        "positive": [funnel.get(f"{name}_positive", "") for name in stages],
        "": [_STAGE_DESCRIPTIONS.get(name, "") for name in stages],
    }
    if "train_positive" not in funnel:
        del columns["positive"]
    _print_table(list(columns), zip(*columns.values(), strict=True))


def _print_gate_result(registered: Mapping[str, Any]) -> None:
    for check in registered["checks"]:
        symbol = ("✓", "green") if check["passed"] else ("✗", "red")
        symbol = ("-", "yellow") if check["skipped"] else symbol
        console.print(Text.assemble(symbol, " ", escape_terminal_text(check["reason"])), soft_wrap=False)
    if registered["rebuilt"]:
        console.print(
            f"Built {registered['name']} version {registered['rebuilt']} again, and registered nothing.\n"
        )
    elif registered["version"]:
        alias = f"as {registered['alias']}" if registered["alias"] else "with no alias"
        message = f"Registered {registered['name']} version {registered['version']} {alias}.\n"
        console.print(message, style="bold green")
    else:
        console.print("The model did not pass the gate, and is not registered.\n", style="bold yellow")


def _print_evaluation(evaluate_output: Mapping[str, Any]) -> None:
    overall = evaluate_output["evaluation"]["overall"]
    reference_models = overall["rivals"]
    _print_table(
        [
            "test",
            "model (95% interval)",
            *(_REFERENCE_MODEL_TITLES.get(name, name) for name in reference_models),
        ],
        (
            [
                name,
                Estimate(**estimate),
                *(reference_model["metrics"][name]["value"] for reference_model in reference_models.values()),
            ]
            for name, estimate in overall["metrics"].items()
        ),
    )
    _print_slices(evaluate_output["evaluation"], evaluate_output["metric"], "control")
    for warning in evaluate_output["warnings"]:
        console.print(f"! {escape_terminal_text(warning)}", style="yellow", soft_wrap=False)


def _print_slices(evaluation: Mapping[str, Any], metric: str, reference_model: str) -> None:
    """Print `metric` for the largest slices, with the gain over `reference_model` if that model was evaluated."""

    def build_row(slice_result: Mapping[str, Any]) -> list[Any]:
        name = slice_result["name"] + (
            f" ({', '.join(slice_result['notes'])})" if slice_result["notes"] else ""
        )
        gains = [
            _format_gain(slice_result["rivals"][model_name]["gains"][metric])
            for model_name in reference_models
        ]
        return [name, slice_result["rows"], Estimate(**slice_result["metrics"][metric]), *gains]

    reference_models = [reference_model] if reference_model in evaluation["overall"]["rivals"] else []
    slices = evaluation["slices"]
    largest_slices = sorted(slices, key=lambda slice_result: -slice_result["rows"])[:_MAX_SLICES]
    if slices or reference_models:
        titles = [
            "slice",
            "rows",
            metric,
            *(f"gain over {_REFERENCE_MODEL_TITLES[model_name]}" for model_name in reference_models),
        ]
        _print_table(
            titles,
            map(
                build_row,
                [
                    evaluation["overall"],
                    *(slice_result for slice_result in slices if slice_result in largest_slices),
                ],
            ),
        )
    if len(slices) > _MAX_SLICES:
        console.print(
            f"{len(slices) - _MAX_SLICES} smaller slices are left out; --json has all.\n", style="dim"
        )


def print_comparison(comparison: Mapping[str, Any]) -> None:
    """Print the differing settings and the paired metrics of two runs."""
    run_titles = [f"{position} ({comparison[position][:8]})" for position in ("first", "second")]
    feature_differences = [
        difference for difference in comparison["differences"] if difference["key"].startswith("features.")
    ]
    hidden_differences = feature_differences[_MAX_FEATURE_DIFFERENCES:]
    visible_differences = [
        difference for difference in comparison["differences"] if difference not in hidden_differences
    ]
    _print_table(
        ["differs", *run_titles],
        (
            [difference["key"], _format_setting(difference["first"]), _format_setting(difference["second"])]
            for difference in visible_differences
        ),
    )
    if hidden_differences:
        console.print(f"So do {len(hidden_differences):,} more features, which --json lists.\n", style="dim")
    if not comparison["differences"]:
        console.print("Their definitions and data are the same.\n")
    if not (evaluation := comparison["evaluation"]):
        console.print(f"Not comparable. {escape_terminal_text(comparison['not_comparable'])}", style="yellow")
        return
    second_metrics, first_result = evaluation["overall"]["metrics"], evaluation["overall"]["rivals"]["first"]
    console.print(f"On the {evaluation['overall']['rows']:,} test examples that neither trained on:\n")
    _print_table(
        ["metric", "first", "second", "gain over first"],
        (
            [
                name,
                first_result["metrics"][name]["value"],
                second_metrics[name]["value"],
                _format_gain(first_result["gains"][name]),
            ]
            for name in second_metrics
        ),
    )
    if evaluation["slices"]:
        _print_slices(evaluation, comparison["metric"], "first")


def print_scores(score_status: Mapping[str, Any]) -> None:
    """Print the model version and user count of each arm."""
    print_heading(f"Scores of {score_status['experiment']} on {score_status['day']}")
    print_engine(score_status)
    console.print()
    _print_table(
        ["arm", "version", "users"],
        (
            [arm, score_status["versions"][arm], user_count]
            for arm, user_count in score_status["users"].items()
        ),
    )
    if score_status["note"]:
        console.print(f"{escape_terminal_text(score_status['note'])}\n", style="yellow")
    if output_path := score_status.get("out") or score_status.get("scores"):
        console.print(f"Written to {output_path}")


def _print_live_metrics(score_status: Mapping[str, Any]) -> None:
    if not (live := score_status["live"]):
        console.print(f"No live metrics yet. {escape_terminal_text(score_status['waiting'])}\n", style="dim")
        return
    metric = live["metric"]
    console.print(f"Live, on the scores from {live['from']} to {live['to']}:\n")
    _print_table(
        ["arm", "version", "examples", "mean label", f"{metric} (95% interval)"],
        (
            [
                arm,
                arm_result["version"],
                arm_result["rows"],
                arm_result["means"].get("mean_label"),
                Estimate(**arm_result["metrics"][metric]),
            ]
            for arm, arm_result in live["arms"].items()
        ),
    )
    if live["gains"]:
        console.print(f"The challenger's gain in {metric} is {_format_gain(live['gains'][metric])}.\n")


def print_status(status: Mapping[str, Any]) -> None:
    """Print the sources and cohorts, and any runs and scores in `status`."""
    print_engine(status)
    for category, keys in (
        ("source", ["frontier", "newest", "facts", "no_user", "no_time", "late", "vanished"]),
        ("cohort", ["day", "members", "population"]),
    ):
        rows = ([entry["name"], *map(entry.get, keys)] for entry in status[f"{category}s"])
        _print_table([category, *(key.replace("_", " ") for key in keys)], rows)
    if "runs" in status:
        _print_table(
            ["run", "experiment", "started (UTC)", "state", "result"], map(_build_run_row, status["runs"])
        )
    if error := status.get("registry_error"):
        console.print(f"{escape_terminal_text(error)}\n", style="yellow", soft_wrap=False)
    for score_status in status.get("scores", ()):
        print_scores(score_status)
        _print_live_metrics(score_status)


def _build_run_row(run: Mapping[str, Any]) -> list[Any]:
    result = (run["cause"] or "").partition("\n")[0]
    if "metrics" in run:
        result = f"{run['metric']} {_format_cell(run['metrics'][run['metric']])}"
    if "passed" in run:
        outcome = "replayed" if run["passed"] else "did not pass"
        result += f", {run['alias'] or 'registered'} v{run['version']}" if run["version"] else f", {outcome}"
    return [run["run_id"][:8], run["experiment"], run["started"][:16].replace("T", " "), run["state"], result]


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    if not (rows := list(rows)):
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for title, *cells in zip(titles, *rows, strict=True):
        is_numeric = any(isinstance(cell, int | float) for cell in cells)
        # On a narrow terminal, long text wraps but dates and numbers do not.
        width = max(len(_format_cell(cell)) for cell in cells)
        no_wrap = width <= _MAX_UNWRAPPED_WIDTH or any(
            isinstance(cell, Estimate | _GainText) for cell in cells
        )
        justify: JustifyMethod = "right" if is_numeric else "left"
        table.add_column(
            Text(title), justify=justify, overflow="fold", no_wrap=no_wrap, min_width=width * no_wrap
        )
    for row in rows:
        table.add_row(*(Text(_format_cell(cell)) for cell in row))
    console.print(table, soft_wrap=False, crop=False)
    console.print()


class _GainText(str):
    """A formatted gain with its sign and interval, which a table does not wrap."""


def _format_gain(estimate: Mapping[str, Any]) -> _GainText:
    return _GainText(Estimate(**estimate).format_text(signed=True))


def _format_setting(value: Any) -> str:
    return (
        _format_cell(value)
        if isinstance(value, str | float | None)
        else json.dumps(value, ensure_ascii=False)
    )


def _format_cell(cell: Any) -> str:
    if isinstance(cell, Estimate):
        return cell.format_text()
    if isinstance(cell, float):
        return format_number(cell)
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else escape_terminal_text(str(cell))
