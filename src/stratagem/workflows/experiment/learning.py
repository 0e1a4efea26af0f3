"""The inputs and stored models that a run's tuning, training and evaluation steps share. None needs a JVM."""

from collections.abc import Sequence

import joblib
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.errors import prefix_issue_keys
from stratagem.models.families.base import ModelFamily
from stratagem.models.families.registry import create_model_family
from stratagem.models.runtime import Model
from stratagem.storage.store import Store, TableRef
from stratagem.tasks.problem import Problem
from stratagem.tasks.registry import create_task
from stratagem.workflows.experiment.data_outputs import EXAMPLE, FeaturesOutput
from stratagem.workflows.experiment.run import Run


def get_model_family(run: Run) -> ModelFamily:
    """Return the family that the run's `model` block names."""
    with prefix_issue_keys("model"):
        return create_model_family(run.experiment.model)


def build_problem(run: Run, worker_count: int = 1) -> Problem:
    """Return the run's task and tuning metric.

    Args:
        run: A run whose `features` step has finished.
        worker_count: The number of processes that share this machine's cores.

    Raises:
        InputError: A metric under `tune` or `gate` does not apply to the task.
    """
    features, tune = run.get_output(FeaturesOutput), run.experiment.tune
    task, gate = create_task(features.task, features.classes), run.experiment.gate
    # The gate's metrics are checked here too, so that an invalid one is reported before the search.
    for key, names in (("metric", [gate.metric]), ("min", gate.min), ("max", gate.max)):
        with prefix_issue_keys("gate", key):
            for name in names:
                task.get_metric(name)
    with prefix_issue_keys("tune", "metric"):
        metric = task.get_metric(tune.metric)
    return Problem(task, metric, tune.seed, max(1, joblib.cpu_count() // worker_count))


def read_table(store: Store, ref: TableRef, columns: Sequence[str], split: str | None) -> pa.Table:
    """Read the `columns` of a table of examples in a deterministic order; only those of `split`, if given."""
    return sort_examples(store.read_arrow(ref, columns, pc.field("split") == split if split else None))


def sort_examples(examples: pa.Table) -> pa.Table:
    """Sort by time, user and example key, as far as `examples` has those columns."""
    return examples.sort_by(
        [(name, "ascending") for name in ("time", "user", EXAMPLE) if name in examples.schema.names]
    )


def save_model(store: Store, model: Model) -> str:
    """Write `model` to a new directory, and return its path relative to the store."""
    path = store.generate_path("models")
    filesystem, directory = store.resolve_path(path)
    filesystem.create_dir(directory)
    with filesystem.open_output_stream(f"{directory}/model.json") as stream:
        stream.write(model.to_json())
    return path


def load_model(store: Store, path: str) -> Model:
    """Read the model that `save_model` wrote to `path`."""
    filesystem, directory = store.resolve_path(path)
    with filesystem.open_input_stream(f"{directory}/model.json") as stream:
        return Model.from_json(stream.read())
