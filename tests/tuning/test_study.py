"""Workers that share a study, on each database. Concurrent workers are real processes."""

import gc
import math
import os
import random
import signal
import time
from functools import partial

import pytest

from stratagem.errors import InputError
from stratagem.spec.settings import Settings
from stratagem.tuning.plan import BASE_FAILURE_LIMIT, MAX_INTERRUPTIONS
from stratagem.tuning.validation import FoldScore
from stratagem.tuning.worker import run_trials
from tests.tuning.harness import (
    SearchHarness,
    count_distinct_params,
    create_empty_database,
    evaluate_quadratic,
    ignore_trial,
    process_context,
)


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    yield Settings(tmp_path, str(tmp_path), create_empty_database(request), None, {})
    # Connections close only when their engine is garbage-collected, and the server allows 100.
    gc.collect()


def kill_own_process(_trial):
    os.kill(os.getpid(), signal.SIGKILL)


def evaluate_after_release(started, release, _trial):
    started.set()
    release.wait(60)
    return [FoldScore(-100.0)] * 3


def evaluate_noisily(trial):
    """Return scores that differ by fold, and NaN for some parameters, after a random delay."""
    time.sleep(random.SystemRandom().uniform(0, 0.06))
    x, y = trial.params["x"], trial.params["y"]
    return [
        FoldScore(math.nan if x > 3 else (x - fold) ** 2 + y**2 + trial.on_subsample) for fold in range(3)
    ]


def evaluate_noisily_and_crash_twice(trial):
    return kill_own_process(trial) if trial.number in (4, 11) else evaluate_noisily(trial)


@pytest.mark.parametrize("workers", [1, 3, 8])
def test_concurrent_workers_with_one_seed_finish_exactly_the_budget_without_duplicates(settings, workers):
    search = SearchHarness(settings, {"trials": 20})
    assert search.run_worker_processes(workers) == [0] * workers
    trials = search.open_study().list_trials()
    assert [trial.finished for trial in trials] == [True] * 20
    assert [trial.number for trial in trials] == list(range(20))
    assert count_distinct_params(trials) == 20
    assert len({trial.worker for trial in trials}) >= min(workers, 2)


@pytest.mark.parametrize("repeatable", [False, True])
def test_sequential_workers_do_not_block_and_late_workers_load_no_data(settings, repeatable):
    study, loads = SearchHarness(settings, {"trials": 20, "repeatable": repeatable}).open_study(), []
    for worker in range(3):
        run_trials(
            study, worker, lambda worker=worker: loads.append(worker) or evaluate_quadratic, ignore_trial
        )
    assert [trial.finished for trial in study.list_trials()] == [True] * 20
    assert loads == [0]


@pytest.mark.parametrize("next_worker", [0, 1])
def test_trial_of_a_killed_worker_is_rerun_by_any_worker(settings, next_worker):
    search = SearchHarness(settings, {"trials": 4})
    assert search.run_worker_processes(1, kill_own_process) == [-signal.SIGKILL]
    interrupted, *later_trials = search.run_worker(next_worker)
    assert (interrupted.state, interrupted.interrupted) == ("failed", True)
    assert [trial.finished for trial in later_trials] == [True] * 4
    assert [trial.params for trial in later_trials].count(interrupted.params) == 1


def test_kills_at_any_moment_lose_no_trial_and_count_none_twice(settings):
    search, rng = SearchHarness(settings, {"trials": 40}), random.Random(0)
    study, workers = search.open_study(), [search.start_worker(index) for index in range(3)]
    for count in range(4, 36, 4):
        while len(study.list_trials()) < count:
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.05))
        killed_index = rng.randrange(3)
        workers[killed_index].kill()
        workers[killed_index] = search.start_worker(killed_index)
    for worker in workers:
        worker.join(120)
    assert [worker.exitcode for worker in workers] == [0] * 3
    finished = [trial for trial in study.list_trials() if not trial.interrupted]
    assert [trial.finished for trial in finished] == [True] * 40
    assert count_distinct_params(finished) == 40 < len(study.list_trials())


def test_parameters_that_repeatedly_crash_workers_are_not_retried(settings):
    search = SearchHarness(settings, {"trials": 1})
    study = search.open_study()
    for _ in range(MAX_INTERRUPTIONS):
        with study.register_worker(0, ignore_trial) as attempt:
            study.start_trial(attempt)
    *interrupted, last = search.run_worker()
    assert (len(interrupted), count_distinct_params(interrupted), last.state) == (
        MAX_INTERRUPTIONS,
        1,
        "complete",
    )
    assert last.params != interrupted[0].params


