"""Prediction on a table of any size, one Arrow batch at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from stratagem.engine.table import Table
from stratagem.models.bundle import ModelBundle
from stratagem.sql.types import (
    DOUBLE,
    Field,
    StructType,
)


def with_predictions(
    table: Table, model: ModelBundle, kept_columns: Sequence[str], output_columns: Sequence[str]
) -> Table:
    """Return the `kept_columns` of `table`, followed by the model's predictions.

    Args:
        table: Has a column for each of the model's features.
        model: The logged model.
        kept_columns: The columns to copy to the result.
        output_columns: A name for each of the model's outputs: one per class for multiclass, and otherwise one.
    """
    fields = [
        *(table.schema[name] for name in kept_columns),
        *(Field(name, DOUBLE) for name in output_columns),
    ]
    return table.map_arrow(
        partial(_predict_batches, model, list(kept_columns), list(output_columns)), StructType(fields)
    )


def _predict_batches(
    bundle: ModelBundle, kept_columns: list[str], output_columns: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    model = bundle.load_model()
    feature_names = [column.name for column in model.transform.columns]
    for batch in batches:
        predictions = model.estimate(batch.select(feature_names).to_pandas()).reshape(
            len(batch), len(output_columns)
        )
        yield pa.record_batch(
            [*batch.select(kept_columns).columns, *predictions.T], [*kept_columns, *output_columns]
        )
