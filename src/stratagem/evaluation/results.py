"""The stored results of an evaluation. This module imports no heavy library."""

import math
import re

from pydantic import BaseModel

_MAX_DECIMALS = 6


def format_number(value: float | None, *, signed: bool = False, digits: int = 4) -> str:
    """Format `value` to `digits` significant digits, or as an integer if it has at least that many."""
    if value is None or not math.isfinite(value):
        return "undefined"
    is_whole = 10 ** (digits - 1) <= abs(value) < 1e15
    return format(value, "+" * (signed and value != 0) + ("z,.0f" if is_whole else f"z.{digits}g"))


def format_remainder_name(title: str, value_count: int) -> str:
    """Return the name of the slice that pools the `value_count` rarest values of the column `title`."""
    return f"{title}: {value_count:,} more"


class Estimate(BaseModel, frozen=True):
    """A value and its 95% confidence interval. `value` is None if undefined, as for the AUC of a single class."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    error: float | None = None
    """The standard error. Like the interval, it is None if there are too few users."""

    def format_parts(self, *, signed: bool = False, digits: int = 4) -> tuple[str, str]:
        """Return the value and the interval as text, rounded to the second significant digit of the interval's width.

        Args:
            signed: Whether positive numbers get a plus sign.
            digits: The significant digits of a value that has no interval. The second text is then empty.
        """
        value, low, high = self.value, self.low, self.high
        if value is None or low is None or high is None or not 0 < high - low < math.inf:
            return format_number(value, signed=signed, digits=digits), ""
        decimals = max(1 - math.floor(math.log10(high - low)), 0)
        format_spec = "+" * signed + (f",.{decimals}f" if decimals <= _MAX_DECIMALS else ".3g")
        return f"{value:{format_spec}}", f"{low:{format_spec}} to {high:{format_spec}}"

    def format_text(self, *, signed: bool = False) -> str:
        """Return the value, followed by its interval in parentheses if it has one."""
        value, interval = self.format_parts(signed=signed)
        return f"{value} ({interval})" if interval else value

    def __str__(self) -> str:
        return self.format_text()


class ReferenceComparison(BaseModel, frozen=True):
    """A reference model's results on the same examples as the candidate's."""

    metrics: dict[str, Estimate]
    gains: dict[str, Estimate]
    """The differences in each metric, positive if the candidate is better. The intervals are paired."""


class Slice(BaseModel, frozen=True):
    """The results for all test examples, or for those with one value of a slice column."""

    name: str
    rows: int
    users: int
    positives: int | None = None
    """The number of rows of the positive class, for a binary label."""
    share: float
    """The slice's fraction of the population."""
    notes: list[str]
    """Any of `one class`, `few rows` and `few users`."""
    metrics: dict[str, Estimate]
    means: dict[str, float]
    """`mean_label` and `mean_prediction`, unless the task is multiclass or they could be one user's values."""
    rivals: dict[str, ReferenceComparison]
    """The comparison with each reference model, such as `baseline` or `champion`."""

    @property
    def is_remainder(self) -> bool:
        """Whether `format_remainder_name` named this slice. Stored evaluations record that only in the name."""
        return bool(re.search(r": [\d,]+ more$", self.name))


class Evaluation(BaseModel, frozen=True):
    """A model's results on a test set."""

    overall: Slice
    slices: list[Slice]


class Curve(BaseModel, frozen=True):
    """The points of one line in a chart."""

    name: str
    """`model`, or the class of a one-vs-rest curve."""
    x: list[float]
    y: list[float]


class GateCheck(BaseModel, frozen=True):
    """The result of one of the gate's checks."""

    passed: bool
    reason: str
    skipped: bool = False
    """Whether the check could not be run. A skipped check does not fail the gate."""
