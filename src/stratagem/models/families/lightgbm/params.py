"""Validation and normalisation of the LightGBM parameter names that users write."""

from difflib import get_close_matches
from typing import Any

from stratagem.errors import IssueCollector
from stratagem.models.families.lightgbm.c_api import get_canonical_param_names
from stratagem.models.search_space import Params
from stratagem.spec.model import ModelSpec

_REMEDY_BY_RESERVED_PARAM = {
    "metric": "Set `tune.metric` instead.",
    "num_class": "It follows from the label. Remove it.",
    "num_threads": "The workers share the machine's cores. Remove it.",
    "categorical_feature": "Text features are the categories. Remove it.",
    "early_stopping_round": "Trials stop early unless `num_iterations` is given. Remove it.",
}


def normalize_params(params: Params) -> dict[str, Any]:
    """Return `params` with each alias replaced by the canonical name."""
    return {get_canonical_param_names()[name]: value for name, value in params.items()}


def check_param_names(spec: ModelSpec) -> None:
    """Reject reserved parameters, and those that LightGBM would ignore: unknown names and duplicate aliases.

    Raises:
        InputError: With one issue for each such name in `spec.params` and `spec.search`.
    """
    issues, first_aliases = IssueCollector(), dict[str, str]()
    for key, names in (("params", spec.params), ("search", spec.search)):
        for name in names:
            canonical_name = get_canonical_param_names().get(name)
            if canonical_name is None:
                issues.add_issue(_describe_unknown_param(name), key, name)
            elif remedy := _REMEDY_BY_RESERVED_PARAM.get(canonical_name):
                issues.add_issue(f"`{name}` is set for you. {remedy}", key, name)
            elif (first_alias := first_aliases.setdefault(canonical_name, name)) != name:
                issues.add_issue(f"`{name}` and `{first_alias}` are one parameter. Keep one.", key, name)
    issues.raise_if_any()


def _describe_unknown_param(name: str) -> str:
    # Unlike `format_unknown_name`, this never lists the valid names, because there are hundreds.
    matches = get_close_matches(name.lower(), get_canonical_param_names(), n=1)
    suggestion = f" Did you mean `{matches[0]}`?" if matches else ""
    return f"no LightGBM parameter `{name}`.{suggestion} LightGBM's documentation lists them all."
