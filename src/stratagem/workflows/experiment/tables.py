"""Functions on one partition of a run's working table. Executors import this module, so its imports stay light."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stratagem.datasets.columns import EXAMPLE, FIT_WEIGHT, LABEL_KNOWN, TEST, TRAIN
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.models.bundle import ModelBundle
from stratagem.models.examples import Examples
from stratagem.models.runtime import Model
from stratagem.tasks.base import Task

EXAMPLE_COLUMNS = ["time", "user", EXAMPLE, "label", "sample_weight", FIT_WEIGHT, LABEL_KNOWN]


def to_examples(table: pa.Table, columns: Sequence[str], task: Task) -> Examples:
    """Convert rows of the working table to `Examples`.

    Args:
        table: The rows, with `EXAMPLE_COLUMNS` and `columns`.
        columns: The feature columns.
        task: Encodes the labels.
    """
    return Examples(
        features=to_pandas_frame(table.select(columns)) if columns else pd.DataFrame(index=range(len(table))),
        label=task.encode_labels(table["label"]),
        user=table["user"].to_numpy(),
        sample_weight=table["sample_weight"].to_numpy(),
        fit_weight=table[FIT_WEIGHT].to_numpy(),
        time=table["time"].to_numpy(),
        label_known_at=table[LABEL_KNOWN].to_numpy(),
    )


def to_pandas_frame(table: pa.Table) -> pd.DataFrame:
    """Convert `table` to pandas. A Boolean column keeps its type even when all its values are null."""
    return table.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get, ignore_metadata=True)


def get_latest_label_time(partition: Examples) -> np.ndarray:
    """Return an array of the latest time at which a label became known, which is empty for an empty partition."""
    return np.sort(partition.label_known_at)[-1:]


@dataclass(frozen=True)
class TestSetPredictor:
    """Predicts test examples with `model` and with reference models.

    The examples' features must include their example ids and their slice columns.
    """

    model: Model
    slices: Mapping[str, str]
    """The column of each slice, by its title."""

    def predict_with_baseline(
        self, baseline: Sequence[Any], control: Model | None, test: Examples
    ) -> PredictedExamples:
        """Predict `test` with `model`, with the constant prediction `baseline`, and with `control` if it is given."""
        reference_predictions = {"baseline": np.repeat(baseline, len(test), axis=0)}
        return self._build_predictions(
            test, reference_predictions | ({"control": control.estimate(test.features)} if control else {})
        )

    def predict_with_reference(
        self,
        name: str,
        reference_model: Model | ModelBundle,
        test: Examples,
        reference_features: pa.Table | None = None,
    ) -> PredictedExamples:
        """Predict `test` with `model` and with `reference_model`, whose predictions are stored under `name`.

        With `reference_features`, the reference model reads its features from that table, and only the examples
        that are in both tables are predicted.
        """
        frame = test.features
        if reference_features is not None:
            frame = to_pandas_frame(reference_features).drop_duplicates(EXAMPLE).set_index(EXAMPLE)
            test = test[test.features[EXAMPLE].isin(frame.index).to_numpy()]
            frame = frame.loc[test.features[EXAMPLE]]
        return self._build_predictions(
            test,
            {
                name: (
                    reference_model.load_model()
                    if isinstance(reference_model, ModelBundle)
                    else reference_model
                ).estimate(frame)
            },
        )

    def _build_predictions(
        self, test: Examples, reference_predictions: Mapping[str, np.ndarray]
    ) -> PredictedExamples:
        slices = {title: test.features[column] for title, column in self.slices.items()}
        return PredictedExamples.from_examples(
            test, self.model.estimate(test.features), reference_predictions, slices
        )


@dataclass(frozen=True)
class UnseenExampleFilter:
    """Selects the test examples that a reference model was not trained on."""

    learned_until: datetime | None

    def __call__(self, test: Examples, reference_table: pa.Table | None = None) -> Examples:
        """Return the examples of `test` from `learned_until` on.

        Given the reference model's working table, also return its test examples, and the examples of users who
        are not in its training split.
        """
        is_unseen = np.zeros(len(test), bool)
        if self.learned_until:
            is_unseen = test.time >= np.datetime64(self.learned_until.replace(tzinfo=None))
        if reference_table is not None:
            rows = reference_table.to_pandas()
            is_unseen |= ~pd.Series(test.user).isin(rows["user"][rows["split"] == TRAIN]).to_numpy()
            is_unseen |= test.features[EXAMPLE].isin(rows[EXAMPLE][rows["split"] == TEST]).to_numpy()
            # Duplicate rows of a plain table share a `user`, which may differ from their `user` in the reference run.
            was_trained_on = test.features[EXAMPLE].isin(rows[EXAMPLE][rows["split"] == TRAIN]).to_numpy()
            is_unseen &= (
                ~pd.Series(test.user).isin(test.user[was_trained_on & np.isnat(test.time)]).to_numpy()
            )
        return test[is_unseen]
