"""The `segments` block: clustering of the training examples."""

from typing import Literal

from pydantic import Field

from stratagem.spec.base import OneOrMany, Spec, Sql


class SegmentsSpec(Spec):
    method: Literal["kmeans", "mixture"] = "kmeans"
    """`kmeans` finds spherical clusters. A Gaussian `mixture` also finds elongated or unequal ones."""
    k: int = Field(ge=2, le=100, strict=True)
    """The number of segments. They are numbered from 0, largest first."""
    of: OneOrMany[Sql] = Field(default=(), max_length=100)
    """The attributes, columns or expressions to cluster on. By default, the numeric attributes."""
    seed: int = Field(default=0, ge=0, lt=2**31, strict=True)
    """The random seed for sampling the rows to fit on, and for initializing the fit."""
