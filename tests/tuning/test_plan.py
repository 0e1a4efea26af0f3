"""The trials that `SearchPlan` schedules for one worker, without a database."""

import itertools
import time
from importlib.util import find_spec
from statistics import median

import pytest

from stratagem.errors import InputError
from stratagem.spec.model import Range
from stratagem.spec.tune import TuneSpec
from stratagem.tuning.plan import SearchPlan
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.trial import Trial
from tests.tuning.harness import SPACE_2D, count_distinct_params

ORIGIN = {"x": 0.0, "y": 0.0}


def compute_quadratic_loss(trial):
    return trial.params["x"] ** 2 + trial.params["y"] ** 2


def make_plan(space=SPACE_2D, initial_points=(), previous=None, row_count=0, **tune):
    return SearchPlan(ParamProposer(TuneSpec(**tune), space, initial_points, -1, previous), row_count)


def run_search(plan, loss=compute_quadratic_loss, age_seconds=0):
    """Run `plan` to its end and return the trials. A `loss` of None marks a trial as failed."""
    trials = []
    while (action := plan.get_next_action(trials)) != "stop":
        trial = Trial(number=len(trials), worker=0, started=time.time() - age_seconds, **action._asdict())
        value = loss(trial)
        trials.append(
            trial.model_copy(update={"value": value, "state": "failed" if value is None else "complete"})
        )
    return trials


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid", "metropolis"])
@pytest.mark.parametrize(
    ("space", "size"), [({"x": Range(low=1, high=7, log=True), "y": (0, None)}, 14), ({}, 1)]
)
def test_each_point_of_a_finite_space_is_tried_once(space, size, sampler):
    trials = run_search(make_plan(space, trials=20, sampler=sampler), lambda _: 1.0)
    assert len(trials) == count_distinct_params(trials) == size


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid", "metropolis"])
def test_one_worker_repeats_its_search_for_the_same_seed(sampler):
    first, repeated, reseeded = (
        [trial.params for trial in run_search(make_plan(trials=12, seed=seed, sampler=sampler))]
        for seed in (0, 0, 1)
    )
    assert first == repeated != reseeded


@pytest.mark.parametrize(
    "sampler",
    [
        "tpe",
        "metropolis",
        pytest.param("gp", marks=pytest.mark.skipif(not find_spec("torch"), reason="needs the `gp` extra")),
    ],
)
def test_adaptive_sampler_converges_faster_than_random_search(sampler):
    def compute_late_median_loss(name):
        return median(trial.value for trial in run_search(make_plan(trials=35, sampler=name))[20:])

    assert compute_late_median_loss(sampler) < compute_late_median_loss("random") / 2


@pytest.mark.skipif(bool(find_spec("torch")), reason="the `gp` extra is installed")
def test_gp_without_its_extra_is_rejected():
    with pytest.raises(InputError, match=r"tune\.sampler: `gp` needs PyTorch"):
        make_plan(sampler="gp")


def test_random_search_is_uniform_from_its_first_trial():
    trials = run_search(make_plan(initial_points=[ORIGIN], trials=200, sampler="random"))
    quadrants = [(trial.params["x"] > 0, trial.params["y"] > 0) for trial in trials]
    assert all(35 < quadrants.count(quadrant) < 65 for quadrant in itertools.product([False, True], repeat=2))
    assert trials[0].params != ORIGIN


def test_grid_is_as_fine_as_the_budget_allows():
    space = {"rate": Range(low=0.001, high=1.0, log=True), "depth": Range(low=2, high=8), "way": ("a", "b")}
    trials = run_search(make_plan(space, trials=40, sampler="grid"), lambda _: 1.0)
    points = sorted(tuple(trial.params.values()) for trial in trials)
    assert points == list(itertools.product([0.001, 0.01, 0.1, 1], [2, 4, 6, 8], "ab"))


@pytest.mark.parametrize(
    ("previous", "is_in_space"),
    [
        ({"x": 1.0, "y": 2.0}, True),
        ({"x": 9.0, "y": 2.0}, False),
        ({"x": 1.0}, False),
        ({"x": "a", "y": 2}, False),
    ],
)
def test_previous_best_is_tried_first_if_it_is_in_the_space(previous, is_in_space):
    trials = run_search(make_plan(initial_points=[ORIGIN], previous=previous, trials=2))
    assert [trial.params for trial in trials[: 1 + is_in_space]] == [previous] * is_in_space + [ORIGIN]


def test_a_small_space_in_which_every_trial_fails_has_no_best():
    plan = make_plan({"x": (1, 2)})
    with pytest.raises(InputError, match="2 of 2 trials failed"):
        plan.select_best_trial(run_search(plan, lambda _: None))


def test_no_trial_starts_after_the_timeout_but_one_always_finishes():
    trials = run_search(make_plan(timeout="1m"), lambda trial: trial.number or None, age_seconds=61)
    assert [trial.state for trial in trials] == ["failed", "complete"]


def test_best_subsample_trials_are_rerun_on_all_rows():
    plan = make_plan(row_count=10**6, trials=40, sampler="random")
    # On all rows the ranking is reversed, and every score is worse than on the subsample.
    trials = run_search(
        plan,
        lambda trial: (
            compute_quadratic_loss(trial) if trial.on_subsample else 100 - compute_quadratic_loss(trial)
        ),
    )
    subsample_trials, finalists = sorted(trials[:38], key=compute_quadratic_loss), trials[38:]
    assert [trial.on_subsample for trial in trials] == [True] * 38 + [False] * 2
    assert [trial.params for trial in finalists] == [trial.params for trial in subsample_trials[:2]]
    assert plan.select_best_trial(trials) == finalists[1]
    assert plan.get_pruning_reference(finalists[1], trials[:39]) == finalists[0]


def test_space_exhausted_on_the_subsample_still_has_a_finalist():
    trials = run_search(make_plan({"x": (1, 2, 3, 4), "y": (0,)}, row_count=10**6, trials=20))
    assert [trial.params["x"] for trial in trials if not trial.on_subsample] == [1]


@pytest.mark.parametrize("tune", [{"row_count": 199_999}, {"row_count": 10**6, "subsample": None}])
def test_no_subsample_if_data_is_small_or_subsampling_is_disabled(tune):
    assert not any(trial.on_subsample for trial in run_search(make_plan(trials=6, **tune)))


def test_importances_identify_the_influential_parameter():
    plan = make_plan(trials=40, sampler="random")
    importances = plan.proposer.compute_importances(run_search(plan, lambda trial: trial.params["y"]))
    assert list(importances) == ["y", "x"]
    assert importances["y"] > 0.7
    assert plan.proposer.compute_importances(run_search(plan, lambda _: 1.0)) == {}
