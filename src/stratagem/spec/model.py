"""The `model` block: the model family, its fixed parameters and its search space."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from stratagem.errors import format_unknown_name
from stratagem.spec.base import Spec

TaskName = Literal["binary", "multiclass", "regression"]

Engine = Literal["auto", "local", "spark"]

BUILTIN_MODEL_KINDS = ("lightgbm", "linear", "svm", "mlp")


class Range(Spec):
    """A numeric range to search. The values are integers if both bounds are."""

    model_config = ConfigDict(allow_inf_nan=False)

    low: int | float
    """The lower bound, inclusive."""
    high: int | float
    """The upper bound, inclusive."""
    log: bool = False
    """Search on a logarithmic scale, where 1 to 10 is as wide as 10 to 100."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be less than `high`. To fix a value, move it to `params`.")
        if self.log and self.low <= 0:
            raise ValueError("a log scale requires `low` above 0. Increase `low`, or remove `log`.")
        return self

    @property
    def midpoint(self) -> int | float:
        middle: float = (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2
        return round(middle) if isinstance(self.low + self.high, int) else middle


Choices = tuple[bool | int | float | str | None, ...]


def _parse_dimension(value: Any) -> Any:
    # Select the union member here, or pydantic would report the same error once per member.
    if isinstance(value, dict | Range):
        return Range.model_validate(value)
    if not (isinstance(value, list | tuple) and value):
        raise ValueError("give a list of values to try, or a range such as {low: 1, high: 100, log: true}.")
    # Optuna stores only scalar choices, so a list, such as an MLP's layer sizes, is encoded as JSON.
    value = [json.dumps(choice) if isinstance(choice, list | tuple) else choice for choice in value]
    if not all(isinstance(choice, bool | int | float | str | None) for choice in value):
        raise ValueError("each value to try must be a number, a string, true, false or a list.")
    return tuple(dict.fromkeys(value))


def decode_list_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return a trial's `params` with JSON-encoded lists decoded."""
    decoded_params = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and value.startswith("["):
            with suppress(ValueError):
                decoded_params[name] = json.loads(value)
    return decoded_params


Dimension = Annotated[
    Range | Choices, BeforeValidator(_parse_dimension, json_schema_input_type=Range | list[Any])
]


def _validate_model_kind(name: Any) -> Any:
    parts = name.split(".") if isinstance(name, str) else []
    if name not in BUILTIN_MODEL_KINDS and not (
        len(parts) > 1 and all(part.isidentifier() for part in parts)
    ):
        hint = "For a scikit-learn estimator, give its import path, such as sklearn.svm.SVC."
        raise ValueError(f"{format_unknown_name('model', str(name), BUILTIN_MODEL_KINDS)} {hint}")
    return name


class ModelSpec(Spec):
    """`model: lightgbm`, or the long form `{kind, params, search, engine}`."""

    kind: Annotated[str, BeforeValidator(_validate_model_kind)] = "lightgbm"
    """`lightgbm`, `linear`, `svm`, `mlp`, or the import path of a scikit-learn estimator."""
    params: dict[str, Any] = Field(default_factory=dict)
    """Fixed parameters, which are not searched."""
    search: dict[str, Dimension] = Field(default_factory=dict)
    """Parameters to search, each with a list of values or a range. Replaces the default search space."""
    engine: Engine = "auto"
    """Where to tune, train and evaluate: `local` in memory, `spark` on the executors, or `auto` by data size."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, block: Any) -> Any:
        return block if isinstance(block, dict | ModelSpec) else {"kind": _validate_model_kind(block)}

    @model_validator(mode="after")
    def _validate_disjoint_params(self) -> Self:
        if duplicate_names := sorted(self.params.keys() & self.search.keys()):
            raise ValueError(f"`{duplicate_names[0]}` is in both `params` and `search`. Keep it in one.")
        return self


def _parse_models(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return ModelSpec.model_validate(value)
    if not value:
        raise ValueError("the list is empty. Name a model, such as lightgbm.")
    return TypeAdapter(tuple[ModelSpec, ...]).validate_python(value)


ModelSpecs = Annotated[ModelSpec | tuple[ModelSpec, ...], BeforeValidator(_parse_models)]
"""One model, or a list to search over."""
