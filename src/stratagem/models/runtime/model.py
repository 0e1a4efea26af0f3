"""A fitted model: its transform, its predictor and its calibration."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Protocol, Self

import numpy as np
import pandas as pd

from .transform import Column, FloatArray, Transform


class Predictor(Protocol):
    """The learned parameters of one model family. An implementation must be a class in this package."""

    @property
    def requirements(self) -> Sequence[str]:
        """The libraries that it needs in addition to NumPy and pandas."""

    def __call__(self, matrix: FloatArray) -> FloatArray:
        """Return one number per row (for binary, the positive class's probability), or one per row and class."""

    def to_text(self) -> str: ...

    @classmethod
    def from_text(cls, text: str) -> Self: ...


@dataclass(frozen=True)
class Model:
    """A model that predicts from raw feature values."""

    transform: Transform
    predictor: Predictor
    classes: Sequence[str] = ()
    odds: Sequence[float] = ()
    """For each class, the factor that calibrates its probability to the population."""
    shift: float = 0.0
    """The offset that calibrates a regression's prediction to the population."""

    def predict(self, frame: pd.DataFrame) -> FloatArray | pd.DataFrame:
        """Return one number per row or, for multiclass, a data frame with a probability column per class."""
        values = self.estimate(frame)
        return values if values.ndim == 1 else pd.DataFrame(values, frame.index, list(self.classes))

    def estimate(self, frame: pd.DataFrame) -> FloatArray:
        """Return the same values as `predict`, always as an array."""
        values = run_predictor(self.predictor, self.transform(frame))
        if not self.odds:
            return values + self.shift
        scaled = to_class_probabilities(values) * self.odds
        scaled /= scaled.sum(axis=1, keepdims=True)
        return scaled[:, 1].copy() if values.ndim == 1 else scaled

    def to_json(self) -> bytes:
        """Serialise the model. Unless the predictor is a pickle, the result is independent of the Python version."""
        predictor_class = type(self.predictor)
        state = {
            "columns": [asdict(column) for column in self.transform.columns],
            "predictor": [
                predictor_class.__module__.rpartition(".")[2],
                predictor_class.__name__,
                self.predictor.to_text(),
            ],
            "classes": self.classes,
            "odds": self.odds,
            "shift": self.shift,
        }
        return json.dumps(state).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        state = json.loads(text)
        module_name, class_name, predictor_text = state["predictor"]
        predictor = getattr(import_module(f".{module_name}", __package__), class_name).from_text(
            predictor_text
        )
        transform = Transform([Column(**column) for column in state["columns"]])
        return cls(transform, predictor, state["classes"], state["odds"], state.get("shift", 0.0))


def run_predictor(predictor: Predictor, matrix: FloatArray) -> FloatArray:
    """Call `predictor` on `matrix`, which may have no rows."""
    # Some libraries reject an empty matrix, and the shape of an empty result still depends on the task.
    return predictor(matrix if len(matrix) else np.zeros((1, matrix.shape[1])))[: len(matrix)]


def to_class_probabilities(probabilities: FloatArray) -> FloatArray:
    """Return one column per class, also for a binary prediction."""
    return probabilities if probabilities.ndim == 2 else np.column_stack([1 - probabilities, probabilities])
