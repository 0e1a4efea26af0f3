"""Leakage detection and permutation importance."""

import numpy as np
import pandas as pd
import pytest

from stratagem.engine.partitions import PartitionedDataset
from stratagem.evaluation.importance import compute_feature_importances
from stratagem.evaluation.leakage_detection import detect_target_leakage
from stratagem.models.encoding import fit_transform
from stratagem.models.runtime import Model
from tests.models.tables import make_examples, make_learnable_examples, make_problem


def find_leaking_features(test, task="binary"):
    return set(
        detect_target_leakage(
            make_problem(task),
            Model(fit_transform(PartitionedDataset.from_partitions(test)), None),
            PartitionedDataset.from_partitions(test),
        )
    )


@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_leakage_by_threshold_interval_category_or_null_is_detected(rate):
    rng = np.random.default_rng(0)
    label, noise = rng.random(5000) < rate, rng.random(5000)
    leaks = {
        "threshold": label + noise,
        "band": np.where(label, noise, np.sign(noise - 0.5) * (2 + noise)),
        "category": np.where(label, "closed", rng.choice(["open", "new"], 5000)),
        "null": np.where(label, noise, np.nan),
    }
    valid_features = {"strong": 2 * label + rng.normal(size=5000), "id": rng.permutation(5000).astype(str)}
    assert find_leaking_features(make_examples(label, pd.DataFrame(leaks | valid_features))) == set(leaks)


@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_copy_of_the_label_is_detected_for_every_task(task):
    test = make_learnable_examples(1000, task)
    test.features["copy"] = np.exp(-test.label)
    assert find_leaking_features(test, task) == {"copy"}


@pytest.mark.parametrize(
    ("task", "label", "user"),
    [
        ("binary", np.arange(20) < 10, None),
        ("binary", np.arange(1000) < 10, np.arange(1000) % 100),
        ("binary", np.arange(1000) < 10, np.arange(1000) // 5),
        ("regression", np.maximum(np.arange(100) - 96, 0), None),
    ],
    ids=["20 users", "users with both classes", "2 positive users", "mostly zero"],
)
def test_a_copy_of_the_label_is_found_in_the_smallest_test_set_that_passes_the_gate(task, label, user):
    features = pd.DataFrame({"copy": label * 1.0, "noise": np.random.default_rng(0).random(len(label))})
    assert find_leaking_features(make_examples(label, features.assign(constant=1.0), user=user), task) == {
        "copy"
    }


def test_a_threshold_is_found_with_ten_positives_among_users_with_many_examples():
    label = np.arange(1000) < 10
    features = pd.DataFrame({"threshold": label + np.random.default_rng(0).random(1000)})
    assert find_leaking_features(make_examples(label, features, user=np.arange(1000) % 100)) == {"threshold"}


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("row_count", [100, 1000])
def test_a_copy_of_the_label_is_found_despite_nulls(task, row_count):
    test = make_learnable_examples(row_count, task)
    test.features["copy"] = np.where(np.arange(row_count) % 4 == 0, np.nan, test.label)
    assert find_leaking_features(test, task) == {"copy"}


def test_sorted_labels_and_repeated_users_are_not_reported_as_leakage():
    user = np.repeat(np.arange(200), 50)
    features = pd.DataFrame({"height": np.random.default_rng(0).random(200)[user], "same": 1.0})
    assert find_leaking_features(make_examples(user < 100, features, user=user)) == set()


def test_importance_is_the_share_of_the_change_in_predictions():
    features = pd.DataFrame(
        np.random.default_rng(0).normal(size=(2000, 3)), columns=["unused", "small", "large"]
    )
    model = Model(
        fit_transform(PartitionedDataset.from_partitions(make_examples(np.zeros(2000), features))),
        lambda matrix: matrix @ [0, 1, -3],
    )
    shares = compute_feature_importances(
        make_problem("regression"),
        model,
        PartitionedDataset.from_partitions(make_examples(np.zeros(2000), features)),
    )
    assert list(shares) == ["large", "small", "unused"]
    assert list(shares.values()) == pytest.approx([0.75, 0.25, 0], abs=0.03)