@pytest.mark.parametrize(
    ("second_worker", "expected_states"),
    [
        ({"worker": 1}, ["complete", "pruned"]),
        ({"worker": 0}, ["failed", "complete", "pruned"]),
        ({"worker": 1, "exclusive": True}, ["failed", "complete", "pruned"]),
    ],
    ids=["another worker", "retry", "exclusive worker"],
)
def test_attempt_keeps_its_trial_until_revoked_and_then_writes_nothing(
    settings, second_worker, expected_states
):
    search, started, release = (
        SearchHarness(settings, {"trials": 2}),
        process_context.Event(),
        process_context.Event(),
    )
    blocked_worker = search.start_worker(0, partial(evaluate_after_release, started, release))
    assert started.wait(60)
    search.run_worker(**second_worker)
    release.set()
    blocked_worker.join(60)
    first, *later_trials = search.open_study().list_trials()
    assert (blocked_worker.exitcode, first.state, len(later_trials)) == (
        0,
        expected_states[0],
        len(expected_states) - 1,
    )
    assert first.value == (-100 if first.finished else None)
    assert all(trial.finished and trial.value > 0 for trial in later_trials)


@pytest.mark.parametrize("row_count", [0, 10**6], ids=["all rows", "subsample"])
def test_repeatable_search_is_independent_of_worker_count_timing_and_crashes(settings, row_count):
    def dump_outcome(search):
        trials = search.open_study().list_trials()
        compared_fields = {"place", "params", "on_subsample", "state", "scores", "value"}
        ordered_trials = sorted(
            (trial for trial in trials if not trial.interrupted), key=lambda trial: trial.place
        )
        return [
            trial.model_dump(include=compared_fields)
            for trial in [*ordered_trials, search.plan.select_best_trial(trials)]
        ]

    sequential, concurrent = (
        SearchHarness(settings, {"trials": 16, "repeatable": True}, row_count=row_count) for _ in range(2)
    )
    sequential.run_worker(objective=evaluate_noisily)
    # Crashed workers are not restarted, so the others must not wait for them.
    assert (
        sorted(concurrent.run_worker_processes(4, evaluate_noisily_and_crash_twice))
        == [-signal.SIGKILL] * 2 + [0] * 2
    )
    assert dump_outcome(concurrent) == dump_outcome(sequential)
    assert {trial["state"] for trial in dump_outcome(sequential)} == {"complete", "pruned", "failed"}


def test_trials_that_raise_or_score_nan_are_recorded_and_the_search_continues(settings):
    def evaluate_or_fail(trial):
        if trial.params["x"] > 3:
            raise ValueError("too far right")
        return [FoldScore(math.nan)] if trial.params["x"] < -3 else evaluate_quadratic(trial)

    initial_points = ({"x": 4.0, "y": 0.0}, {"x": -4.0, "y": 0.0})
    trials = SearchHarness(settings, {"trials": 8}, initial_points=initial_points).run_worker(
        objective=evaluate_or_fail
    )
    assert [trial.cause for trial in trials[:2]] == ["ValueError: too far right", "It scored nan on fold 1."]
    assert sum(trial.finished for trial in trials) == 8


def test_a_search_in_which_every_trial_fails_stops_early_with_the_cause(settings):
    search = SearchHarness(settings, {"trials": 1000})
    with pytest.raises(InputError, match=r"10 of 10 trials failed.*ZeroDivisionError"):
        search.run_worker(objective=lambda _: 1 / 0)
    assert len(search.open_study().list_trials()) == BASE_FAILURE_LIMIT


@pytest.mark.parametrize("sign", [-1, 1])
def test_trial_worse_than_the_best_is_pruned_at_that_fold(settings, sign):
    losses, fitted = {0: [2, 4, 6], 1: [3, 0, 0], 2: [1, 7, 0], 3: [1, 4, 4]}, []

    def evaluate_from_table(trial):
        for loss in losses[trial.params["x"]]:
            fitted.append(trial.params["x"])
            yield FoldScore(-sign * loss, rounds=10 * loss)

    search = SearchHarness(settings, {}, {"x": tuple(losses)}, tuple({"x": x} for x in losses), sign)
    trials = search.run_worker(objective=evaluate_from_table)
    assert [(trial.state, -sign * trial.value) for trial in trials] == [
        ("complete", 4),
        ("pruned", 5),
        ("pruned", 5),
        ("complete", 3),
    ]
    assert fitted == [0, 0, 0, 1, 2, 2, 3, 3, 3]
    assert (search.plan.select_best_trial(trials).number, search.plan.select_best_trial(trials).rounds) == (
        3,
        30,
    )
