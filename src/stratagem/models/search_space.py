"""Hyperparameters and search spaces, including those that span several model families."""

from collections.abc import Mapping
from typing import Any

from stratagem.spec.model import Choices, Range

type Params = Mapping[str, Any]
type SearchSpace = Mapping[str, Range | Choices]

FAMILY_PARAM = "kind"
"""The parameter that selects the family in a search over several. The others have its prefix, as in `mlp.l2`."""


def select_applicable[T](values_by_name: Mapping[str, T], params: Params) -> dict[str, T]:
    """Return the entries of `values_by_name` that do not belong to another family than the one in `params`."""
    return {
        name: value
        for name, value in values_by_name.items()
        if name.rpartition(".")[0] in ("", params.get(FAMILY_PARAM))
    }


def split_space_by_family(space: SearchSpace) -> list[SearchSpace]:
    """Return one search space per family, since no trial has the parameters of two families."""
    if not isinstance(family_names := space.get(FAMILY_PARAM), tuple):
        return [space]
    return [select_applicable(space, {FAMILY_PARAM: name}) | {FAMILY_PARAM: (name,)} for name in family_names]
