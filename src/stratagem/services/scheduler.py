"""Runs Airflow's scheduler with the libraries that tasks need preloaded.

Each task is a fork of the scheduler, so it inherits the imports and starts seconds sooner. No preloaded module may
start a thread pool or open a connection at import time, because a forked process could not use it.

The program's argument is the engine that the tasks are expected to use, `local` or `spark`.
"""

import gc
import multiprocessing
import sys
from importlib import import_module

from stratagem.tracking.imports import hide_pyspark_from_mlflow
from stratagem.tracking.preload import MLFLOW_REGISTRY_MODULES, MLFLOW_TRACKING_MODULES

PRELOADED_MODULES = (
    "stratagem.tracking.tracker",
    "airflow.sdk.execution_time.task_runner",
    "airflow.providers.standard.decorators.python",
    "lightgbm",
    "mlflow.pyfunc",
    *MLFLOW_REGISTRY_MODULES,
    *MLFLOW_TRACKING_MODULES,
    "optuna.storages._rdb.storage",
    "pyarrow.dataset",
    "pyarrow.parquet",
    "sklearn.metrics",
)
ENGINE_MODULES = {
    "local": ("stratagem.engine.local.database", "stratagem.engine.local.scans"),
    "spark": ("pyspark.sql.connect.session",),
}

if __name__ == "__main__":
    from airflow.__main__ import main

    if sys.platform == "linux":
        # With Python's default, `forkserver`, the executor's workers would not inherit the imports.
        multiprocessing.set_start_method("fork")
    if sys.argv[1] == "local":
        hide_pyspark_from_mlflow()
    gc.disable()
    for module in (*PRELOADED_MODULES, *ENGINE_MODULES[sys.argv[1]]):
        import_module(module)
    gc.freeze()
    gc.enable()
    # Serving logs would listen on every interface. The API server reads them from the disk.
    sys.argv = ["airflow", "scheduler", "--skip-serve-logs"]
    main()
