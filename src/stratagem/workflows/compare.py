"""`stratagem compare`: what differs between two runs, and their metrics on examples that neither trained on."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from pydantic_core import to_jsonable_python

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import InputError, KeyPath, NotComparableError, format_key_path
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.evaluation.results import Evaluation
from stratagem.evaluation.scoring import evaluate_partitions
from stratagem.models.examples import Examples
from stratagem.models.runtime import Model
from stratagem.spec.equivalence import normalize_definition
from stratagem.spec.keys import flatten_settings
from stratagem.workflows.experiment.champion import compute_reference_features, select_unseen_examples
from stratagem.workflows.experiment.data_outputs import EXAMPLE, TEST, FeaturesOutput
from stratagem.workflows.experiment.engines import open_training_engine
from stratagem.workflows.experiment.learning import build_problem, load_model
from stratagem.workflows.experiment.model_outputs import EngineName, TrainOutput, TuneOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.tables import TestSetPredictor
from stratagem.workflows.experiment.training_engine import TrainingEngine
from stratagem.workflows.experiment.versions import require_loadable_run
from stratagem.workflows.source_changes import find_source_change
from stratagem.workspace import Workspace


def compare_runs(workspace: Workspace, first_id: str, second_id: str) -> dict[str, Any]:
    """Compare the definitions and the models of two runs.

    Args:
        workspace: The project.
        first_id: The id, or a unique prefix of the id, of the run whose model is the reference, named `first`.
        second_id: The same for the run whose model is evaluated.

    Returns:
        The ids `first` and `second`, their `differences`, and either `metric` and `evaluation` or the reason
        `not_comparable`.
    """
    workspace.validate_store()
    first, second = Run.open(workspace, first_id), Run.open(workspace, second_id)
    first_values, second_values = (_flatten_definitions(run, to_jsonable_python) for run in (first, second))
    first_normalized, second_normalized = (
        _flatten_definitions(run, normalize_definition) for run in (first, second)
    )
    result: dict[str, Any] = {
        "first": first.id,
        "second": second.id,
        "differences": [
            {"key": format_key_path(key), "first": first_values.get(key), "second": second_values.get(key)}
            for key in first_values | second_values
            if first_values.get(key) != second_values.get(key)
            and first_normalized.get(key) != second_normalized.get(key)
        ],
        **dict.fromkeys(("metric", "evaluation", "not_comparable")),
    }
    try:
        with workspace.acquire_shared_lock():
            evaluation = workspace.run_with_fallback(partial(_evaluate_on_shared_examples, first, second))
    except NotComparableError as error:
        return result | {"not_comparable": str(error)}
    return result | {
        "metric": build_problem(second).metric.name,
        "evaluation": evaluation.model_dump(mode="json"),
    }


def _flatten_definitions(run: Run, dump: Callable[[Any], Any]) -> dict[KeyPath, Any]:
    """Return the experiment's settings by the keys that `--set` takes, then the run's inputs and tuned values."""
    definitions = dump(run.experiment) | {
        "project": dump(run.project),
        "captures": run.pin.captures,
        "tables": {name: copy.table.path for name, copy in run.pin.copies.items()},
    }
    with suppress(InputError):
        definitions["features"] |= dump(run.get_output(FeaturesOutput).measures)
        definitions["best"] = run.get_output(TuneOutput).best.params
    return dict(flatten_settings(definitions))


def _evaluate_on_shared_examples(first: Run, second: Run) -> Evaluation:
    """Evaluate both models on the largest set of test examples for which both have features."""
    try:
        first_provenance, second_provenance = (
            run.get_output(TrainOutput).provenance for run in (first, second)
        )
    except InputError as error:
        raise NotComparableError(*error.mistakes) from None
    if not first_provenance.has_same_label(second_provenance):
        raise NotComparableError("They predict different labels.")
    if change := find_source_change(first.project, second.project, second_provenance.label, {}):
        raise NotComparableError(f"They predict different labels: {change}.")
    for run in (first, second):
        require_loadable_run(run)
    engine_name: EngineName = (
        "spark" if "spark" in (first_provenance.engine, second_provenance.engine) else "local"
    )
    with ExitStack() as stack:
        first_engine, second_engine = (
            stack.enter_context(open_training_engine(engine_name, run, TEST, run.workspace.store))
            for run in (first, second)
        )
        test_examples, predictor = second_engine.prepare_evaluation()
        first_test_features = second_engine.load_table(
            first_provenance.table, [EXAMPLE, *first_provenance.features], TEST
        )
        predictions = test_examples.map(
            partial(predictor.predict_with_reference, "first", _load_run_model(first)), first_test_features
        ).persist()
        shared_count = predictions.map_reduce(len)
        # After a retrain on newer data, the newer run's test examples are also unseen by the older model.
        candidates = [
            _UnseenExamples.select(engine, other_run)
            for engine, other_run in ((second_engine, first), (first_engine, second))
            if engine.run.get_output(FeaturesOutput).rows[TEST] > shared_count
        ]
        cause = "Each model may have trained on all of the other's test examples."
        for candidate in sorted(candidates, key=lambda unseen: -unseen.example_count):
            if candidate.example_count > shared_count:
                try:
                    return evaluate_partitions(build_problem(second), candidate.predict(first))
                except NotComparableError as error:
                    cause = (
                        "They share no test example, and one's features cannot be made for the other's. "
                        f"{error}"
                    )
        if not shared_count:
            raise NotComparableError(cause)
        return evaluate_partitions(build_problem(second), predictions)


@dataclass(frozen=True)
class _UnseenExamples:
    """The test examples of the engine's run that the model of `other_run` never trained on."""

    engine: TrainingEngine
    other_run: Run
    examples: PartitionedDataset[Examples]
    predictor: TestSetPredictor
    example_count: int

    @classmethod
    def select(cls, engine: TrainingEngine, other_run: Run) -> Self:
        test_examples, predictor = engine.prepare_evaluation()
        examples = select_unseen_examples(engine, other_run.get_output(TrainOutput).provenance, test_examples)
        return cls(engine, other_run, examples, predictor, examples.map_reduce(len))

    def predict(self, first: Run) -> PartitionedDataset[PredictedExamples]:
        """Return both models' predictions, with those of `first` as the reference."""
        provenance = self.other_run.get_output(TrainOutput).provenance
        if change := find_source_change(
            self.other_run.project, self.engine.run.project, provenance.label, provenance.measures
        ):
            raise NotComparableError(f"Between the runs, {change}.")
        predict_both = partial(
            self.predictor.predict_with_reference, "first", _load_run_model(self.other_run)
        )
        predictions = self.examples.map(predict_both, *compute_reference_features(self.engine, provenance))
        if self.other_run is not first:
            predictions = predictions.map(
                partial(PredictedExamples.swap_with_reference, reference_name="first")
            )
        return predictions.persist()


def _load_run_model(run: Run) -> Model:
    return load_model(run.workspace.store, run.get_output(TrainOutput).model)
