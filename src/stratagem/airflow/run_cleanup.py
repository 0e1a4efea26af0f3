"""Fails the experiment runs of a DAG run that a user ended manually. Does not import Airflow.

Usage: python -m stratagem.airflow.run_cleanup DIRECTORY DAG_ID RUN_ID CAUSE END_TIME
"""

import sys
import time

from stratagem.airflow.origin import build_origin_tags
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.termination import fail_run
from stratagem.workflows.run_origins import fail_runs_by_origin
from stratagem.workspace import Workspace

TASK_KILL_DELAY_SECONDS = 20
"""The time that Airflow needs to detect that a task's DAG run has ended, and to kill the task."""


def fail_manually_ended_runs(directory: str, dag_id: str, run_id: str, cause: str, end_time: str) -> None:
    """Fail the experiment runs that the DAG run started before `end_time`, a Unix time in seconds."""
    tags = build_origin_tags(dag_id, run_id)
    if failed_runs := fail_runs_by_origin(Workspace(directory), tags, cause, float(end_time)):
        # The workers continue to create trial runs in MLflow until they are killed.
        time.sleep(TASK_KILL_DELAY_SECONDS)
        for run in filter(Run.has_failed, failed_runs):
            fail_run(run, cause)


if __name__ == "__main__":
    fail_manually_ended_runs(*sys.argv[1:])
