"""Conventional ways to tune LightGBM, on one thread. Each returns its predictions for the test set."""

import time
from typing import Any
from unittest.mock import patch

import lightgbm
import optuna

from benchmarks.tuning_data import TuningDataset
from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import EncodedDataset


class OptunaSearch:
    """Optuna's defaults, in memory, over LightGBM's common parameters, with Stratagem's folds and weights."""

    def __init__(self, dataset: TuningDataset, seed: int) -> None:
        self._dataset, self._seed = dataset, seed
        self._train, self._folds = (
            EncodedDataset.encode_for_training(PartitionedDataset.from_partitions(dataset.train)),
            dataset.build_folds(seed),
        )

    def __call__(self, trial_count: int) -> FloatArray:
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=self._seed))
        study.optimize(self.evaluate_trial, trial_count)
        return self.predict(study.best_params)

    def evaluate_trial(self, trial: optuna.Trial) -> float:
        trial.suggest_int("num_iterations", 50, 500)
        trial.suggest_float("learning_rate", 0.01, 0.3, log=True)
        trial.suggest_int("num_leaves", 2, 256)
        trial.suggest_int("min_child_samples", 5, 100)
        trial.suggest_float("feature_fraction", 0.4, 1)
        trial.suggest_float("bagging_fraction", 0.4, 1)
        trial.suggest_int("bagging_freq", 1, 7)
        trial.suggest_float("lambda_l1", 1e-8, 10, log=True)
        trial.suggest_float("lambda_l2", 1e-8, 10, log=True)
        losses = []
        for fold in self._folds:
            prediction = self._fit(trial.params, fold.train).predict(
                self._train.partitions.single_partition.matrix[fold.held_out], num_threads=1
            )
            losses.append(self._dataset.compute_loss(self._dataset.train[fold.held_out], prediction))
        return sum(losses) / len(losses)

    def predict(self, params: dict[str, Any]) -> FloatArray:
        return self._fit(params, slice(None)).predict(
            self._train.transform(self._dataset.test.features), num_threads=1
        )

    def _fit(self, params: dict[str, Any], rows: Any) -> lightgbm.Booster:
        train = self._train.partitions.single_partition
        categorical_indices = [
            index for index, column in enumerate(self._train.transform.columns) if column.type == "text"
        ]
        table = lightgbm.Dataset(
            train.matrix[rows],
            train.label[rows],
            weight=train.weight[rows],
            categorical_feature=categorical_indices,
        )
        fixed_params = {"objective": "binary", "seed": self._seed, "num_threads": 1, "verbosity": -1}
        return lightgbm.train(params | fixed_params, table)


def search_with_flaml(dataset: TuningDataset, seed: int, seconds: float) -> FloatArray:
    from flaml import AutoML

    search = AutoML(task="classification", metric="log_loss", estimator_list=["lgbm"], n_jobs=1, verbose=0)
    # Its budget is counted in CPU seconds, so that a busy machine does not reduce it.
    with patch("time.time", time.process_time):
        search.fit(
            dataset.train.features,
            dataset.train.label.astype(int),
            sample_weight=dataset.train.fit_weight,
            split_type="time" if dataset.ordered else "auto",
            time_budget=seconds,
            seed=seed,
        )
    return search.predict_proba(dataset.test.features)[:, 1]
