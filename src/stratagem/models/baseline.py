"""The constant prediction that a model is compared with."""

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.tasks.base import WeightedLabels
from stratagem.tasks.problem import Problem


def compute_baseline_prediction(problem: Problem, dataset: PartitionedDataset[Examples]) -> FloatArray:
    """Return the best constant prediction for the population that `dataset` represents, as one row."""
    labels = dataset.map(lambda partition: WeightedLabels(partition.label, partition.sample_weight))
    return problem.task.compute_baseline(problem.metric, labels)
