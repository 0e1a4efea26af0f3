"""Draws a run's charts once, and caches them in the store for MLflow, the report and runs that reuse a step."""

from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files

from pydantic import TypeAdapter, ValidationError

from stratagem.reporting.chart import Chart
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, TuneOutput
from stratagem.workflows.experiment.run import Run

type Charts = dict[str, Chart]

_CHARTS_ADAPTER = TypeAdapter(Charts)


def get_search_charts(run: Run, tune_output: TuneOutput) -> Charts:
    def draw_charts() -> Charts:
        from stratagem.reporting import search_charts
        from stratagem.tasks.registry import TASK_TYPES

        sign = TASK_TYPES[run.get_output(FeaturesOutput).task].metrics[tune_output.metric].sign
        return search_charts.draw_search_charts(
            tune_output.trials, tune_output.metric, sign, tune_output.importances
        )

    return _load_or_draw_charts(
        run, draw_charts, tune_output.model_dump_json(include={"trials", "metric", "importances"})
    )


def get_model_charts(run: Run, evaluate_output: EvaluateOutput) -> Charts:
    def draw_charts() -> Charts:
        from stratagem.reporting import model_charts

        return model_charts.draw_model_charts(evaluate_output.curves, evaluate_output.importances)

    return _load_or_draw_charts(
        run, draw_charts, evaluate_output.model_dump_json(include={"curves", "importances"})
    )


def _load_or_draw_charts(run: Run, draw_charts: Callable[[], Charts], inputs_json: str) -> Charts:
    """Return the charts that are cached for `inputs_json` and the current drawing code, or draw and cache them.

    Importing Matplotlib and drawing take about 1 s, and reading the cache about 1 ms.
    """
    source_code = sorted(
        resource.read_bytes()
        for resource in files("stratagem.reporting").iterdir()
        if resource.name.endswith(".py")
    )
    path, store = f"charts/{compute_fingerprint(inputs_json, source_code)}/charts.json", run.workspace.store
    # A file that a crash truncated is invalid JSON, so its charts are drawn again.
    with suppress(FileNotFoundError, ValidationError):
        filesystem, full_path = store.resolve_path(path)
        with filesystem.open_input_stream(full_path) as stream:
            return _CHARTS_ADAPTER.validate_json(stream.read())
    charts = draw_charts()
    with store.create_file(path) as stream:
        stream.write(_CHARTS_ADAPTER.dump_json(charts))
    return charts
