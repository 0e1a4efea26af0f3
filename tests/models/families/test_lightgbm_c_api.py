"""These tests fail if LightGBM changes its private library handle or the C functions that are called through it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import lightgbm
import numpy as np
from numpy.testing import assert_allclose

from stratagem.models.families.lightgbm.c_api import get_canonical_param_names, open_network


def test_aliases_and_canonical_names_map_to_the_canonical_name():
    names = get_canonical_param_names()
    assert (names["eta"], names["learning_rate"], names["n_jobs"]) == (
        "learning_rate",
        "learning_rate",
        "num_threads",
    )
    assert len(set(names.values())) > 100


def test_two_workers_on_a_network_grow_the_same_trees_as_one_with_all_rows():
    features = np.random.default_rng(0).normal(size=(1000, 4))
    label = features[:, 0] * features[:, 1] + features[:, 2]
    params = {"num_iterations": 5, "num_leaves": 4, "num_threads": 1, "verbosity": -1}
    barrier, outboxes = Barrier(2, timeout=60), [None, None]

    def train_on_worker(rank):
        def all_to_all(messages):
            outboxes[rank] = messages
            barrier.wait()
            received = [outbox[rank] for outbox in outboxes]
            barrier.wait()
            return received

        reference = lightgbm.Dataset(features, label, params=params).construct()
        dataset = lightgbm.Dataset(
            features[rank::2], label[rank::2], reference=reference, params=params
        ).construct()
        with open_network(rank, 2, all_to_all):
            return lightgbm.train(params | {"tree_learner": "data", "num_machines": 2}, dataset).predict(
                features
            )

    expected = lightgbm.train(params, lightgbm.Dataset(features, label)).predict(features)
    with ThreadPoolExecutor(2) as executor:
        for prediction in executor.map(train_on_worker, range(2)):
            assert_allclose(prediction, expected, atol=1e-6)
