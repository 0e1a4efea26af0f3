"""The predictor of the LightGBM family, stored in LightGBM's text format."""

import re
from typing import Self

import lightgbm
import numpy as np

from .transform import FloatArray


class Trees:
    """A trained booster."""

    requirements = ("lightgbm",)

    def __init__(self, booster: lightgbm.Booster) -> None:
        self.booster = booster

    def __call__(self, matrix: FloatArray) -> FloatArray:
        # For a few rows, starting threads costs more than it saves. 0 means OpenMP's default thread count.
        return np.asarray(self.booster.predict(matrix, num_threads=int(len(matrix) < 100)))

    def to_text(self) -> str:
        """Serialise the booster.

        The header's feature ranges are rounded, because each end is one user's exact value. Prediction does not
        use them.
        """
        header, separator, trees = self.booster.model_to_string().partition("\n\n")
        return re.sub(r"\[(\S+):(\S+)\]", _round_range, header) + separator + trees

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(lightgbm.Booster(model_str=text))


def _round_range(match: re.Match[str]) -> str:
    return f"[{float(match[1]):.3g}:{float(match[2]):.3g}]"
