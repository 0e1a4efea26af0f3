"""A harness that runs a search on a real database, in the test process or in subprocesses."""

import multiprocessing
import time
from dataclasses import dataclass, field, replace
from uuid import uuid4

from stratagem.catalog.catalog import Catalog
from stratagem.spec.model import Range
from stratagem.spec.settings import Settings
from stratagem.spec.tune import TuneSpec
from stratagem.tuning.plan import SearchPlan
from stratagem.tuning.proposals import ParamProposer
from stratagem.tuning.study import SharedStudy
from stratagem.tuning.validation import FoldScore
from stratagem.tuning.worker import run_trials
from tests.servers import create_database

SPACE_2D = {"x": Range(low=-5.0, high=5.0), "y": Range(low=-5.0, high=5.0)}

# The test process may hold a JVM, so workers fork from a separate server process.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(
    [
        "stratagem.tuning.worker",
        "optuna.storages._rdb.models",
        "alembic.migration",
        "alembic.script",
        "pytest",
    ]
)


def create_empty_database(request):
    """Return a new database's URL if the fixture parameter is `postgresql`, or None if it is `sqlite`."""
    return None if request.param == "sqlite" else create_database(request.getfixturevalue("postgres"))


def evaluate_quadratic(trial):
    return [FoldScore(1 + trial.params["x"] ** 2 + trial.params.get("y", 0) ** 2)] * 3


def evaluate_quadratic_slowly(trial):
    time.sleep(0.05)
    return evaluate_quadratic(trial)


def ignore_trial(_trial):
    pass


def count_distinct_params(trials):
    return len({tuple(sorted(trial.params.items())) for trial in trials})


@dataclass
class SearchHarness:
    settings: Settings
    tune: dict
    space: dict = field(default_factory=lambda: SPACE_2D)
    initial_points: tuple = ()
    sign: int = -1
    row_count: int = 0
    name: str = field(default_factory=lambda: uuid4().hex)

    @property
    def plan(self):
        return SearchPlan(
            ParamProposer(TuneSpec(**self.tune), self.space, self.initial_points, self.sign), self.row_count
        )

    def open_study(self, settings=None):
        settings = settings or self.settings
        return SharedStudy.create(settings, Catalog(settings), self.name, self.plan)

    def run_worker(self, worker=0, objective=evaluate_quadratic, **options):
        study = self.open_study()
        run_trials(study, worker, lambda: objective, ignore_trial, **options)
        return study.list_trials()

    def start_worker(self, worker, objective=evaluate_quadratic_slowly, barrier=None):
        process = process_context.Process(
            target=self._run_in_subprocess, args=(worker, objective, barrier), daemon=True
        )
        process.start()
        return process

    def run_worker_processes(self, worker_count, objective=evaluate_quadratic_slowly):
        """Run workers that start simultaneously, and return their exit codes."""
        barrier = process_context.Barrier(worker_count)
        workers = [self.start_worker(index, objective, barrier) for index in range(worker_count)]
        for worker in workers:
            worker.join(120)
        return [worker.exitcode for worker in workers]

    def _run_in_subprocess(self, worker, objective, barrier):
        # With PostgreSQL, workers need no shared directory, so they can run on different hosts.
        home = self.settings.home / str(worker) if self.settings.database else self.settings.home
        barrier = barrier or process_context.Barrier(1)
        barrier.wait()
        study = self.open_study(replace(self.settings, home=home))
        barrier.wait()
        run_trials(study, worker, lambda: objective, ignore_trial)
