"""Permutation importance of a model's features."""

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.models.runtime import Model
from stratagem.tasks.problem import Problem

PERMUTATION_ROWS = 500


def compute_feature_importances(
    problem: Problem, model: Model, examples: PartitionedDataset[Examples]
) -> dict[str, float]:
    """Return each feature's share of the change in predictions when one feature at a time is permuted.

    It is measured on a weighted sample of `PERMUTATION_ROWS` examples. The result is in descending order.
    """
    weights = np.array([*examples.map_collect(lambda partition: partition.sample_weight.sum())])
    sample_sizes = np.random.default_rng(problem.seed).multinomial(PERMUTATION_ROWS, weights / weights.sum())
    transform = model.transform

    def sample_rows(partition: Examples, sample_size: int) -> FloatArray:
        rng, weight = np.random.default_rng(problem.seed), partition.sample_weight
        row_indices = (
            rng.choice(len(partition), sample_size, p=weight / weight.sum()) if sample_size else slice(0)
        )
        return transform(partition.features.iloc[row_indices])

    matrix = np.vstack(
        [*examples.map_collect(sample_rows, PartitionedDataset.from_partitions(*sample_sizes))]
    )
    original_prediction, changes = model.predictor(matrix), {}
    for index, column in enumerate(transform.columns):
        # The rows are in random order, so a rotation by one is a random permutation.
        matrix[:, index] = np.roll(matrix[:, index], 1)
        changes[column.name] = float(np.abs(model.predictor(matrix) - original_prediction).sum())
        matrix[:, index] = np.roll(matrix[:, index], -1)
    total_change = sum(changes.values()) or 1.0
    return {name: changes[name] / total_change for name in sorted(changes, key=lambda name: -changes[name])}
