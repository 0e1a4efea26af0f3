"""Which leakage findings fail the gate."""

import pytest

from stratagem.evaluation.leakage import check_leakage
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import MeasureSpec

DERIVED_LABEL = LabelSpec(source="orders", agg="any", where="kind = 'refund'", horizon="7d")
GIVEN_LABEL = LabelSpec(source="orders", value="status = 'late'", horizon="7d")


def get_failed_features(label, definitions, features, allowed_names=()):
    measures = {name: MeasureSpec.model_validate(block) for name, block in definitions.items()}
    checks = check_leakage(dict.fromkeys(features, 1.0), label, measures, allowed_names)
    assert not any(check.passed for check in checks)
    return [check.reason.split("`")[1] for check in checks]


@pytest.mark.parametrize(
    ("label", "measure", "is_exempt"),
    [
        (DERIVED_LABEL, {"agg": "any", "where": "KIND='refund'", "window": "1w"}, True),
        (DERIVED_LABEL, {"agg": "count", "where": "kind = 'refund'"}, True),
        (DERIVED_LABEL, {"agg": "any", "where": "kind = 'refund_request'"}, False),
        (DERIVED_LABEL, {"agg": "any", "where": "kind = 'refund'", "source": "tickets"}, False),
        (DERIVED_LABEL, {"agg": "last", "of": "outcome", "where": "kind = 'refund'"}, False),
        (GIVEN_LABEL, {"agg": "last", "of": "status"}, True),
        (GIVEN_LABEL, {"agg": "count", "where": "status = 'late'"}, True),
        (GIVEN_LABEL, {"agg": "last", "of": "penalty"}, False),
        (GIVEN_LABEL, {"agg": "count"}, False),
    ],
)
def test_only_the_labels_own_measure_and_expressions_of_it_are_exempt(label, measure, is_exempt):
    definitions = {"past": {"source": "orders"} | measure, "doubled": {"expr": "past * 2"}}
    assert get_failed_features(label, definitions, definitions) == ([] if is_exempt else ["past", "doubled"])


def test_allow_leakage_names_features_and_measures():
    definitions = {"calls": {"source": "calls", "agg": "count", "window": ["7d", "30d"]}}
    features = ["calls_7d", "calls_30d", "Copy"]
    assert get_failed_features(GIVEN_LABEL, definitions, features, ["calls"]) == ["Copy"]
    assert get_failed_features(GIVEN_LABEL, definitions, features, ["copy", "calls_7d"]) == ["calls_30d"]
