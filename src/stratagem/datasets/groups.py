"""The stored summary of an entry of `segments`. Imports neither Spark nor NumPy."""

from pydantic import BaseModel


class SegmentGroup(BaseModel, frozen=True):
    number: int
    description: str
    """The group's most distinctive inputs, such as `high spend, low tenure`."""
    rows: int
    """The count of training examples, before stratification."""
    share: float
    """The group's share of those examples, weighted by `sample_weight`."""
    means: dict[str, float | None]
    """The mean of each entry of `of`. A string has a share per common value, named like `country = US`.

    Empty for a group of so few users that its means would reveal their values.
    """


class Segmentation(BaseModel, frozen=True):
    method: str
    groups: list[SegmentGroup]
