"""The outputs of the steps from `labels` to `features`. Imports nothing heavy.

The working table has the published data set's columns (`user`, `time`, `label`, `split`, `sample_weight`
and the features) and those of `datasets.columns`. `time` is a UTC timestamp, null in a plain table. A feature is a
double, a boolean or a string. `label` keeps its own type.
"""

from datetime import datetime
from typing import Any, ClassVar

from pydantic import Field

from stratagem.catalog.steps import StepOutput
from stratagem.datasets.columns import (
    CONTROL,
    EXAMPLE,
    FIT_WEIGHT,
    LABEL_KNOWN,
    TEST,
    TRAIN,
    get_slice_column_name,
)
from stratagem.datasets.groups import Segmentation
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.model import TaskName
from stratagem.storage.store import TableRef

__all__ = [
    "CONTROL",
    "EXAMPLE",
    "FIT_WEIGHT",
    "LABEL_KNOWN",
    "TEST",
    "TRAIN",
    "FeaturesOutput",
    "get_slice_column_name",
]


class LabelsOutput(StepOutput):
    step: ClassVar[str] = "labels"

    table: TableRef
    """Every example. The `split` of a dropped example gives the reason."""
    funnel: dict[str, int]
    task: TaskName
    classes: list[Any]
    test_from: datetime | None
    train_until: datetime | None
    """The time of the last training example."""


class StratifyOutput(StepOutput):
    step: ClassVar[str] = "stratify"

    table: TableRef
    """The training, control and test examples."""
    funnel: dict[str, int]
    report: dict[str, Any] | None
    segments: dict[str, Segmentation] = Field(default={})


class FeaturesOutput(StepOutput):
    step: ClassVar[str] = "features"

    table: TableRef
    """The working table."""
    dataset: TableRef
    """The published data set."""
    features: list[str]
    measures: dict[str, MeasureSpec]
    """The features' definitions, with `auto` and `each` expanded. The other features are `context`."""
    task: TaskName
    classes: list[Any]
    """The label's values, sorted; the last is a binary label's positive class. Empty for regression."""
    test_from: datetime | None
    """The start of the test period. None if the split is not by time, in which case folds group by user."""
    rows: dict[str, int]
    """The row count of each `split`."""
