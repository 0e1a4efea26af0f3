"""The LightGBM training steps that local and distributed training share."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np

from stratagem.arrays import FloatArray
from stratagem.models.encoding import EncodedBlock, EncodedDataset

_MIN_RELATIVE_IMPROVEMENT = 0.0005
"""A smaller relative decrease of the held-out loss does not postpone early stopping."""


def get_categorical_indices(dataset: EncodedDataset) -> list[int]:
    """Return the indices of the text features."""
    return [index for index, column in enumerate(dataset.transform.columns) if column.type == "text"]


def build_dataset(
    block: EncodedBlock, categorical_indices: Sequence[int], params: dict[str, Any]
) -> lightgbm.Dataset:
    """Wrap `block` in a LightGBM dataset, which is binned on first use."""
    return lightgbm.Dataset(
        block.matrix,
        block.label,
        weight=block.weight,
        categorical_feature=[*categorical_indices],
        params=params,
    )


def train_with_early_stopping(
    booster: lightgbm.Booster, held_out: lightgbm.Dataset
) -> tuple[FloatArray, int]:
    """Add trees to `booster` until the loss on `held_out` stops improving.

    LightGBM's own early stopping is slower: it evaluates every round, and then traverses all trees again to predict.

    Returns:
        The held-out predictions at the best round, and that round's number.
    """
    booster.add_valid(held_out, "held out")
    stopping_rounds = min(max(round(2 / booster.params["learning_rate"]), 10), 100)
    latest_prediction = best_prediction = np.empty(0)

    def capture_prediction(prediction: FloatArray, _dataset: lightgbm.Dataset) -> list[Any]:
        nonlocal latest_prediction
        latest_prediction = prediction
        return []

    round_count = best_round = last_improvement_round = 0
    best_loss = last_improvement_loss = np.inf
    while round_count - last_improvement_round < stopping_rounds and round_count < 100 * stopping_rounds:
        for _ in range(1 + min(round_count // 10, stopping_rounds // 3)):
            booster.update()
            round_count += 1
        _, _, score, higher_is_better = booster.eval_valid(capture_prediction)[0][:4]
        if (loss := -score if higher_is_better else score) < best_loss or not best_round:
            best_loss, best_round, best_prediction = loss, round_count, latest_prediction.copy()
        min_improvement = _MIN_RELATIVE_IMPROVEMENT * abs(1 - score if higher_is_better else score)
        if loss + min_improvement < last_improvement_loss:
            last_improvement_loss, last_improvement_round = loss, round_count
    return best_prediction, best_round
