"""An API server listener for DAG runs that a user ends manually, for which Airflow runs no callback.

It is not registered as a plugin listener, because any plugin listener makes DAGs that use `end_from_trigger` fail to
load.
"""

import subprocess
import sys
import time
from threading import Thread

from airflow.listeners import hookimpl
from airflow.models.dagrun import DagRun
from sqlalchemy.orm import object_session

from stratagem.airflow.projects import find_projects


@hookimpl
def on_dag_run_failed(dag_run: DagRun) -> None:
    _spawn_run_cleanup(dag_run, "It was marked as failed in Airflow.")


@hookimpl
def on_dag_run_success(dag_run: DagRun) -> None:
    _spawn_run_cleanup(dag_run, "It was marked as a success in Airflow before it had finished.")


def _spawn_run_cleanup(dag_run: DagRun, cause: str) -> None:
    """Fail the DAG run's experiment runs in a subprocess, so that the API server neither imports nor waits for
    MLflow.
    """
    session = object_session(dag_run)
    assert session
    for project in find_projects(session, {dag_run.dag_id}).values():
        if project.experiment_dag_ids:
            command = [sys.executable, "-P", "-m", "stratagem.airflow.run_cleanup", project.directory]
            command += [dag_run.dag_id, dag_run.run_id, cause, str(time.time())]
            Thread(target=subprocess.run, args=[command], daemon=True).start()
