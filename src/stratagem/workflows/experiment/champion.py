"""Compares a run's model with the champion, each with its own features, on examples that neither trained on."""

from functools import partial

import pyarrow as pa
from pyarrow.fs import FileType

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import ExecutorError, InputError, NotComparableError, UnsupportedByEngineError
from stratagem.evaluation.results import Evaluation
from stratagem.evaluation.scoring import evaluate_partitions
from stratagem.models.bundle import ModelLoadError
from stratagem.models.examples import Examples
from stratagem.spec.equivalence import is_equivalent
from stratagem.tracking.registry import RegisteredVersion
from stratagem.workflows.experiment.data_outputs import EXAMPLE, TEST
from stratagem.workflows.experiment.engines import open_training_engine
from stratagem.workflows.experiment.learning import build_problem
from stratagem.workflows.experiment.model_outputs import ChampionComparison, Provenance, TrainOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.tables import UnseenExampleFilter
from stratagem.workflows.experiment.training_engine import TrainingEngine
from stratagem.workflows.experiment.versions import (
    ForeignModelError,
    find_training_project,
    require_model,
    require_provenance,
)
from stratagem.workflows.source_changes import find_source_change


def find_champion(run: Run) -> RegisteredVersion | None:
    """Return the champion of the run's experiment, or None if there is none or `run` itself trained it."""
    champion = run.workspace.tracker.registry.get_aliases(run.name).get("champion")
    return champion if champion and champion.run_id != run.id else None


def compare_with_champion(run: Run, version: RegisteredVersion) -> ChampionComparison:
    """Evaluate the run's model against `version`. If they are not comparable, the result gives the reason."""
    comparison = ChampionComparison(version=version.number, run_id=version.run_id)
    try:
        return comparison.model_copy(update={"evaluation": _evaluate_against_champion(run, version)})
    except NotComparableError as error:
        return comparison.model_copy(update={"not_comparable": str(error)})


def _evaluate_against_champion(run: Run, version: RegisteredVersion) -> Evaluation:
    try:
        reference, candidate = (
            require_provenance(run.workspace, version),
            run.get_output(TrainOutput).provenance,
        )
        champion_model = require_model(run.workspace, run.name, version)
    except (ForeignModelError, ModelLoadError) as error:
        raise NotComparableError(*error.mistakes) from None
    if not reference.has_same_label(candidate):
        raise NotComparableError("It predicts another label.")
    champion_project = find_training_project(run.workspace, version)
    if champion_project and (
        change := find_source_change(champion_project, run.project, reference.label, reference.measures)
    ):
        raise NotComparableError(f"Since it was trained, {change}.")
    reads_large_table = reference.engine == "spark" and not reference.test_from
    with open_training_engine("spark" if reads_large_table else candidate.engine, run, TEST) as engine:
        test_examples, predictor = engine.prepare_evaluation()
        unseen_examples = select_unseen_examples(engine, reference, test_examples)
        if not unseen_examples.map_reduce(len):
            raise NotComparableError("It may have trained on all the test examples.")
        predictions = unseen_examples.map(
            partial(predictor.predict_with_reference, "champion", champion_model),
            *compute_reference_features(engine, reference),
        )
        return evaluate_partitions(build_problem(run), predictions.persist())


def select_unseen_examples(
    engine: TrainingEngine, reference: Provenance, test_examples: PartitionedDataset[Examples]
) -> PartitionedDataset[Examples]:
    """Return the `test_examples` that the model with the provenance `reference` never trained on.

    If its split was not by time, its working table identifies more such examples, unless that has been pruned.
    """
    filesystem, path = engine.run.workspace.store.resolve_path(reference.table.path)
    is_incomplete = reference.table.path in engine.run.workspace.missing_directories.paths
    if reference.test_from or is_incomplete or filesystem.get_file_info(path).type == FileType.NotFound:
        return test_examples.map(UnseenExampleFilter(reference.learned_until))
    return test_examples.map(
        UnseenExampleFilter(reference.learned_until),
        engine.load_table(reference.table, ["user", EXAMPLE, "split"]),
    )


def compute_reference_features(
    engine: TrainingEngine, reference: Provenance
) -> list[PartitionedDataset[pa.Table]]:
    """Compute the features of the model with the provenance `reference` for the test examples of the engine's run.

    Returns:
        One table of features, or no table if the run already has them all.

    Raises:
        NotComparableError: They cannot be computed for these examples.
    """
    candidate = engine.run.get_output(TrainOutput).provenance
    has_same_features = set(reference.features) <= set(candidate.features) and all(
        is_equivalent(reference.measures.get(name), candidate.measures.get(name))
        for name in {*reference.features, *reference.measures}
    )
    return [] if has_same_features else [_compute_feature_table(engine, reference)]


def _compute_feature_table(engine: TrainingEngine, reference: Provenance) -> PartitionedDataset[pa.Table]:
    # Imported here, since only a reference model with other features needs the engine.
    from stratagem.workflows.experiment.features import compute_test_features

    # The engine starts outside the `try`: an invalid setting must fail the step, not skip the comparison.
    engine.run.workspace.engine.create_range(0)
    try:
        table = compute_test_features(engine.run, reference.measures)
    except ExecutorError, UnsupportedByEngineError:
        raise
    except InputError as error:
        raise NotComparableError(*error.mistakes) from None
    if missing_names := [name for name in reference.features if name not in table.column_names]:
        raise NotComparableError(f"The examples lack its feature `{missing_names[0]}`.")
    return engine.load_table(table, [EXAMPLE, *reference.features])
