"""The final fit of a model: its transform, its predictor and its calibration."""

from dataclasses import replace

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.calibration import compute_odds, compute_shift, predict_for_calibration
from stratagem.models.encoding import EncodedDataset
from stratagem.models.examples import Examples
from stratagem.models.families.base import ModelFamily
from stratagem.models.runtime import Model
from stratagem.models.search_space import Params
from stratagem.tasks.base import Objective
from stratagem.tasks.problem import Problem


def fit_model(
    family: ModelFamily,
    problem: Problem,
    examples: PartitionedDataset[Examples],
    params: Params,
    rounds: float | None = None,
) -> Model:
    """Fit a model, and calibrate its mean prediction to the population.

    Args:
        family: The type of model.
        problem: The task and the metric.
        examples: The training examples.
        params: A point in the family's search space.
        rounds: The training length that cross-validation found, or None if its trials did not stop early.
    """
    train = EncodedDataset.encode_for_training(examples)
    model = Model(train.transform, family.fit(problem, train, params, rounds))
    if problem.objective is Objective.ABSOLUTE_ERROR:
        # The model predicts a median, which a correction of the mean would bias.
        return model
    predictions = predict_for_calibration(model, family, problem, examples, params, rounds)
    if not problem.task.is_classification:
        return replace(model, shift=compute_shift(predictions))
    classes = problem.task.classes
    odds = compute_odds(predictions, len(classes))
    return replace(model, classes=[str(value) for value in classes], odds=odds.tolist())
