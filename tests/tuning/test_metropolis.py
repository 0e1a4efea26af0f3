"""`MetropolisSampler` in plain Optuna studies."""

import math
from collections import Counter
from statistics import median

import optuna
import pytest
from optuna.samplers import RandomSampler

from stratagem.tuning import MetropolisSampler

optuna.logging.set_verbosity(optuna.logging.ERROR)


def evaluate_himmelblau(trial):
    x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def run_study(objective, trial_count, sampler, **options):
    study = optuna.create_study(sampler=sampler, **options)
    study.optimize(objective, trial_count, catch=ZeroDivisionError)
    return study


def list_params(study):
    return [trial.params for trial in study.trials]


def test_median_best_on_himmelblau_is_under_half_that_of_random_search():
    metropolis_loss, random_loss = (
        median(run_study(evaluate_himmelblau, 60, sampler(seed=seed)).best_value for seed in range(25))
        for sampler in (MetropolisSampler, RandomSampler)
    )
    assert metropolis_loss < random_loss / 2


def test_log_discrete_categorical_and_conditional_parameters_are_searched_despite_failures():
    def evaluate_mixed_space(trial):
        loss = abs(math.log10(trial.suggest_float("rate", 1e-8, 1, log=True)) + 5)
        loss += abs(math.log2(trial.suggest_int("leaves", 2, 1024, log=True)) - 4)
        loss += abs(trial.suggest_float("share", 0, 1, step=0.25) - 0.75) + trial.suggest_int("fixed", 0, 0)
        branch = trial.suggest_categorical("way", ["raise", "prune", None, "deep"])
        if branch == "prune":
            raise optuna.TrialPruned
        return loss + (
            abs(trial.suggest_int("depth", 0, 30, step=3) - 9) / 30 if branch == "deep" else 2 / (not branch)
        )

    study = run_study(evaluate_mixed_space, 200, MetropolisSampler(seed=0))
    assert study.best_params["way"] == "deep"
    assert study.best_value < 0.6
    assert {params["share"] for params in list_params(study)} == {0, 0.25, 0.5, 0.75, 1}
    assert {params.get("depth", 0) for params in list_params(study)} <= set(range(0, 31, 3))


def test_constant_objective_is_sampled_uniformly():
    def evaluate_constant(trial):
        trial.suggest_int("whole", 1, 3)
        trial.suggest_categorical("way", "abc")
        return 0

    sampled_params = list_params(run_study(evaluate_constant, 700, MetropolisSampler(seed=0)))
    for name in ("whole", "way"):
        assert all(170 < count < 300 for count in Counter(params[name] for params in sampled_params).values())


def test_step_one_rank_worse_is_accepted_with_probability_one_over_e():
    study = optuna.create_study()
    study.add_trials(optuna.trial.create_trial(value=value) for value in (1.0, 1e9))
    accepted_count = sum(MetropolisSampler(seed=seed).get_current_trial(study).number for seed in range(1000))
    assert accepted_count / 1000 == pytest.approx(1 / math.e, abs=0.04)


def test_seed_reproduces_the_walk_across_units_direction_and_resumption():
    uninterrupted = run_study(evaluate_himmelblau, 30, MetropolisSampler(seed=0))
    maximized = run_study(
        lambda trial: -1e-6 * evaluate_himmelblau(trial), 30, MetropolisSampler(seed=0), direction="maximize"
    )
    resumed = run_study(evaluate_himmelblau, 15, MetropolisSampler(seed=0))
    resumed.sampler = MetropolisSampler(seed=0)
    resumed.optimize(evaluate_himmelblau, 15)
    reseeded = run_study(evaluate_himmelblau, 30, MetropolisSampler(seed=1))
    assert (
        list_params(uninterrupted) == list_params(maximized) == list_params(resumed) != list_params(reseeded)
    )
