"""Builds a run's HTML report from its step outputs, and keeps it in the store. Imports neither MLflow nor Spark."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from stratagem.reporting import verdict
from stratagem.reporting.contents import ReportContents, RunResult, SourceVersion
from stratagem.reporting.page import render_report
from stratagem.workflows.experiment import charts, links
from stratagem.workflows.experiment.data_outputs import FeaturesOutput, LabelsOutput, StratifyOutput
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput, TuneOutput
from stratagem.workflows.experiment.run import Run


def write_report(run: Run, register_output: RegisterOutput) -> str:
    """Render the report, write it to the store, and return its HTML.

    The write need not be atomic, since nothing reads the file until the `register` step has finished.
    """
    html = render_report(_build_report_contents(run, register_output))
    with run.workspace.store.create_file(_get_report_path(run)) as stream:
        stream.write(html.encode())
    return html


def ensure_report(run: Run) -> str:
    """Return the URI of the report. Write it first if the store lacks it, as for a run of an earlier release."""
    register_output = run.get_output(RegisterOutput)
    filesystem, path = run.workspace.store.resolve_path(_get_report_path(run))
    if not filesystem.get_file_info(path).size:
        write_report(run, register_output)
    return run.workspace.store.get_uri(_get_report_path(run))


def read_report(run: Run) -> str:
    """Return the HTML of the run's report."""
    ensure_report(run)
    filesystem, path = run.workspace.store.resolve_path(_get_report_path(run))
    with filesystem.open_input_stream(path) as stream:
        return str(stream.read().decode())


def get_run_headline(run: Run) -> str:
    """Return the gate's result in one sentence."""
    return verdict.format_headline(build_run_result(run, run.get_output(RegisterOutput)))


def build_run_result(run: Run, register_output: RegisterOutput) -> RunResult:
    """Combine `register_output` with the run's evaluation, for the report and the description in MLflow."""
    evaluate_output = run.get_output(EvaluateOutput)
    champion = register_output.champion or evaluate_output.champion
    return RunResult(
        metric=run.experiment.gate.metric or evaluate_output.metric,
        evaluation=evaluate_output.evaluation,
        checks=register_output.checks,
        warnings=evaluate_output.warnings,
        champion=champion.version if champion else None,
        against_champion=champion.evaluation if champion else None,
        not_comparable=champion.not_comparable if champion else None,
        version=register_output.version,
        alias=register_output.alias,
        rebuilt=register_output.rebuilt,
    )


def _get_report_path(run: Run) -> str:
    return f"reports/{run.id}/report.html"


def _build_report_contents(run: Run, register_output: RegisterOutput) -> ReportContents:
    catalog, timezone = run.workspace.catalog, ZoneInfo(run.project.timezone)
    step_records = [
        record for record in catalog.steps.list_steps([run.id]) if record.step != RegisterOutput.step
    ]
    features_output, tune_output, evaluate_output = (
        run.get_output(FeaturesOutput),
        run.get_output(TuneOutput),
        run.get_output(EvaluateOutput),
    )
    sampling_fields: dict[str, Any] = {}
    if any(record.step == StratifyOutput.step for record in step_records):
        stratify_output = run.get_output(StratifyOutput)
        funnel = run.get_output(LabelsOutput).funnel | stratify_output.funnel
        sampling_fields = {
            "funnel": funnel,
            "stratification": stratify_output.report,
            "segments": stratify_output.segments,
        }
    return ReportContents(
        project=run.project.name,
        name=run.name,
        run_id=run.id,
        started=datetime.fromtimestamp(catalog.runs.get_run(run.id).started_at, timezone),
        experiment=run.experiment,
        task=features_output.task,
        classes=features_output.classes,
        test_from=features_output.test_from.astimezone(timezone) if features_output.test_from else None,
        result=build_run_result(run, register_output),
        **sampling_fields,
        trials=tune_output.trials,
        best_trial=tune_output.best,
        tuned_metric=tune_output.metric,
        importances=evaluate_output.importances,
        measures={
            name + suffix: measure.model_copy(update={"window": window})
            for name, measure in features_output.measures.items()
            for suffix, window in measure.get_windows().items()
        },
        charts=charts.get_search_charts(run, tune_output) | charts.get_model_charts(run, evaluate_output),
        source_versions=list(_iter_source_versions(run)),
        locations={
            "Data set": run.workspace.store.get_uri(features_output.dataset.path),
            "Model": register_output.model_uri,
            "Fingerprint": run.pin.fingerprint,
        }
        | ({"Replay of": run.pin.replay_of} if run.pin.replay_of else {}),
        step_seconds={record.step: record.seconds for record in step_records},
        reused_steps=[record.step for record in step_records if record.is_reused],
        replay_command=[
            "stratagem",
            "--project",
            str(run.workspace.directory),
            "run",
            run.name,
            "--replay",
            run.id,
        ],
        airflow_url=links.get_airflow_url(run),
    )


def _iter_source_versions(run: Run) -> Iterator[SourceVersion]:
    for source, number in run.pin.captures.items():
        if capture := run.workspace.catalog.captures.find_capture(source, number):
            yield SourceVersion(source, number, capture.frontier)
    yield from map(SourceVersion, run.pin.copies)
