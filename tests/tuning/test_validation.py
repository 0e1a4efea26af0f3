"""Weights, transforms and subsamples in `CrossValidation`."""

import numpy as np
import pandas as pd
import pytest

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.families.lightgbm.family import LightGbmFamily
from stratagem.spec.model import ModelSpec
from stratagem.tuning.folds import Fold
from stratagem.tuning.trial import Trial
from stratagem.tuning.validation import CrossValidation
from tests.models.tables import make_examples, make_problem


def make_trial(on_subsample=False, **params):
    return Trial(number=0, worker=0, started=0, params=params, on_subsample=on_subsample)


def make_recording_validation(examples, folds, subsample=None):
    """Return a cross-validation, and a list that receives each prepared fold's rows and transform."""
    prepared_folds = []

    class RecordingFamily(LightGbmFamily):
        def create_fold_evaluator(self, problem, train, held_out):
            prepared_folds.append(
                (train.partitions.single_partition, held_out.partitions.single_partition, train.transform)
            )
            return super().create_fold_evaluator(problem, train, held_out)

    return CrossValidation(
        RecordingFamily(ModelSpec()),
        make_problem(),
        PartitionedDataset.from_partitions(examples),
        PartitionedDataset.from_partitions(folds),
        subsample,
    ), prepared_folds


def compute_fold_score(examples, train):
    validation = CrossValidation(
        LightGbmFamily(ModelSpec()),
        make_problem("regression"),
        PartitionedDataset.from_partitions(examples),
        PartitionedDataset.from_partitions([Fold(train, ~train)]),
    )
    return next(validation(make_trial(min_data_in_leaf=1))).value


def test_a_fold_fits_with_the_fitting_weights_and_scores_with_the_sample_weights():
    features = pd.DataFrame({"blank": np.zeros(4)})
    examples = make_examples([0, 4, 1, 6], features, fit_weight=[3, 1, 1, 1], sample_weight=[1, 1, 24, 1])
    # It predicts (3 * 0 + 4) / 4 = 1, and so is wrong by 5 on a 25th of the held-out weight.
    assert compute_fold_score(examples, np.arange(4) < 2) == pytest.approx(1)


def test_fold_transform_is_fitted_once_and_only_on_training_rows():
    examples = make_examples([0, 1] * 10, pd.DataFrame({"country": np.repeat(["NO", "NO", "BR", "JP"], 5)}))
    is_first_half = np.arange(20) < 10
    validation, prepared_folds = make_recording_validation(
        examples, [Fold(is_first_half, ~is_first_half), Fold(~is_first_half, is_first_half)]
    )
    assert list(validation(make_trial())) == list(validation(make_trial()))
    encodings = [
        (transform.columns[0].vocabulary, list(held_out.matrix[:, 0]))
        for _, held_out, transform in prepared_folds
    ]
    assert encodings == [(["NO"], [1] * 10), (["BR", "JP"], [2] * 10)]


def test_a_subsample_stays_within_its_fold_and_keeps_a_rare_class_at_its_true_weight():
    row_index = np.arange(4000)
    examples, is_first_half = (
        make_examples(row_index % 200 == 0, pd.DataFrame({"row_index": row_index})),
        row_index < 2000,
    )
    validation, prepared_folds = make_recording_validation(
        examples, [Fold(is_first_half, ~is_first_half), Fold(~is_first_half, is_first_half)], subsample=0.1
    )
    assert len(list(validation(make_trial(on_subsample=True)))) == 2
    train, held_out, _ = prepared_folds[0]
    assert train.matrix.max() < 2000 <= held_out.matrix.min()
    for partition in (train, held_out):
        assert (len(partition.label), partition.label.sum()) == (209, 10)
        assert np.average(partition.label, weights=partition.weight) == pytest.approx(1 / 200)
    assert len(list(validation(make_trial()))) == 1
    assert len(prepared_folds[-1][0].label) == 2000
