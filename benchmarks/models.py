"""The speed of scoring and evaluation, and the calibration of the intervals and the gate."""

import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import measure_seconds, print_result, requires_data
from stratagem.engine.partitions import PartitionedDataset
from stratagem.evaluation.gate import check_against_baseline
from stratagem.evaluation.scoring import evaluate_examples
from stratagem.models.examples import Examples
from stratagem.models.families.registry import create_model_family
from stratagem.models.fitting import fit_model
from stratagem.spec.model import ModelSpec
from stratagem.tasks.binary import BinaryTask
from stratagem.tasks.metrics import LOG_LOSS, ScoredRows
from stratagem.tasks.problem import Problem

ROW_COUNT = 1_000_000
BINARY = Problem(BinaryTask([False, True]), LOG_LOSS, thread_count=os.cpu_count() or 1)


def _make_examples(label: np.ndarray, user: np.ndarray, features: pd.DataFrame | None = None) -> Examples:
    ones, null_times = np.ones(len(label)), np.full(len(label), np.datetime64("NaT", "us"))
    features = pd.DataFrame(index=range(len(label))) if features is None else features
    return Examples(features, label.astype(float), user, ones, ones, null_times, null_times)


@requires_data
def benchmark_scoring() -> None:
    """Adult's 14 features, 8 of them text, through a model that MLflow has loaded."""
    import mlflow.pyfunc
    from mlflow.models import Model as Manifest

    from stratagem.tracking import pyfunc

    file = Path(os.environ["STRATAGEM_DATA"], "adult", "adult.data")
    adult = pd.read_csv(file, header=None, skipinitialspace=True, na_values="?").add_prefix("c")
    label = adult.pop("c14").eq(">50K").to_numpy()
    train, frame = (
        _make_examples(label, adult.index.to_numpy(), adult),
        adult.sample(ROW_COUNT, replace=True, random_state=0),
    )
    for tree_count in (100, 500):
        family = create_model_family(ModelSpec(params={"num_iterations": tree_count}))
        model = fit_model(family, BINARY, PartitionedDataset.from_partitions(train), family.initial_points[0])
        with TemporaryDirectory() as directory:
            pyfunc.save_pyfunc_model(model, Path(directory, "model"), Manifest())
            loaded = mlflow.pyfunc.load_model(f"{directory}/model")
        booster, matrix = lightgbm.Booster(model_str=model.predictor.to_text()), model.transform(frame)
        stratagem_seconds, _ = measure_seconds(partial(loaded.predict, frame), 3)
        print_result(f"1M raw rows, {tree_count} trees", stratagem_seconds)
        lightgbm_seconds, _ = measure_seconds(partial(booster.predict, np.ascontiguousarray(matrix)), 3)
        print_result(
            "bare LightGBM, on rows already encoded",
            lightgbm_seconds,
            stratagem_seconds,
            f"we take {stratagem_seconds / lightgbm_seconds:.2f}x",
        )
        print_result(
            "1,000 calls of one row", measure_seconds(partial(_predict_row_by_row, loaded, frame))[0]
        )


def _predict_row_by_row(loaded: object, frame: pd.DataFrame) -> None:
    for row in range(1000):
        loaded.predict(frame[row : row + 1])


def _generate_scored_examples(
    rng: np.random.Generator, user_count: int
) -> tuple[Examples, np.ndarray, np.ndarray]:
    """Return one to nine examples per user, with labels correlated within a user, and two models' scores."""
    user = np.repeat(np.arange(user_count), rng.integers(1, 10, user_count))
    observed, hidden, error = rng.normal(size=(3, user_count))[:, user]
    label = rng.random(len(user)) < expit(1.5 * observed + 2 * hidden - 1)
    noise = 0.2 * rng.normal(size=len(user))
    return _make_examples(label, user), expit(observed - 0.6 + noise), expit(observed - 0.6 + 0.5 * error)


def benchmark_evaluation() -> None:
    """Five metrics with intervals for a model and two references, on 1M examples of 200,000 users in 50 slices."""
    rng = np.random.default_rng(0)
    examples, prediction, reference_prediction = _generate_scored_examples(rng, ROW_COUNT // 5)
    examples = _make_examples(examples.label, examples.user.astype(str).astype(object))
    reference_predictions = {"baseline": np.full(len(prediction), 0.4), "control": reference_prediction}
    slices = {"country": pd.Series(rng.integers(50, size=len(prediction)).astype(str), dtype=object)}
    print_result(
        "evaluate",
        measure_seconds(
            lambda: evaluate_examples(BINARY, examples, prediction, reference_predictions, slices)
        )[0],
    )


def benchmark_coverage() -> None:
    """How often the 95% intervals contain the true value, in 400 test sets of each size."""
    rng, metrics = np.random.default_rng(0), BinaryTask.metrics
    population, *scores = _generate_scored_examples(rng, 400_000)
    true_metrics, reference_metrics = (
        {
            key: metric.compute(
                PartitionedDataset.from_partitions(
                    ScoredRows(population.label, score, population.sample_weight)
                )
            )
            for key, metric in metrics.items()
        }
        for score in scores
    )
    for user_count in (30, 300):
        is_covered = []
        for _ in range(400):
            examples, prediction, reference_prediction = _generate_scored_examples(rng, user_count)
            overall = evaluate_examples(
                BINARY, examples, prediction, {"reference": reference_prediction}, {}
            ).overall
            gains = overall.rivals["reference"].gains
            pairs = [(overall.metrics[key], true_metrics[key]) for key in metrics]
            pairs += [
                (gains[key], metric.sign * (true_metrics[key] - reference_metrics[key]))
                for key, metric in metrics.items()
            ]
            is_covered.append(
                [
                    np.nan if estimate.low is None else estimate.low <= truth <= estimate.high
                    for estimate, truth in pairs
                ]
            )
        for title, shares in zip(
            ("metrics", "paired gains"), np.nanmean(is_covered, axis=0).reshape(2, -1), strict=True
        ):
            print(
                f"  {user_count} users, {title}:",
                ", ".join(f"{key} {share:.1%}" for key, share in zip(metrics, shares, strict=True)),
            )


def benchmark_false_passes() -> None:
    """How often a model of random labels passes the gate, in 500 test sets of each size."""
    rng, trial_count = np.random.default_rng(0), 500
    sizes = [
        (15, 1, 0.5),
        (100, 1, 0.03),
        (25, 1, 0.5),
        (20, 10, 0.5),
        (100, 1, 0.12),
        (300, 1, 0.04),
        (1000, 1, 0.5),
    ]
    for user_count, rows_per_user, rate in sizes:
        user = np.repeat(np.arange(user_count), rows_per_user)
        pass_counts = dict.fromkeys(BinaryTask.metrics, 0)
        for _ in range(trial_count):
            label = 1.0 * (rng.random(user_count) < rate)[user]
            # A model that barely departs from the baseline loses least to it, and so passes most often.
            prediction = rate * np.exp(rng.normal(0, 0.02, user_count))[user]
            reference_predictions = {"baseline": np.full(len(user), rate)}
            result = evaluate_examples(
                BINARY, _make_examples(label, user), prediction, reference_predictions, {}
            )
            for metric in pass_counts:
                pass_counts[metric] += check_against_baseline(result, metric).passed
        rates = ", ".join(f"{metric} {count / trial_count:.1%}" for metric, count in pass_counts.items())
        print(
            f"  {user_count} users with {rows_per_user} examples each, {rate:.0%} positive: {rates}",
            flush=True,
        )


CASES = [benchmark_scoring, benchmark_evaluation, benchmark_coverage, benchmark_false_passes]
