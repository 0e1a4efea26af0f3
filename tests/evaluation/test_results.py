"""The formatting of estimates."""

import pytest

from stratagem.evaluation.results import Estimate


@pytest.mark.parametrize(
    ("value_and_interval", "expected"),
    [
        ((0.59312, 0.5781, 0.6083), "+0.593 (+0.578 to +0.608)"),
        ((6.059e-05, -0.00093, 0.00108), "+0.0001 (-0.0009 to +0.0011)"),
        ((1234567.8, 1.1e6, 1.3e6), "+1,234,568 (+1,100,000 to +1,300,000)"),
        ((2e-9, 1e-9, 3e-9), "+2e-09 (+1e-09 to +3e-09)"),
        ((0.0, 0.0, 0.0), "0"),
        ((-0.123456, None, None), "-0.1235"),
        ((None, None, None), "undefined"),
    ],
)
def test_estimate_has_the_digits_that_its_interval_supports(value_and_interval, expected):
    value, low, high = value_and_interval
    assert Estimate(value=value, low=low, high=high).format_text(signed=True) == expected
