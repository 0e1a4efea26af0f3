"""Airflow's overhead: the time to parse a DAG file, and the time per task."""

import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import print_result
from stratagem.demo.files import ensure_demo_directory, write_events
from stratagem.demo.runner import DemoRunner
from stratagem.services import run_services
from stratagem.services.client import AirflowClient
from stratagem.workspace import Workspace

# As in the DAG processor, Airflow is already imported and Stratagem is not.
_PARSE_PROGRAM = """
import sys, time
import airflow.providers.standard.decorators.python
from airflow.dag_processing.dagbag import DagBag
from airflow.serialization.serialized_objects import DagSerialization

started = time.perf_counter()
bag = DagBag(sys.argv[1])
parsed = time.perf_counter()
for dag in bag.dags.values():
    DagSerialization.to_dict(dag)
assert not bag.import_errors
print(len(bag.dags), parsed - started, time.perf_counter() - parsed)
"""


def benchmark_parse() -> None:
    """A DAG file with 100 copies of the demo's experiment, each with its scoring DAG; the median of three."""
    with TemporaryDirectory() as temporary_directory:
        project_directory = ensure_demo_directory(Path(temporary_directory, "project"))
        for index in range(99):
            shutil.copy(
                project_directory / "experiments/churn.yaml",
                project_directory / f"experiments/churn{index}.yaml",
            )
        command = [sys.executable, "-c", _PARSE_PROGRAM, project_directory / "stratagem_dags.py"]
        environment = os.environ | {
            "AIRFLOW_HOME": temporary_directory,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        }
        outputs = [subprocess.check_output(command, env=environment).split()[-3:] for _ in range(3)]
    dag_count, parse_seconds, serialize_seconds = sorted(outputs, key=lambda output: float(output[1]))[1]
    print_result(f"parsing {int(dag_count)} DAGs", float(parse_seconds))
    print_result("serializing them for Airflow's database", float(serialize_seconds))


def benchmark_tasks() -> None:
    """The demo's DAGs under `stratagem up`, run again so that they have almost no work to do."""
    with TemporaryDirectory() as temporary_directory:
        project_directory, today = (
            ensure_demo_directory(Path(temporary_directory, "project")),
            datetime.now(UTC).date(),
        )
        write_events(project_directory, today)
        with run_services(workspace := Workspace(project_directory)) as stack:
            runner, airflow = DemoRunner(stack, workspace), AirflowClient(stack.endpoints)
            for _ in range(2):
                runner.run_snapshot(today)
                runner.run_experiment("churn")
            # Tasks that run in parallel count once.
            for name, sequential_task_count in {"facts": 3, "cohorts": 3, "churn": 9}.items():
                run = airflow.list_dag_runs(f"streaming_{name}")[0]
                start, end = (datetime.fromisoformat(run[key]) for key in ("queued_at", "end_date"))
                seconds = (end - start).total_seconds()
                print_result(
                    f"streaming_{name}, from queued to done",
                    seconds,
                    note=f"{seconds / sequential_task_count:.1f} s a task",
                )


CASES = [benchmark_parse, benchmark_tasks]
