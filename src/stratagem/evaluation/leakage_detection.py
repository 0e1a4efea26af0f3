"""Detection of target leakage: features that alone determine the label."""

from math import ceil

import numpy as np
import pandas as pd

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.models.runtime import Model
from stratagem.tasks.problem import Problem

LEAKAGE_THRESHOLD = 0.9
MAX_LEAKAGE_USERS = 50_000
_MIN_SAMPLED_PER_CLASS = 100
_MIN_EXAMPLES_PER_STEP = 5
_MIN_KNOWN_MINORITY = 10
"""A feature's non-null rows are tested separately only if this many have another label than the most frequent."""


def detect_target_leakage(
    problem: Problem, model: Model, examples: PartitionedDataset[Examples]
) -> dict[str, float]:
    """Return the features that alone explain at least `LEAKAGE_THRESHOLD` of the label's variation, with that share.

    With the examples sorted by a feature, the unexplained variation is the difference between adjacent labels.
    That detects a threshold, an interval, a category or a null equally well, and fits nothing that could overfit.
    """
    transform, is_classification = model.transform, problem.task.is_classification
    sample_size = ceil(MAX_LEAKAGE_USERS / len(examples))

    def sample_rows(partition: Examples) -> tuple[FloatArray, FloatArray]:
        permutation = np.random.default_rng(problem.seed).permutation(len(partition))
        # One example per user, or a feature that is constant per user would sort that user's examples together.
        # It is one per user and class, or a rare class would nearly vanish where users have many examples.
        keys = pd.DataFrame(
            {"user": partition.user[permutation], "class": partition.label[permutation] * is_classification}
        )
        row_indices = permutation[~keys.duplicated().to_numpy()]
        if len(row_indices) > sample_size and is_classification:
            labels = partition.label[row_indices]
            is_retained = pd.Series(labels).groupby(labels).cumcount() < _MIN_SAMPLED_PER_CLASS
            row_indices = row_indices[is_retained.to_numpy() | (np.arange(len(row_indices)) < sample_size)]
        else:
            row_indices = row_indices[:sample_size]
        return partition.label[row_indices], transform(partition.features.iloc[row_indices])

    label, matrix = map(np.concatenate, zip(*examples.map_collect(sample_rows), strict=True))
    findings = {}
    for column, values in zip(transform.columns, matrix.T, strict=True):
        share = _compute_explained_share(values, label, is_classification)
        # A copy of the label may have nulls, whose rows would hide it.
        is_known = ~np.isnan(values)
        if share < LEAKAGE_THRESHOLD and 0.5 < is_known.mean() < 1:
            counts = np.unique(label[is_known], return_counts=True)[1]
            if counts.sum() - counts.max() >= _MIN_KNOWN_MINORITY:
                share = _compute_explained_share(values[is_known], label[is_known], is_classification)
        if share >= LEAKAGE_THRESHOLD:
            findings[column.name] = share
    return findings


def _compute_explained_share(values: FloatArray, label: FloatArray, is_classification: bool) -> float:
    """Return the share of the variation in `label` that sorting by `values` removes; 0 if the sample is too small."""
    _, codes, counts = np.unique(label, return_inverse=True, return_counts=True)
    if len(counts) < 2 or len(label) < 2 * _MIN_EXAMPLES_PER_STEP:
        return 0.0
    ranks = (counts.cumsum() - counts / 2)[codes]
    order = np.argsort(values, kind="stable")
    steps = np.diff(ranks[order])
    if _is_copy(values[order], steps):
        return 1.0
    if not is_classification:
        return 1 - float(np.mean(steps**2) / (2 * ranks.var()))
    random_step_rate = 1 - ((counts / len(label)) ** 2).sum()
    # Even a perfect order has a step between adjacent classes, which matters in a small sample. With fewer
    # examples outside the majority class, an order could be perfect by chance.
    has_enough_examples = len(label) - counts.max() >= _MIN_EXAMPLES_PER_STEP * (len(counts) - 1)
    min_step_rate = (len(counts) - 1) / (len(label) - 1) if has_enough_examples else 0
    return 1 - float((np.mean(steps != 0) - min_step_rate) / (random_step_rate - min_step_rate))


def _is_copy(sorted_values: FloatArray, label_steps: FloatArray) -> bool:
    """Return whether the labels are a strictly monotonic function of a feature's values.

    This detects a copy of a label whose rarer values are too few for the explained share to reach the threshold.
    """
    if not ((label_steps >= 0).all() or (label_steps <= 0).all()):
        return False
    value_changes = np.diff(pd.factorize(sorted_values)[0]) != 0
    return bool((value_changes == (label_steps != 0)).all())
