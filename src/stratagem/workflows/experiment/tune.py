"""The `tune` step: `create_study`, any number of calls to `run_search_worker`, then `select_best_trial`."""

import subprocess
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from threading import Thread
from typing import Any

from threadpoolctl import threadpool_limits

from stratagem.engine.partitions import PartitionedDataset
from stratagem.errors import EngineError, InputError, prefix_issue_keys
from stratagem.models.examples import Examples
from stratagem.progress import report_progress
from stratagem.tasks.problem import Problem
from stratagem.tracking.trials import TrialRunLogger
from stratagem.tuning import worker
from stratagem.tuning.folds import Fold, make_folds
from stratagem.tuning.plan import SearchPlan
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.study import SharedStudy
from stratagem.tuning.trial import Trial, find_improving_trials
from stratagem.tuning.validation import CrossValidation
from stratagem.workflows.experiment import charts
from stratagem.workflows.experiment.data_outputs import TRAIN, FeaturesOutput
from stratagem.workflows.experiment.engines import choose_engine, open_training_engine
from stratagem.workflows.experiment.launcher import Launcher, release_workers
from stratagem.workflows.experiment.learning import build_problem, get_model_family
from stratagem.workflows.experiment.model_outputs import TuneOutput
from stratagem.workflows.experiment.previous import find_previous_best_params
from stratagem.workflows.experiment.recording import get_experiment_id
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.experiment.training_engine import TrainingEngine
from stratagem.workflows.experiment.worker_limit import acquire_worker_slot


def create_study(run: Run) -> None:
    """Create the Optuna study. Its name is the run id, so a run with other data or metric never resumes it."""
    plan = _build_search_plan(run)
    # Examples that cannot be split into folds are rejected once here, rather than by every worker.
    with open_training_engine(choose_engine(run), run, TRAIN) as engine:
        _build_folds(run, engine.load_examples(columns=[]))
    SharedStudy.create(run.workspace.settings, run.workspace.catalog, run.id, plan)


def run_search_worker(run: Run, index: int, *, exclusive: bool = False) -> None:
    """Run trials until the study's budget is spent.

    Args:
        run: The run whose study to work on.
        index: The worker's index, from 0.
        exclusive: Whether this is the only remaining worker, which may use all cores.
    """
    with (
        nullcontext(1) if exclusive else acquire_worker_slot(run, index) as worker_count,
        open_training_engine(choose_engine(run), run, TRAIN) as engine,
    ):
        problem = build_problem(run, worker_count)
        _run_trials(
            run, problem, index, lambda: _build_cross_validation(engine, problem), exclusive=exclusive
        )


def _build_cross_validation(engine: TrainingEngine, problem: Problem) -> CrossValidation:
    run, examples = engine.run, engine.load_examples()
    folds = _build_folds(run, examples)
    return CrossValidation(
        get_model_family(run), problem, examples, folds, _build_search_plan(run).subsample_fraction
    )


def _run_trials(
    run: Run,
    problem: Problem,
    index: int,
    load_validation: Callable[[], CrossValidation],
    *,
    exclusive: bool = False,
) -> None:
    study = _open_study(run)
    trial_logger = _create_trial_logger(run, run.id, problem.metric.name)

    def report_trial(trial: Trial) -> None:
        _log_trial(run, trial_logger, trial)
        best_trials = (
            find_improving_trials(study.list_trials(), problem.metric.sign)
            if trial.state == "complete"
            else {}
        )
        if any(best_trial.number == trial.number for best_trial in best_trials.values()):
            trial_logger.log_best_trials(best_trials)

    # Without a limit, the BLAS and OpenMP pools of every worker would each use all cores.
    with threadpool_limits(problem.thread_count):
        worker.run_trials(study, index, load_validation, report_trial, exclusive=exclusive)


def _create_trial_logger(run: Run, study_name: str, metric: str) -> TrialRunLogger:
    return run.workspace.tracker.create_trial_logger(get_experiment_id(run), run.id, study_name, metric)


def _log_trial(run: Run, trial_logger: TrialRunLogger, trial: Trial) -> None:
    # A worker may outlive a failed run, and then no process would terminate a new child run.
    if not (trial.state == "running" and run.has_failed()):
        trial_logger.log_trial(trial)


