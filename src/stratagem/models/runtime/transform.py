"""Encoding of raw feature values as a numeric matrix, identical in tuning, training and serving."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .times import to_epoch_seconds

FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class Column:
    """The encoding of one feature."""

    name: str
    type: Literal["number", "whole", "boolean", "text"]
    mean: float = 0.0
    vocabulary: Sequence[str] = ()
    """A text feature's most frequent values, in descending order of frequency. All others share the next code."""
    is_time: bool = False
    """Whether the numbers are seconds since 1970, so that the feature also takes ISO 8601 text."""
    timezone: str = "UTC"
    """The project's time zone, in which a time with no offset is read."""

    def encode(self, values: pd.Series) -> FloatArray:
        """Return `values` as numbers, with NaN for null.

        Raises:
            ValueError: A value does not fit the feature's type.
        """
        if self.type == "text":
            indices, distinct = pd.factorize(values)
            codes = [self._get_code(value) for value in distinct]
            # A null's index is -1, the last.
            return np.asarray(np.take([*codes, np.nan], indices))
        try:
            if values.dtype.kind == "M" or (self.is_time and values.dtype.kind not in "fiu"):
                return to_epoch_seconds(values, self.timezone)
            return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
        except (TypeError, ValueError) as error:
            numeric_description = "times, or seconds since 1970" if self.is_time else "numbers"
            expected = "true or false" if self.type == "boolean" else numeric_description
            raise ValueError(f"The feature `{self.name}` takes {expected}: {error}.") from None

    @property
    def typical(self) -> float | bool | str:
        """A representative value, for example inputs."""
        if self.type == "text":
            return self.vocabulary[0] if self.vocabulary else ""
        if self.type == "boolean":
            return self.mean > 0.5
        return float(round(self.mean)) if self.type == "whole" else self.mean

    def _get_code(self, value: object) -> int:
        if isinstance(value, str):
            return self._codes.get(value, self._codes.get(value.strip(), len(self.vocabulary)))
        matches = self._texts_by_parsed_value.get(value, [str(value)])
        if len(matches) > 1:
            raise ValueError(
                f"The feature `{self.name}` is text, and {value} could be `{matches[0]}` or `{matches[1]}`. "
                "Give it as text."
            )
        return self._codes.get(matches[0], len(self.vocabulary))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {value: code for code, value in enumerate(self.vocabulary)}

    @cached_property
    def _texts_by_parsed_value(self) -> dict[object, list[str]]:
        """The vocabulary by parsed value: pandas reads `007` as 7 (7.0 in a column with nulls) and `true` as True."""
        texts: dict[object, list[str]] = {}
        for text in self.vocabulary:
            with suppress(ValueError):
                boolean = {"true": True, "false": False}.get(text.lower())
                parsed = (int if text.isdecimal() else float)(text) if boolean is None else boolean
                texts.setdefault(parsed, []).append(text)
        return texts


@dataclass(frozen=True)
class Transform:
    """The encoding of all of a model's features."""

    columns: Sequence[Column]

    def __call__(self, frame: pd.DataFrame) -> FloatArray:
        """Return a matrix with one column per feature. Features are matched by name; other columns are ignored.

        Raises:
            ValueError: `frame` lacks a feature, or has a value that does not fit its type.
        """
        if missing := [f"`{column.name}`" for column in self.columns if column.name not in frame.columns]:
            raise ValueError(f"The input lacks {', '.join(missing)}. Give every feature, as null if unknown.")
        matrix = np.empty((len(frame), len(self.columns)), order="F")
        for index, column in enumerate(self.columns):
            matrix[:, index] = column.encode(frame[column.name])
        return matrix
