"""The predictor of a scikit-learn estimator, which can be stored only as a pickle."""

import json
import pickle
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .scaling import Scaling
from .transform import FloatArray

_MIN_PROBABILITY = 1e-6
"""Trees and nearest neighbours can predict 0, which calibration cannot change and which makes log loss infinite."""


@dataclass(frozen=True)
class Pickled:
    """A pickled estimator on scaled inputs."""

    scaling: Scaling
    pickled: str
    """The pickle, in Base64."""
    classes: int
    """The `output_count` of `predict_with_estimator`."""
    requirements: Sequence[str]

    def __call__(self, matrix: FloatArray) -> FloatArray:
        return np.concatenate(
            [
                predict_with_estimator(self._estimator, inputs, self.classes)
                for _, inputs in self.scaling.iter_blocks(matrix)
            ]
        )

    def to_text(self) -> str:
        return json.dumps([self.scaling.inputs, self.pickled, self.classes, self.requirements])

    @classmethod
    def from_text(cls, text: str) -> Self:
        inputs, *other_fields = json.loads(text)
        return cls(Scaling.from_rows(inputs), *other_fields)

    @cached_property
    def _estimator(self) -> Any:
        return pickle.loads(b64decode(self.pickled))


def predict_with_estimator(estimator: Any, inputs: FloatArray, output_count: int) -> FloatArray:
    """Return the estimator's predictions for scaled `inputs`.

    Args:
        estimator: A fitted scikit-learn estimator.
        inputs: The scaled features.
        output_count: The number of probabilities per row: 0 for regression, 1 for binary, or the class count.
    """
    if not output_count:
        return np.asarray(estimator.predict(inputs), np.float64).reshape(-1)
    # `predict_proba` has no column for a class that its training rows lacked.
    probabilities = np.zeros((len(inputs), max(output_count, 2)))
    probabilities[:, estimator.classes_] = estimator.predict_proba(inputs)
    probabilities = np.maximum(probabilities, _MIN_PROBABILITY)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities[:, 1] if output_count == 1 else probabilities
