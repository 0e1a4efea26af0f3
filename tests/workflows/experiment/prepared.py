"""Runs whose working table is generated directly, so that the steps from `tune` onward are tested alone."""

import itertools
from datetime import UTC, datetime
from uuid import uuid4

import numpy as np
import pandas as pd
import pyarrow as pa

from stratagem.catalog.runs import Pin
from stratagem.engine.arrow import write_arrow_table
from stratagem.spec.files import load_experiment
from stratagem.workflows.experiment import recording, runner
from stratagem.workflows.experiment.data_outputs import (
    EXAMPLE,
    FIT_WEIGHT,
    LABEL_KNOWN,
    FeaturesOutput,
    get_slice_column_name,
)
from tests.models.tables import CLASSES, make_features_and_label

FEATURES = ["spend", "visits", "member", "country"]
START = datetime(2024, 1, 1, tzinfo=UTC)
WEEK = pd.Timedelta(days=7)

_capture_numbers = itertools.count()

EXPERIMENT = """
label: {source: rows, value: outcome}
context: all
tune: {trials: 2, workers: 1, folds: 2}
slices: [country]
"""


def make_working_table(task="binary", seed=0, test_week=8):
    """Return ten weeks of examples for 200 users. If `test_week` is None, a fifth of the users are the test set."""
    frame, label = make_features_and_label(2000, task, seed)
    week, user = np.divmod(np.arange(2000), 200)
    is_test = week >= test_week if test_week else user % 5 == seed
    return frame.assign(
        user=user.astype(str),
        time=START + pd.Series(week) * WEEK,
        label=np.take(CLASSES[task], label.astype(int)) if CLASSES[task] else label,
        split=np.where(is_test, "test", "train"),
        sample_weight=1.0 + user % 3,
        **{
            EXAMPLE: np.arange(2000),
            FIT_WEIGHT: 1.0,
            LABEL_KNOWN: START + pd.Series(week + 1) * WEEK,
            get_slice_column_name(0): frame["country"],
        },
    )


def prepare_run(
    workspace, table=None, *, name=None, task="binary", features=FEATURES, like=None, **overrides
):
    """Return a run that has finished `features`. It reuses no step, unless it shares the pin of the run `like`."""
    table = make_working_table(task) if table is None else table
    name = like.name if like else name or f"e{uuid4().hex[:8]}"
    (workspace.directory / "experiments" / f"{name}.yaml").write_text(EXPERIMENT)
    rows = pa.Table.from_pandas(table, preserve_index=False)
    microsecond_types = {pa.timestamp("ns", "UTC"): pa.timestamp("us", "UTC")}
    rows = rows.cast(
        pa.schema((field.name, microsecond_types.get(field.type, field.type)) for field in rows.schema)
    )
    table_ref = write_arrow_table(workspace.store, rows.to_reader(), "examples")
    experiment = load_experiment(workspace.directory, workspace.project.spec, name, overrides)
    # A unique capture number makes this run's fingerprints differ from every other run's.
    captures = {"rows": next(_capture_numbers)}
    pin = like.pin if like else Pin(project=workspace.project, experiment=experiment, captures=captures)
    run = recording.create_mlflow_run(workspace, name, pin, {})
    workspace.catalog.runs.create_run(run.id, name, pin)
    first_test_time = table["time"][table["split"] == "test"].min()
    output = FeaturesOutput(
        table=table_ref,
        dataset=table_ref,
        features=features,
        measures={},
        task=task,
        classes=CLASSES[task],
        test_from=first_test_time if first_test_time > START else None,
        rows=table["split"].value_counts().to_dict(),
    )
    workspace.catalog.steps.create_step(run.id, output, fingerprint="", seconds=0)
    return run


def finish_run(run, until="register"):
    """Make the calls that Airflow's tasks make, in this process."""
    for index in range(runner.create_study(run)):
        runner.run_worker(run, index)
    step_names = ["tune", "train", "evaluate", "register"]
    for name in step_names[: step_names.index(until) + 1]:
        runner.run_step(run, name)
    return run
