"""The `tune` block: the budget and objective of the hyperparameter search."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stratagem.spec.base import Spec, with_yaml_types
from stratagem.spec.time import Duration

MetricName = Literal["log_loss", "auc", "average_precision", "brier", "accuracy", "rmse", "mae", "r2"]


def _parse_seconds(value: Any) -> Any:
    return Duration.parse(value).seconds if isinstance(value, str) else value


class TuneSpec(Spec):
    trials: int = Field(default=60, ge=1, le=100_000, strict=True)
    """The number of trials to finish, either complete or pruned."""
    workers: int = Field(default=3, ge=1, le=64, strict=True)
    """The number of trials that run concurrently."""
    folds: int = Field(default=3, ge=2, le=20, strict=True)
    """The number of cross-validation folds. They are split in the same way as the test set."""
    metric: MetricName | None = None
    """The metric to optimize. By default, `log_loss` for classification and `rmse` for regression."""
    sampler: Literal["tpe", "random", "grid", "gp", "metropolis"] = "tpe"
    """The algorithm that proposes each trial's parameters."""
    seed: int = Field(default=0, ge=0, lt=2**31, strict=True)
    """The random seed of the search, the folds and the model."""
    timeout: Annotated[
        Annotated[float, Field(gt=0)] | None,
        BeforeValidator(_parse_seconds),
        with_yaml_types("length of time", "string", "number"),
    ] = None
    """No trial starts later than this after the first one, such as `10m`."""
    repeatable: bool = False
    """Produce the same trials and best trial, regardless of the number of workers and their timing."""
    subsample: Annotated[int, Field(ge=100, strict=True)] | None = 50_000
    """With at least four times this many training rows, trials first run on a subsample of about this size."""
