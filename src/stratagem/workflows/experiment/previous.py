"""Finds the results of earlier runs that a new run can use: the best parameters, and an evaluation."""

from typing import Any

from stratagem.spec.equivalence import is_equivalent
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import EvaluateOutput, TrainOutput, TuneOutput
from stratagem.workflows.experiment.run import Run


def find_previous_best_params(run: Run) -> dict[str, Any] | None:
    """Return the best parameters of the experiment's previous search, or None if `run` must not start from them.

    Only a search that finished before `run` started counts, so that every worker gets the same result.
    """
    if run.experiment.tune.repeatable or run.pin.replay_of:
        return None
    catalog = run.workspace.catalog
    started_at = catalog.runs.get_run(run.id).started_at
    if (previous_id := catalog.steps.find_last_run_id(run.name, TuneOutput.step, before=started_at)) is None:
        return None
    previous = Run.open(run.workspace, previous_id)
    return previous.get_output(TuneOutput).best.params if _is_test_set_held_out(previous, run) else None


def find_previous_evaluation(run: Run) -> EvaluateOutput | None:
    """Return the latest evaluation of the same model file, which had the same test set and slices, or None."""
    steps, model_path = run.workspace.catalog.steps, run.get_output(TrainOutput).model
    train_step = steps.find_step(run.id, TrainOutput.step)
    assert train_step is not None
    run_ids = [
        step.run_id
        for step in steps.list_by_fingerprint(train_step.fingerprint)
        if step.output_json["model"] == model_path
    ]
    evaluations = steps.list_steps(run_ids, EvaluateOutput.step)
    return evaluations[-1].parse_output(EvaluateOutput) if evaluations else None


def _is_test_set_held_out(previous: Run, run: Run) -> bool:
    """Return whether `previous` tuned on none of the test examples of `run`, which would bias its metrics."""
    previous_test_from = previous.get_output(FeaturesOutput).test_from
    test_from = run.get_output(FeaturesOutput).test_from
    if previous_test_from and test_from:
        return previous_test_from <= test_from
    return previous_test_from == test_from and is_equivalent(previous.experiment.split, run.experiment.split)
