"""The `gate` block: the checks that a model must pass to be registered."""

from typing import Any

from pydantic import ConfigDict, Field, model_validator

from stratagem.spec.base import OneOrMany, Spec
from stratagem.spec.tune import MetricName


class GateSpec(Spec):
    model_config = ConfigDict(allow_inf_nan=False)

    metric: MetricName | None = None
    """The metric for comparison with the baseline and the champion. By default, the tuning metric."""
    baseline: bool = True
    """The model must be clearly better than a constant prediction."""
    champion: bool = True
    """The model must not be clearly worse than the champion."""
    slices: bool = True
    """The model must not be clearly worse than the champion in any slice."""
    leakage: bool = True
    """No single feature may predict the label almost perfectly."""
    allow_leakage: OneOrMany[str] = ()
    """Features that are exempt from the `leakage` check, because they are known before the outcome."""
    tolerance: float = Field(default=0.0, ge=0)
    """How much worse than the champion the model may be, in the metric's units."""
    min: dict[MetricName, float] = Field(default_factory=dict)
    """Lower bounds on test metrics, such as `{auc: 0.7}`."""
    max: dict[MetricName, float] = Field(default_factory=dict)
    """Upper bounds on test metrics."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, block: Any) -> Any:
        """Expand a boolean to a block. `gate: false` disables all checks."""
        return dict.fromkeys(("baseline", "champion", "leakage"), block) if isinstance(block, bool) else block
