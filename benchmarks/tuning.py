"""Compares Stratagem's search with default Optuna and FLAML, and three workers with one."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import measure_seconds, print_result, requires_data
from benchmarks.tuning_data import TuningDataset, prepare_dataset
from benchmarks.tuning_peers import OptunaSearch, search_with_flaml
from stratagem.arrays import FloatArray
from stratagem.catalog.catalog import Catalog
from stratagem.models.fitting import fit_model
from stratagem.spec.model import Range
from stratagem.spec.settings import Settings
from stratagem.spec.tune import TuneSpec
from stratagem.tuning.plan import SearchPlan
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.study import SharedStudy
from stratagem.tuning.trial import Trial
from stratagem.tuning.validation import FoldScore
from stratagem.tuning.worker import run_trials
from stratagem.workflows.experiment import runner, tune
from stratagem.workflows.experiment.data_outputs import TRAIN
from stratagem.workflows.experiment.launcher import start_launcher
from stratagem.workflows.experiment.learning import build_problem, get_model_family
from stratagem.workflows.experiment.model_outputs import TuneOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.training_engine import TrainingEngine


def search_in_process(dataset: TuningDataset, run: Run) -> FloatArray:
    """Search with one worker in this process, as the peers do. It includes reading rows and writing to MLflow."""
    runner.create_study(run)
    runner.run_worker(run, 0)
    return _predict_with_best_trial(dataset, run)


def search_in_subprocesses(dataset: TuningDataset, run: Run) -> FloatArray:
    """Search with workers from a cold start, which `stratagem run` would overlap with the earlier steps."""
    with start_launcher(run) as launcher:
        runner.create_study(run)
        tune.run_local_workers(run, launcher)
    return _predict_with_best_trial(dataset, run)


def _predict_with_best_trial(dataset: TuningDataset, run: Run) -> FloatArray:
    runner.run_step(run, "tune")
    best = run.get_output(TuneOutput).best
    model = fit_model(
        get_model_family(run),
        build_problem(run),
        TrainingEngine(run, TRAIN).load_examples(),
        best.params,
        best.rounds,
    )
    return np.asarray(model.estimate(dataset.test.features))


def measure_on_one_thread(dataset: TuningDataset, search: Callable[[], FloatArray]) -> tuple[float, float]:
    """Return the CPU seconds of `search` and its test loss."""
    # Stratagem derives its thread count from this variable.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    with threadpool_limits(1):
        started = time.process_time()
        prediction = search()
        seconds = time.process_time() - started
    del os.environ["LOKY_MAX_CPU_COUNT"]
    return seconds, dataset.compute_loss(dataset.test, prediction)


def _compare_searches(name: str, trial_count: int, seed_count: int, flaml_seconds: int) -> None:
    with prepare_dataset(name) as dataset:
        searches = {
            "ours": lambda seed: partial(
                search_in_process, dataset, dataset.start_run(trials=trial_count, workers=1, seed=seed)
            ),
            "stock Optuna": lambda seed: partial(OptunaSearch(dataset, seed), trial_count),
            "FLAML": lambda seed: partial(search_with_flaml, dataset, seed, flaml_seconds),
        }
        stratagem_seconds = None
        for title, search in searches.items():
            seconds, loss = np.mean(
                [measure_on_one_thread(dataset, search(seed)) for seed in range(seed_count)], axis=0
            )
            print_result(f"{title}, CPU", seconds, stratagem_seconds, f"test loss {loss:.5f}")
            stratagem_seconds = stratagem_seconds or seconds
        print_result(
            "ours, three workers, wall",
            measure_seconds(partial(search_in_subprocesses, dataset, dataset.start_run(trials=trial_count)))[
                0
            ],
        )


@requires_data
def benchmark_adult() -> None:
    """Adult, 30 trials, the mean of 3 seeds."""
    _compare_searches("adult", 30, 3, 30)


@requires_data
def benchmark_retail() -> None:
    """Online Retail, 30 trials, the mean of 3 seeds."""
    _compare_searches("retail", 30, 3, 30)


def benchmark_million() -> None:
    """1,000,000 generated rows, 5 trials, since stock Optuna takes a minute for each."""
    _compare_searches("generated", 5, 1, 120)


_PARAM_NAMES, _MEAN_SLEEP_SECONDS, _SEED_COUNT = "abcdef", 2, 12


def _evaluate_after_sleep(trial: Trial) -> Iterator[FoldScore]:
    """Yield a quadratic loss in which each parameter has half the last one's weight, after a variable delay."""
    time.sleep(_MEAN_SLEEP_SECONDS * (0.5 + trial.params["f"]))
    yield FoldScore(
        sum((trial.params[name] - 0.3) ** 2 / 2**index for index, name in enumerate(_PARAM_NAMES))
    )


def _open_study(home: Path, trial_count: int, seed: int) -> SharedStudy:
    settings, space = (
        Settings(home, str(home), None, None, {}),
        dict.fromkeys(_PARAM_NAMES, Range(low=0.0, high=1.0)),
    )
    plan = SearchPlan(ParamProposer(TuneSpec(trials=trial_count, seed=seed), space, (), -1), row_count=0)
    return SharedStudy.create(settings, Catalog(settings), "sleep", plan)


def _run_sleeping_worker(home: Path, trial_count: int, seed: int, worker: int) -> None:
    run_trials(
        _open_study(home, trial_count, seed), worker, lambda: _evaluate_after_sleep, lambda _trial: None
    )


def _measure_loss_curves(directory: Path, worker_count: int, trial_count: int) -> FloatArray:
    """Return the elapsed seconds and the log of the best loss after each trial, averaged over concurrent seeds."""
    searches = [(directory / f"{worker_count}-{seed}", trial_count, seed) for seed in range(_SEED_COUNT)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [__name__, "optuna.storages._rdb.models", "alembic.migration", "alembic.script"]
    )
    processes = []
    for search in searches:
        _open_study(*search)
        for worker in range(worker_count):
            processes.append(context.Process(target=_run_sleeping_worker, args=(*search, worker)))
            processes[-1].start()
        time.sleep(worker_count / 2)
    for process in processes:
        process.join()
    curves = []
    for search in searches:
        trials = _open_study(*search).list_trials()
        ended, losses = np.transpose(sorted((trial.ended, trial.value) for trial in trials))
        curves.append([ended - trials[0].started, np.log(np.minimum.accumulate(losses))])
    return np.mean(curves, axis=0)


def benchmark_workers() -> None:
    """Trials that sleep 1 to 3 s: when the mean best loss of 12 seeds reaches that of one worker's 40 trials."""
    with TemporaryDirectory() as directory:
        one_worker, three_workers = (
            _measure_loss_curves(Path(directory), 1, 40),
            _measure_loss_curves(Path(directory), 3, 56),
        )
    matching_indices = np.flatnonzero(three_workers[1] <= one_worker[1, -1])
    seconds, trials = (
        (three_workers[0, matching_indices[0]], matching_indices[0] + 1)
        if len(matching_indices)
        else (np.inf, "over 56")
    )
    print_result("three workers", seconds, note=f"{trials} trials")
    print_result("one worker", one_worker[0, -1], seconds, "40 trials")


CASES = [benchmark_adult, benchmark_retail, benchmark_million, benchmark_workers]
