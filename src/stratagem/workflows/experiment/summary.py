"""Summarizes the outputs of a run's finished steps as plain values, for `--json` and the Python API."""

from typing import Any

from stratagem.workflows.experiment.data_outputs import FeaturesOutput, LabelsOutput, StratifyOutput
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, RegisterOutput, TuneOutput
from stratagem.workflows.experiment.report import ensure_report
from stratagem.workflows.experiment.run import Run


def summarize_run(run: Run) -> dict[str, Any]:
    """Return the summary of `run`. The keys of unfinished steps are None or empty."""
    step_records = run.workspace.catalog.steps.list_steps([run.id])
    finished_steps = {record.step for record in step_records}
    summary: dict[str, Any] = {
        "run_id": run.id,
        "experiment": run.name,
        "fingerprint": run.pin.fingerprint,
        "funnel": {},
        "trials": [],
        "metrics": {},
        **dict.fromkeys(("stratification", "dataset", "evaluation", "model_uri", "registered", "report")),
        "seconds": {record.step: round(record.seconds, 2) for record in step_records},
        "reused": [record.step for record in step_records if record.is_reused],
        "tracking_uri": run.workspace.settings.redacted_tracking_uri,
        **run.workspace.engine_choice.to_dict(),
    }
    if LabelsOutput.step in finished_steps:
        summary["funnel"] |= run.get_output(LabelsOutput).funnel
    if StratifyOutput.step in finished_steps:
        stratify_output = run.get_output(StratifyOutput)
        summary |= {
            "funnel": summary["funnel"] | stratify_output.funnel,
            "stratification": stratify_output.report,
        }
    if FeaturesOutput.step in finished_steps:
        features_output = run.get_output(FeaturesOutput)
        summary |= {
            "dataset": run.workspace.store.get_uri(features_output.dataset.path),
            "features": features_output.features,
        }
    if TuneOutput.step in finished_steps:
        summary["trials"] = [trial.model_dump(mode="json") for trial in run.get_output(TuneOutput).trials]
    if EvaluateOutput.step in finished_steps:
        evaluate_output = run.get_output(EvaluateOutput)
        summary |= {"metrics": evaluate_output.metrics, "evaluation": evaluate_output.model_dump(mode="json")}
    if RegisterOutput.step in finished_steps:
        register_output = run.get_output(RegisterOutput)
        registration = register_output.model_dump(mode="json", exclude={"model_uri"}) | {
            "passed": register_output.passed
        }
        summary |= {
            "model_uri": register_output.model_uri,
            "registered": registration,
            "report": ensure_report(run),
        }
    return summary
