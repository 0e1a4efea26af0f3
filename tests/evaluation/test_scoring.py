"""Metrics, slices, confidence intervals and baselines."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

from stratagem.engine import sorted_ranges
from stratagem.engine.partitions import PartitionedDataset
from stratagem.evaluation.curves import compute_curves
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.evaluation.scoring import evaluate_examples, evaluate_partitions
from stratagem.evaluation.slices import MAX_SLICE_VALUES
from stratagem.models.baseline import compute_baseline_prediction
from stratagem.tasks.metrics import ScoredRows
from tests.models.tables import CLASSES, make_examples, make_problem, partition_examples


def get_interval_width(estimate):
    return estimate.high - estimate.low


def make_labels_and_scores(row_count, seed=0):
    """Return labels and scores. The positives' logits are one standard deviation above the negatives'."""
    rng = np.random.default_rng(seed)
    label = rng.integers(2, size=row_count)
    return label, expit(label - 0.5 + rng.normal(size=row_count))


def test_metrics_and_shares_are_weighted_to_the_population():
    test = make_examples([1, 0, 0] * 5, sample_weight=[1, 3, 6] * 5)
    slices = {"country": pd.Series(["NO", "NO", None] * 5)}
    result = evaluate_examples(make_problem(), test, np.array([0.9, 0.9, 0.2] * 5), {}, slices)
    assert result.overall.metrics["accuracy"].value == pytest.approx(0.7)
    assert result.overall.means == pytest.approx({"mean_label": 0.1, "mean_prediction": 0.48})
    assert [
        (data_slice.name, data_slice.share, data_slice.metrics["accuracy"].value)
        for data_slice in result.slices
    ] == [
        ("country: NO", 0.4, 0.25),
        ("country: null", 0.6, 1),
    ]


def test_slices_without_reliable_metrics_have_notes():
    label, prediction = make_labels_and_scores(400)
    label[:100], slice_values, user = (
        0,
        np.repeat(["one_class", "few_rows", "few_users", "normal"], [100, 5, 95, 200]),
        np.arange(400),
    )
    user[105:200] = 105 + np.arange(95) % 5
    result = evaluate_examples(
        make_problem(), make_examples(label, user=user), prediction, {}, {"part": pd.Series(slice_values)}
    )
    normal, one_class, few_users, few_rows = result.slices
    assert (normal.notes, one_class.notes, few_users.notes, few_rows.notes[-1]) == (
        [],
        ["one class"],
        ["few users"],
        "few rows",
    )
    assert str(one_class.metrics["auc"]) == "undefined"
    assert get_interval_width(one_class.metrics["log_loss"]) > 0
    assert few_users.metrics["auc"].value > 0.5
    assert few_users.metrics["auc"].low is few_rows.metrics["log_loss"].low is None


def test_rarest_values_of_a_column_share_a_slice():
    label, prediction = make_labels_and_scores(400)
    result = evaluate_examples(
        make_problem(), make_examples(label), prediction, {}, {"id": pd.Series(map(str, [*range(80)] * 5))}
    )
    assert len(result.slices) == MAX_SLICE_VALUES + 1
    assert (result.slices[-1].name, result.slices[-1].rows) == ("id: 30 more", 150)


def test_value_of_fewer_than_five_users_gets_no_slice_of_its_own():
    label, prediction = make_labels_and_scores(100)
    user = np.concatenate([np.arange(95) % 4, np.arange(4, 9)])
    emails = pd.Series(np.where(user < 4, "family@example.com", "unknown"))
    result = evaluate_examples(
        make_problem(), make_examples(label, user=user), prediction, {}, {"email": emails}
    )
    assert [(data_slice.name, bool(data_slice.means)) for data_slice in result.slices] == [
        ("email: unknown", True),
        ("email: 1 more", False),
    ]


def test_repeating_the_examples_of_each_user_does_not_narrow_intervals():
    label, prediction = make_labels_and_scores(200)
    original = evaluate_examples(make_problem(), make_examples(label), prediction, {}, {}).overall
    user = np.repeat(np.arange(200), 10)
    repeated = evaluate_examples(
        make_problem(), make_examples(label[user], user=user), prediction[user], {}, {}
    ).overall
    for name, estimate in original.metrics.items():
        assert get_interval_width(repeated.metrics[name]) == pytest.approx(get_interval_width(estimate))


def test_gains_are_paired_and_positive_if_the_candidate_is_better():
    label, prediction = make_labels_and_scores(500)
    reference = prediction + np.where(label, -0.01, 0.01) * prediction * (1 - prediction)
    result = evaluate_examples(
        make_problem(), make_examples(label), prediction, {"reference": reference}, {}
    ).overall
    for name in ("log_loss", "auc"):
        gain = result.rivals["reference"].gains[name]
        assert 0 < gain.low < gain.value < gain.high < get_interval_width(result.metrics[name]) / 10


def test_intervals_have_95_percent_coverage():
    true_values, covered = {"auc": ndtr(2**-0.5), "accuracy": ndtr(0.5)}, []
    for seed in range(150):
        label, prediction = make_labels_and_scores(100, seed)
        user = np.repeat(np.arange(100), np.random.default_rng(seed).integers(1, 5, 100))
        metrics = evaluate_examples(
            make_problem(), make_examples(label[user], user=user), prediction[user], {}, {}
        ).overall.metrics
        covered.append(
            [metrics[name].low < value < metrics[name].high for name, value in true_values.items()]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)


def test_grouping_many_users_and_merging_scores_keep_the_standard_error():
    label, prediction = make_labels_and_scores(20_000)
    metrics = evaluate_examples(make_problem(), make_examples(label), prediction, {}, {}).overall.metrics
    accuracy, auc = metrics["accuracy"], metrics["auc"]
    assert accuracy.error == pytest.approx(np.sqrt(accuracy.value * (1 - accuracy.value) / 20_000), rel=0.1)
    # DeLong's formula: the variance of each example's rank among the other class.
    positive, negative = np.sort(prediction[label == 1]), np.sort(prediction[label == 0])
    pairs = ((positive, negative), (negative, positive))
    variance = sum(
        (np.searchsorted(other_scores, scores) / len(other_scores)).var() / len(scores)
        for scores, other_scores in pairs
    )
    assert auc.error == pytest.approx(np.sqrt(variance), rel=0.1)
    assert auc.value == make_problem(metric="auc").metric.compute(
        PartitionedDataset.from_partitions(ScoredRows(label, prediction, np.ones(20_000)))
    )


@pytest.mark.parametrize(
    ("task", "metric", "expected"),
    [("regression", "rmse", [0.4]), ("regression", "mae", [0]), ("multiclass", None, [[0.7, 0.2, 0.1]])],
)
def test_the_baseline_is_the_best_constant_for_the_population(task, metric, expected):
    baseline = compute_baseline_prediction(
        make_problem(task, metric),
        PartitionedDataset.from_partitions(make_examples([0, 1, 2], sample_weight=[7, 2, 1])),
    )
    np.testing.assert_allclose(baseline, expected)


def test_paired_gain_interval_has_95_percent_coverage():
    # Each user's error is shared by their examples, and the reference model's is larger by 1 on average.
    covered = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        user = np.repeat(np.arange(60), rng.integers(1, 6, 60))
        prediction = 50 + 10 * rng.normal(size=60)[user]
        references = {"reference": prediction + 1 + rng.normal(size=60)[user]}
        evaluation = evaluate_examples(
            make_problem("regression"),
            make_examples(np.zeros(len(user)), user=user),
            prediction,
            references,
            {},
        )
        gain = evaluation.overall.rivals["reference"].gains["mae"]
        covered.append(gain.low < 1 < gain.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_partitioning_does_not_change_metrics_intervals_or_curves(task, monkeypatch):
    monkeypatch.setattr(sorted_ranges, "VALUES_PER_RANGE", 1500)
    rng, row_count = np.random.default_rng(0), 5000
    shape = (row_count, 3) if task == "multiclass" else (row_count,)
    columns = {
        "common": rng.choice(["a", "b", None], row_count),
        "rare": (rng.random(row_count) < 0.002).astype(str),
    }
    test = make_examples(
        rng.integers(len(CLASSES[task]) or 99, size=row_count),
        pd.DataFrame(columns),
        user=rng.integers(2000, size=row_count),
        sample_weight=rng.random(row_count),
    )
    test.features["row"], (prediction, reference) = np.arange(row_count), rng.random((2, *shape))

    def add_predictions(partition):
        row = partition.features["row"]
        return PredictedExamples.from_examples(
            partition,
            prediction[row],
            {"tied": reference[row].round(1)},
            dict(partition.features[list(columns)]),
        )

    def compute_results(dataset):
        evaluation = evaluate_partitions(make_problem(task), dataset.map(add_predictions))
        curves = [
            curve
            for curve_list in compute_curves(make_problem(task), dataset.map(add_predictions)).values()
            for curve in curve_list
        ]
        return (
            pd.json_normalize(
                [data_slice.model_dump() for data_slice in [evaluation.overall, *evaluation.slices]]
            ),
            np.concatenate(
                [
                    *(curve.x + curve.y for curve in curves),
                    compute_baseline_prediction(make_problem(task), dataset).ravel(),
                ]
            ),
        )

    (expected_metrics, expected_curves), (actual_metrics, actual_curves) = (
        compute_results(PartitionedDataset.from_partitions(test)),
        compute_results(partition_examples(test, 7)),
    )
    pd.testing.assert_frame_equal(actual_metrics, expected_metrics, rtol=0, atol=1e-10)
    np.testing.assert_allclose(actual_curves, expected_curves, atol=1e-10)


def test_median_of_a_partitioned_dataset_is_exact(monkeypatch):
    monkeypatch.setattr(sorted_ranges, "VALUES_PER_RANGE", 100)
    label, weight = np.random.default_rng(0).random((2, 1000))
    baseline = compute_baseline_prediction(
        make_problem("regression", "mae"), partition_examples(make_examples(label, sample_weight=weight), 4)
    )
    assert baseline == np.quantile(label, 0.5, weights=weight, method="inverted_cdf")
