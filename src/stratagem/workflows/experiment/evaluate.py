"""The `evaluate` step: evaluates the model on the test set against the baseline, the control and the champion."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from stratagem.evaluation.curves import compute_curves
from stratagem.evaluation.importance import compute_feature_importances
from stratagem.evaluation.leakage_detection import detect_target_leakage
from stratagem.evaluation.results import Estimate, Evaluation, Slice
from stratagem.evaluation.scoring import evaluate_partitions
from stratagem.tracking.lineage import compute_table_digest
from stratagem.workflows.experiment import charts
from stratagem.workflows.experiment.champion import compare_with_champion, find_champion
from stratagem.workflows.experiment.data_outputs import TEST, FeaturesOutput
from stratagem.workflows.experiment.engines import open_training_engine
from stratagem.workflows.experiment.learning import build_problem, load_model
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, TrainOutput, TuneOutput
from stratagem.workflows.experiment.previous import find_previous_evaluation
from stratagem.workflows.experiment.recording import get_logged_model
from stratagem.workflows.experiment.run import Run, Step


def evaluate_model(run: Run) -> EvaluateOutput:
    """Reuse or compute the model's own evaluation, and compare the model with the current champion."""
    evaluate_output = find_previous_evaluation(run)
    if evaluate_output is None or evaluate_output.leakage is None:
        evaluate_output = _compute_evaluation(run)
    version, comparison = find_champion(run), evaluate_output.champion
    if version is None:
        comparison = None
    elif not (
        comparison
        and comparison.evaluation
        and (comparison.version, comparison.run_id) == (version.number, version.run_id)
    ):
        comparison = compare_with_champion(run, version)
    return evaluate_output.model_copy(update={"champion": comparison})


def _compute_evaluation(run: Run) -> EvaluateOutput:
    train_output, problem, store = run.get_output(TrainOutput), build_problem(run), run.workspace.store
    control = load_model(store, train_output.control) if train_output.control else None
    with open_training_engine(run.get_output(TuneOutput).engine, run, TEST) as engine:
        test_examples, predictor = engine.prepare_evaluation()
        predictions = test_examples.map(
            partial(predictor.predict_with_baseline, train_output.baseline, control)
        ).persist()
        leakage = detect_target_leakage(problem, predictor.model, test_examples)
        return EvaluateOutput(
            metric=problem.metric.name,
            evaluation=evaluate_partitions(problem, predictions),
            champion=None,
            curves=compute_curves(problem, predictions),
            importances=compute_feature_importances(problem, predictor.model, test_examples),
            warnings=[
                f"`{name}` alone explains {share:.0%} of the label. "
                "Check that it is known before the outcome is."
                for name, share in leakage.items()
            ],
            leakage=leakage,
        )


def record_evaluation(run: Run, evaluate_output: EvaluateOutput) -> None:
    tracker, dataset_digest = (
        run.workspace.tracker,
        compute_table_digest(run.get_output(FeaturesOutput).dataset),
    )
    tracker.models.log_metrics(get_logged_model(run), evaluate_output.metrics, run.name, dataset_digest)
    _log_evaluation(run, evaluate_output.evaluation, "evaluation/slices.json", evaluate_output.metric)
    if champion := evaluate_output.champion:
        comparison_status = (
            f"not comparable: {champion.not_comparable}" if champion.not_comparable else "compared"
        )
        tracker.set_tags(run.id, {"champion": f"version {champion.version}, {comparison_status}"})
        if champion.evaluation:
            _log_evaluation(run, champion.evaluation, "evaluation/champion.json", evaluate_output.metric)
    if evaluate_output.warnings:
        tracker.set_tags(run.id, {"warnings": "\n".join(evaluate_output.warnings)})
    tracker.log_charts(run.id, "plots", charts.get_model_charts(run, evaluate_output))
    tracker.log_file(run.id, "evaluation/everything.json", evaluate_output)


def _log_evaluation(run: Run, evaluation: Evaluation, path: str, metric: str) -> None:
    """Log the reference models' metrics, and a table with one row for each slice as the artifact `path`."""
    tracker = run.workspace.tracker
    for name, reference in evaluation.overall.rivals.items():
        tracker.log_metrics(
            run.id, {f"{name}/{key}": estimate.value for key, estimate in reference.metrics.items()}
        )
    slices = [evaluation.overall, *evaluation.slices]
    tracker.log_table(
        run.id, path, [dict(_iter_slice_fields(slice_result, metric)) for slice_result in slices]
    )


def _iter_slice_fields(slice_result: Slice, metric: str) -> Iterator[tuple[str, Any]]:
    yield from {"slice": slice_result.name, "rows": slice_result.rows, "users": slice_result.users}.items()
    yield "notes", ", ".join(slice_result.notes)
    yield from ((name, str(estimate)) for name, estimate in slice_result.metrics.items())
    yield from ((name, str(Estimate(value=mean))) for name, mean in slice_result.means.items())
    yield from (
        (f"{metric} gain over {name}", str(reference.gains[metric]))
        for name, reference in slice_result.rivals.items()
    )


STEP = Step(EvaluateOutput, evaluate_model, record_evaluation)
