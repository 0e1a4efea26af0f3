"""A program that runs one search's workers on this machine. Its arguments are those of `main`.

The caller may have threads and a JVM, so it cannot fork safely. This process has neither: it imports the
libraries once and then forks all the workers. It reads the pickled `model` block from standard input, and
then one byte when the study is ready. The workers exit when standard input closes.
"""

import gc
import multiprocessing
import os
import pickle
import sys
from contextlib import suppress
from importlib import import_module
from threading import Thread

from stratagem.errors import InputError
from stratagem.models.families.registry import create_model_family
from stratagem.tracking.imports import hide_pyspark_from_mlflow
from stratagem.tracking.preload import MLFLOW_TRACKING_MODULES
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

# Modules that the libraries import lazily, which every worker would otherwise import separately.
_LAZY_MODULES = (
    "stratagem.workflows.experiment.tune",
    "stratagem.tracking.tracker",
    *MLFLOW_TRACKING_MODULES,
    "optuna.storages._rdb.models",
    "pyarrow.dataset",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)


def main(project_directory: str, run_id: str, worker_count: int) -> None:
    """Preload the libraries, wait for the start signal, and run `worker_count` workers for the run `run_id`."""
    hide_pyspark_from_mlflow()
    with suppress(InputError, ImportError, EOFError):
        create_model_family(pickle.load(sys.stdin.buffer))
        for name in _LAZY_MODULES:
            import_module(name)
    # Otherwise each worker's garbage collector would traverse the loaded objects and so copy their pages.
    gc.freeze()
    if not sys.stdin.buffer.read(1):
        return
    # Only on Linux is it safe to fork once system libraries are loaded.
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else "spawn")
    processes = [
        multiprocessing.Process(target=_run_worker_process, args=(project_directory, run_id, index))
        for index in range(worker_count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def _run_worker_process(project_directory: str, run_id: str, index: int) -> None:
    from stratagem.workflows.experiment import tune

    Thread(target=_exit_on_stdin_close, daemon=True).start()
    # The tuning step raises the same error when it selects the best trial, so it is reported once.
    with suppress(InputError):
        tune.run_search_worker(Run.open(Workspace(project_directory), run_id), index)


def _exit_on_stdin_close() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    # Skip interpreter shutdown, which would delay the caller.
    os._exit(0)
