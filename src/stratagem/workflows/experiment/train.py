"""The `train` step: fits the best trial's parameters on all training rows."""

import json
from dataclasses import replace
from datetime import UTC

import numpy as np
import pandas as pd

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.baseline import compute_baseline_prediction
from stratagem.models.examples import Examples
from stratagem.models.fitting import fit_model
from stratagem.models.runtime import Model, Transform
from stratagem.spec.model import ModelSpec
from stratagem.storage.store import TableRef
from stratagem.workflows.experiment.data_outputs import CONTROL, TRAIN, FeaturesOutput
from stratagem.workflows.experiment.engines import open_training_engine
from stratagem.workflows.experiment.learning import build_problem, get_model_family, load_model, save_model
from stratagem.workflows.experiment.model_outputs import Provenance, TrainOutput, TuneOutput
from stratagem.workflows.experiment.recording import get_experiment_id
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.experiment.tables import get_latest_label_time


def train_model(run: Run) -> TrainOutput:
    """Fit the model, the baseline and, if there are control rows, the control model."""
    features_output, tune_output = run.get_output(FeaturesOutput), run.get_output(TuneOutput)
    family, problem, control_path = get_model_family(run), build_problem(run), None

    def fit_and_save_model(examples: PartitionedDataset[Examples]) -> str:
        model = fit_model(family, problem, examples, tune_output.best.params, tune_output.best.rounds)
        return save_model(
            run.workspace.store, _add_time_metadata(model, features_output.table, run.project.timezone)
        )

    with open_training_engine(tune_output.engine, run, TRAIN) as engine:
        examples = engine.load_examples()
        latest_label_time = pd.Timestamp(
            np.concatenate([*examples.map_collect(get_latest_label_time)]).max(), tz=UTC
        )
        gate_metric = problem.task.get_metric(run.experiment.gate.metric or problem.metric.name)
        model_path = fit_and_save_model(examples)
        baseline = compute_baseline_prediction(replace(problem, metric=gate_metric), examples)
    if features_output.rows.get(CONTROL):
        with open_training_engine(tune_output.engine, run, CONTROL) as engine:
            control_path = fit_and_save_model(engine.load_examples())
    return TrainOutput(
        model=model_path,
        control=control_path,
        baseline=baseline.tolist(),
        provenance=Provenance(
            features=features_output.features,
            measures=features_output.measures,
            label=run.experiment.label,
            task=features_output.task,
            classes=features_output.classes,
            learned_until=None if latest_label_time is pd.NaT else latest_label_time.to_pydatetime(),
            test_from=features_output.test_from,
            table=features_output.table,
            engine=tune_output.engine,
        ),
    )


def _add_time_metadata(model: Model, table: TableRef, timezone: str) -> Model:
    """Return `model` with the time features of `table` marked, and `timezone` for times that have no offset."""
    time_names = {
        field["name"] for field in json.loads(table.columns)["fields"] if field["metadata"].get("is_time")
    }
    columns = [
        replace(column, is_time=column.name in time_names, timezone=timezone)
        for column in model.transform.columns
    ]
    return replace(model, transform=Transform(columns))


def record_training(run: Run, train_output: TrainOutput) -> None:
    spec, best_trial = run.experiment.model, run.get_output(TuneOutput).best
    params = ({"kind": spec.kind} | spec.params if isinstance(spec, ModelSpec) else {}) | best_trial.params
    model = load_model(run.workspace.store, train_output.model)
    provenance = train_output.provenance.model_dump(mode="json", exclude_defaults=True)
    run.workspace.tracker.models.log_model(get_experiment_id(run), run.id, model, provenance, params)


STEP = Step(TrainOutput, train_model, record_training)
