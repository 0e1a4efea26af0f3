"""Validation of stratification rules."""

import pytest

from stratagem.errors import InputError
from stratagem.spec.rules import RuleSpec, StratifySpec
from stratagem.spec.validation import validate_spec


@pytest.mark.parametrize(
    ("yaml_value", "share"), [(0.3, 0.3), ("30%", 0.3), ("0.3", 0.3), ("0.7 %", 0.007), (1, 1)]
)
def test_share_is_a_fraction_or_a_percentage(yaml_value, share):
    assert validate_spec(RuleSpec, {"where": "a", "share": yaml_value}).share == share


def test_zero_is_a_target():
    assert validate_spec(RuleSpec, {"each": "a", "max_count": 0}).targets == {"max_count": 0}


@pytest.mark.parametrize(
    ("rule", "remedy"),
    [
        ({"where": "a", "share": 30}, "Write `30%` or `0.3`"),
        ({"where": "a", "min_share": "130%"}, "between 0% and 100%"),
        ({"where": "a", "max_share": float("nan")}, "between 0% and 100%"),
        ({"where": "a", "share": True}, "is not a share"),
        ({"each": "a", "share": "even"}, "`equal` or `reference`"),
        ({"where": "a", "count": 2.5}, "whole number"),
        ({"where": "a", "min_count": -1}, "whole number"),
        ({"where": "a"}, "needs a target"),
        ({"share": 0.5}, "needs `where` or `each`"),
        ({"where": "a", "share": "equal"}, "Name it with `each`"),
        ({"each": "a", "share": "reference"}, "Name it with `reference`"),
        ({"where": "a", "min_shar": 0.1}, "Did you mean `min_share`"),
    ],
)
def test_invalid_rule_is_rejected_with_a_remedy(rule, remedy):
    with pytest.raises(InputError, match=remedy):
        validate_spec(StratifySpec, {"rules": [rule]})


def test_zero_size_is_rejected():
    with pytest.raises(InputError, match="at least 1 row"):
        validate_spec(StratifySpec, {"size": 0})
