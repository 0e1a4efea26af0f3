"""The base training engine, which loads a run's tables in this process and starts no JVM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.storage.store import Store, TableRef
from stratagem.tasks.registry import create_task
from stratagem.workflows.experiment.data_outputs import (
    EXAMPLE,
    FeaturesOutput,
    get_slice_column_name,
)
from stratagem.workflows.experiment.learning import load_model, read_table
from stratagem.workflows.experiment.model_outputs import TrainOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.tables import EXAMPLE_COLUMNS, TestSetPredictor, to_examples


@dataclass(frozen=True)
class TrainingEngine:
    """Loads a run's tables as partitioned datasets. This local engine loads one partition, in this process."""

    run: Run
    split: str

    @property
    def slot_count(self) -> int | None:
        """The most Spark tasks that may fit one model together, or None outside a cluster."""
        return None

    def load_table(
        self, ref: TableRef, columns: Sequence[str], split: str | None = None
    ) -> PartitionedDataset[pa.Table]:
        """Load a table of examples. A user is in the same partition of every table.

        Args:
            ref: The stored table.
            columns: The columns to read, which must include the example key.
            split: The split to read, or None for all rows.
        """
        return PartitionedDataset.from_partitions(read_table(self.run.workspace.store, ref, columns, split))

    def load_examples(self, columns: Sequence[str] | None = None) -> PartitionedDataset[Examples]:
        """Load the split's examples in a deterministic order, with `columns` in place of the features if given."""
        features = self.run.get_output(FeaturesOutput)
        columns = features.features if columns is None else columns
        table = self.load_table(features.table, list(dict.fromkeys([*EXAMPLE_COLUMNS, *columns])), self.split)
        task = create_task(features.task, features.classes)
        return table.map(partial(to_examples, columns=columns, task=task))

    def prepare_evaluation(self) -> tuple[PartitionedDataset[Examples], TestSetPredictor]:
        """Return the examples with their key and slice columns, and a predictor for the run's trained model."""
        run = self.run
        slices = {title: get_slice_column_name(index) for index, title in enumerate(run.experiment.slices)}
        examples = self.load_examples([*run.get_output(FeaturesOutput).features, EXAMPLE, *slices.values()])
        return examples, TestSetPredictor(
            load_model(run.workspace.store, run.get_output(TrainOutput).model), slices
        )


def get_scratch_store(run: Run) -> Store:
    """Return the run's store for temporary files, which is deleted when the run ends."""
    return Store(run.workspace.store.get_uri(f"scratch/{run.id}"))
