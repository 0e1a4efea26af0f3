"""The gate's checks against the baseline, the champion and fixed bounds."""

import numpy as np
import pandas as pd
import pytest

from stratagem.evaluation import gate
from stratagem.evaluation.scoring import evaluate_examples
from stratagem.spec.gate import GateSpec
from tests.models.tables import make_examples, make_problem


def evaluate_regression(prediction, reference_prediction, slice_values=None):
    """Evaluate with a label of 0, so that each prediction is its own error."""
    slices = {} if slice_values is None else {"part": pd.Series(slice_values).astype(str)}
    references = {"baseline": reference_prediction, "champion": reference_prediction}
    return evaluate_examples(
        make_problem("regression", "mae"),
        make_examples(np.zeros(len(prediction))),
        prediction,
        references,
        slices,
    )


def run_champion_checks(evaluation, metric, **settings):
    return gate.check_against_champion(evaluation, metric, GateSpec(**settings))


def make_errors(row_count, mean):
    """Return values with a mean of exactly `10 + mean` and a standard deviation of 1."""
    return 10 + mean + np.resize([-1.0, 1.0], row_count)


@pytest.mark.parametrize(
    ("row_count", "mean", "passed"), [(100, -0.5, True), (100, -0.1, False), (20, -5, True), (19, -5, False)]
)
def test_gain_over_the_baseline_must_be_significant(row_count, mean, passed):
    assert (
        gate.check_against_baseline(
            evaluate_regression(make_errors(row_count, mean), np.full(row_count, 10.0)), "mae"
        ).passed
        is passed
    )


@pytest.mark.parametrize(("mean", "passed"), [(0.1, True), (0.3, False)])
def test_only_a_significant_loss_to_the_champion_fails(mean, passed):
    (check,) = run_champion_checks(evaluate_regression(make_errors(100, mean), np.full(100, 10.0)), "mae")
    assert check.passed is passed
    assert f"worse than the champion overall: the gain in mae is -{mean:.2f} (" in check.reason


@pytest.mark.parametrize(("other_slice_count", "passed"), [(1, False), (30, True)])
def test_slice_check_is_corrected_for_the_number_of_slices(other_slice_count, passed):
    # Slice 0 is worse by 2.6 standard errors, which is significant among two slices, but not among 31.
    prediction = np.concatenate([make_errors(100, 0.26), make_errors(100 * other_slice_count, -1)])
    overall, by_slice = run_champion_checks(
        evaluate_regression(prediction, np.full(len(prediction), 10.0), np.arange(len(prediction)) // 100),
        "mae",
    )
    assert overall.passed
    assert by_slice.passed is passed
    assert passed or "Clearly worse than the champion in `part: 0`" in by_slice.reason


def test_slice_with_few_users_is_skipped():
    prediction = np.concatenate([make_errors(6, 5), make_errors(200, -1)])
    checks = run_champion_checks(
        evaluate_regression(prediction, np.full(206, 10.0), np.arange(206) < 6), "mae"
    )
    assert all(check.passed for check in checks)
    assert "1 of 2 have enough users" in checks[1].reason
    assert [check.skipped for check in checks] == [False, False, True]
    assert "not checked" in checks[2].reason
    assert checks[2].reason.endswith("`part: True`.")


def evaluate_binary(label, prediction, reference_prediction, user=None):
    references = {"baseline": reference_prediction, "champion": reference_prediction}
    return evaluate_examples(make_problem(), make_examples(label, user=user), prediction, references, {})


@pytest.mark.parametrize(
    ("user_count", "positive_count", "expected"),
    [
        (15, 50, "15 of the 20 test users"),
        (100, 9, "9 of the 10 positive examples"),
        (100, 97, "3 of the 10 negative examples"),
        (20, 10, None),
    ],
)
def test_even_a_perfect_model_fails_on_too_few_users_or_examples_of_a_class(
    user_count, positive_count, expected
):
    label = np.arange(100) < positive_count
    evaluation = evaluate_binary(label, 0.01 + 0.98 * label, np.full(100, 0.5), np.arange(100) % user_count)
    for check in (
        gate.check_against_baseline(evaluation, "log_loss"),
        *run_champion_checks(evaluation, "log_loss"),
    ):
        assert check.passed is (expected is None)
        assert check.passed or expected in check.reason


def test_a_multiclass_test_set_of_one_class_fails():
    references = {"baseline": np.tile([0.9, 0.05, 0.05], (50, 1))}
    prediction = np.tile([0.92, 0.04, 0.04], (50, 1))
    evaluation = evaluate_examples(
        make_problem("multiclass"), make_examples(np.zeros(50)), prediction, references, {}
    )
    check = gate.check_against_baseline(evaluation, "log_loss")
    assert (check.passed, "only one class" in check.reason) == (False, True)


def test_a_gain_with_no_interval_fails_both_overall_checks():
    # Two users have all the positives, so many resamples have no AUC.
    label = np.arange(500) < 10
    evaluation = evaluate_binary(label, 0.01 + 0.98 * label, np.full(500, 0.5), np.arange(500) // 5)
    for check in (gate.check_against_baseline(evaluation, "auc"), *run_champion_checks(evaluation, "auc")):
        assert not check.passed
        assert "no interval" in check.reason


@pytest.mark.parametrize(
    ("user_count", "rate", "metric"),
    [(15, 0.5, "log_loss"), (100, 0.03, "log_loss"), (50, 0.4, "average_precision")],
)
def test_random_labels_pass_in_at_most_one_seed_in_twenty(user_count, rate, metric):
    def passes_gate(seed):
        rng = np.random.default_rng(seed)
        prediction = rate * np.exp(rng.normal(0, 0.05, user_count))
        evaluation = evaluate_binary(rng.random(user_count) < rate, prediction, np.full(user_count, rate))
        return gate.check_against_baseline(evaluation, metric).passed

    assert np.mean([passes_gate(seed) for seed in range(60)]) <= 0.05


@pytest.mark.parametrize(("tolerance", "passed"), [(0.05, False), (0.2, True)])
def test_loss_within_the_tolerance_passes(tolerance, passed):
    (check,) = run_champion_checks(
        evaluate_regression(make_errors(100, 0.3), np.full(100, 10.0)), "mae", tolerance=tolerance
    )
    assert check.passed is passed


@pytest.mark.parametrize("slices", [True, False])
def test_slice_checks_can_be_disabled(slices):
    prediction = np.concatenate([make_errors(100, 1), make_errors(200, -1)])
    checks = run_champion_checks(
        evaluate_regression(prediction, np.full(300, 10.0), np.arange(300) < 100), "mae", slices=slices
    )
    assert all(check.passed for check in checks) is not slices


def test_bounds_apply_to_the_point_estimate_and_an_undefined_metric_fails():
    spec = GateSpec(min={"r2": -1, "mae": 9}, max={"mae": 9.5, "rmse": 11})
    checks = gate.check_metric_bounds(evaluate_regression(make_errors(100, 0), np.full(100, 10.0)), spec)
    assert [check.passed for check in checks] == [False, True, False, True]
    assert checks[2].reason.startswith("The mae must be at most 9.5, and is 10 (")
