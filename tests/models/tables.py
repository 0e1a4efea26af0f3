"""Builders of small synthetic data sets with a known relation between features and label."""

import numpy as np
import pandas as pd

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.tasks.problem import Problem
from stratagem.tasks.registry import create_task

CLASSES = {"binary": [False, True], "multiclass": ["high", "low", "middle"], "regression": []}


def make_task(name="binary"):
    return create_task(name, CLASSES[name])


def make_problem(task="binary", metric=None):
    return Problem(make_task(task), make_task(task).get_metric(metric))


def make_features_and_label(row_count, task="binary", seed=0):
    """Each type of feature affects the label, and so does whether `spend` is null."""
    rng = np.random.default_rng(seed)
    features = pd.DataFrame(
        {
            "spend": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "visits": rng.poisson(3, row_count).astype(float),
            "member": rng.choice(np.array([True, False, None]), row_count),
            "country": rng.choice(np.array(["NO", "NA", "007", None]), row_count),
        }
    )
    signal = (
        features["spend"].fillna(2)
        + 0.3 * (features["visits"] - 3)
        + features["member"].eq(True)
        - 1.5 * features["country"].eq("NA")
    ).to_numpy() + rng.logistic(size=row_count) / 2
    label = {"binary": signal > 0.5, "multiclass": np.digitize(signal, [-0.5, 1]), "regression": signal}[task]
    return features, label.astype(float)


def make_examples(label, features=None, *, user=None, sample_weight=1.0, fit_weight=1.0, day=None, horizon=0):
    row_count = len(label)
    time = np.full(row_count, np.datetime64("NaT", "us"))
    if day is not None:
        time = np.datetime64("2024-01-01", "us") + np.asarray(day) * np.timedelta64(1, "D")
    return Examples(
        features=pd.DataFrame(index=range(row_count)) if features is None else features,
        label=np.asarray(label, float),
        user=np.asarray(np.arange(row_count) if user is None else user).astype(str).astype(object),
        sample_weight=np.ones(row_count) * sample_weight,
        fit_weight=np.ones(row_count) * fit_weight,
        time=time,
        label_known_at=time + np.timedelta64(horizon, "D"),
    )


def make_learnable_examples(row_count, task="binary", seed=0):
    features, label = make_features_and_label(row_count, task, seed)
    return make_examples(label, features)


def partition_examples(examples, partition_count):
    """Partition by user, as the Spark engine does, and append one empty partition."""
    partition_indices = pd.factorize(examples.user)[0] % partition_count
    return PartitionedDataset.from_partitions(
        *(examples[partition_indices == index] for index in range(partition_count + 1))
    )