def run_local_workers(run: Run, launcher: Launcher) -> None:
    """Run the workers on this machine, and wait for them."""
    if choose_engine(run) == "spark":
        launcher.kill()
        _run_worker_threads(run)
        return
    release_workers(launcher)

    def is_done() -> bool:
        with suppress(subprocess.TimeoutExpired):
            launcher.wait(0.5)
        return launcher.returncode is not None

    _poll_trial_progress(run, is_done)


def _run_worker_threads(run: Run) -> None:
    """Run the workers as threads, which share one Spark session and one copy of the folds."""
    worker_count = run.experiment.tune.workers
    problem = build_problem(run, worker_count)
    with open_training_engine("spark", run, TRAIN) as engine, threadpool_limits(problem.thread_count):
        validation = _build_cross_validation(engine, problem)

        def run_worker(index: int) -> None:
            # `select_best_trial` runs the remaining trials, and reports the error once if it recurs.
            with suppress(InputError, EngineError):
                _run_trials(run, problem, index, lambda: validation)

        threads = [Thread(target=run_worker, args=(index,), daemon=True) for index in range(worker_count)]

        def is_done() -> bool:
            time.sleep(0.5)
            return not any(thread.is_alive() for thread in threads)

        for thread in threads:
            thread.start()
        try:
            _poll_trial_progress(run, is_done)
        except BaseException:
            # A thread cannot be killed, but an exclusive registration stops it from starting another trial.
            log_trial = partial(_log_trial, run, _create_trial_logger(run, run.id, problem.metric.name))
            with _open_study(run).register_worker(0, log_trial, exclusive=True):
                raise


def _poll_trial_progress(run: Run, is_done: Callable[[], bool]) -> None:
    study, done = _open_study(run), False
    with report_progress("Trials", run.experiment.tune.trials) as update_progress:
        while not done:
            done = is_done()
            update_progress(sum(trial.finished for trial in study.list_trials()))


def select_best_trial(run: Run) -> TuneOutput:
    """Finish the search, and return its trials and the best of them."""
    # This runs no trial unless a worker failed permanently and left part of the budget unspent.
    run_search_worker(run, 0, exclusive=True)
    study = _open_study(run)
    trials, engine_name = study.list_trials(), choose_engine(run)
    with open_training_engine(engine_name, run, TRAIN) as engine:
        slot_count = engine.slot_count
    return TuneOutput(
        study=run.id,
        metric=build_problem(run).metric.name,
        trials=trials,
        best=study.plan.select_best_trial(trials),
        importances=study.plan.proposer.compute_importances(
            [trial for trial in trials if trial.on_subsample] or trials
        ),
        engine=engine_name,
        slots=slot_count,
    )


def record_tuning(run: Run, tune_output: TuneOutput) -> None:
    tracker, sign = run.workspace.tracker, build_problem(run).metric.sign
    trial_logger = _create_trial_logger(run, tune_output.study, tune_output.metric)
    tracker.set_tags(run.id, {"engine": tune_output.engine})
    trial_logger.sync_trials(tune_output.trials)
    trial_logger.log_best_trials(find_improving_trials(tune_output.trials, sign))
    tracker.log_table(run.id, "tuning/trials.json", [_build_trial_row(trial) for trial in tune_output.trials])
    tracker.log_file(run.id, "tuning/importances.json", tune_output.importances)
    tracker.log_charts(run.id, "tuning", charts.get_search_charts(run, tune_output))


def _build_trial_row(trial: Trial) -> dict[str, Any]:
    fields = trial.model_dump(
        include={"number", "worker", "state", "value", "on_subsample", "started", "ended"}
    )
    return fields | {f"params.{name}": value for name, value in trial.params.items()}


def _open_study(run: Run) -> SharedStudy:
    return SharedStudy(run.workspace.settings, run.workspace.catalog, run.id, _build_search_plan(run))


def _build_search_plan(run: Run) -> SearchPlan:
    family, sign = get_model_family(run), build_problem(run).metric.sign
    proposer = ParamProposer(
        run.experiment.tune, family.space, family.initial_points, sign, find_previous_best_params(run)
    )
    return SearchPlan(proposer, run.get_output(FeaturesOutput).rows[TRAIN])


def _build_folds(run: Run, examples: PartitionedDataset[Examples]) -> PartitionedDataset[list[Fold]]:
    features_output, spec = run.get_output(FeaturesOutput), run.experiment.tune
    with prefix_issue_keys("tune", "folds"):
        ordered = features_output.test_from is not None
        return make_folds(examples, spec.folds, features_output.classes, ordered=ordered, seed=spec.seed)


STEP = Step(TuneOutput, select_best_trial, record_tuning)
