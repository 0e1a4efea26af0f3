"""The input of an evaluation: test examples with each model's predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stratagem.arrays import FloatArray, IndexArray
from stratagem.models.examples import Examples
from stratagem.tasks.metrics import ScoredRows

CANDIDATE_MODEL = "model"


@dataclass(frozen=True)
class PredictedExamples:
    """One partition of test examples, without their features."""

    label: FloatArray
    weight: FloatArray
    user: NDArray[np.uint64]
    """The hash of each example's user id."""
    predictions: Mapping[str, FloatArray]
    """By model name: `CANDIDATE_MODEL` first, then each reference model."""
    slices: Mapping[str, pd.Series]
    """The text values of each slice column, by title."""

    @classmethod
    def from_examples(
        cls,
        examples: Examples,
        prediction: FloatArray,
        reference_predictions: Mapping[str, FloatArray],
        slices: Mapping[str, pd.Series],
    ) -> Self:
        """Combine examples with their predictions.

        Args:
            examples: The test examples.
            prediction: The candidate model's predictions.
            reference_predictions: The predictions of each reference model, by name.
            slices: The text values of each slice column, by title. A null becomes the text `null`.
        """
        slice_values = {
            title: values.astype(object).where(values.notna(), "null") for title, values in slices.items()
        }
        user_hashes = pd.util.hash_array(examples.user)
        return cls(
            examples.label,
            examples.sample_weight,
            user_hashes,
            {CANDIDATE_MODEL: prediction, **reference_predictions},
            slice_values,
        )

    def __len__(self) -> int:
        return len(self.label)

    def swap_with_reference(self, reference_name: str) -> Self:
        """Return a copy in which the predictions of the candidate and of `reference_name` are exchanged."""
        return replace(
            self,
            predictions={
                **self.predictions,
                CANDIDATE_MODEL: self.predictions[reference_name],
                reference_name: self.predictions[CANDIDATE_MODEL],
            },
        )

    def to_scored_rows(
        self, model_name: str = CANDIDATE_MODEL, row_indices: IndexArray | slice = slice(None)
    ) -> ScoredRows:
        """Return the selected rows with one model's predictions."""
        return ScoredRows(
            self.label[row_indices], self.predictions[model_name][row_indices], self.weight[row_indices]
        )
