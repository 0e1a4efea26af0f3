"""Runs a real `stratagem up`, and writes the small projects that it serves beside the demo."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
from mlflow import MlflowClient

from stratagem.demo.files import ensure_demo_directory
from stratagem.services import ServiceEndpoints
from stratagem.services.client import AirflowClient
from stratagem.workspace import Workspace
from tests.servers import wait_until

STRATAGEM = Path(sys.executable).with_name("stratagem")

# A zone whose date is not UTC's, and will not change within the hour.
ZONE = "Etc/GMT-14" if datetime.now(UTC).hour >= 11 else "Etc/GMT+12"
STALE_SINCE = date(2020, 3, 1)

SHOP_PROJECT = """
name: {name}
timezone: {zone}
schedule: "{now.minute} {now.hour} {days} * *"
sources:
  visits: {{path: visits.csv, user: id, time: at}}
attributes:
  visits_7d: {{source: visits, agg: count, window: 7d}}
cohorts:
  active: {{where: visits_7d > 0}}
"""

INFEASIBLE_EXPERIMENT = """
label: {source: visits, agg: any, horizon: 1d}
stratify:
  rules: [{where: label, share: 70%}, {where: NOT label, share: 70%}]
"""

QUICK_EXPERIMENT = """
examples: {from: -20d, to: -2d, every: 2d}
label: {source: visits, agg: any, horizon: 1d}
split: {test: 2020-02-24}
stratify:
  rules: [{name: visitors, where: label, min_share: 25%}]
features:
  visits_1d: {source: visits, agg: count, window: 1d}
tune: {trials: 4, workers: 2, folds: 2}
"""

DAG_FILE = """
from datetime import timedelta
from pathlib import Path
from airflow.sdk import DAG
from stratagem.airflow import build_dags, experiment_group

root = Path(__file__).parents[1]
for file in root.glob("*/stratagem.yaml"):
    build_dags(file.parent, wait_for_sources=timedelta(seconds=1))

with DAG("mine"):
    overrides = {"model": "linear", "tune.trials": "{{ 1 + 1 }}", "tune.workers": 1}
    templated = {"stratify.rules[0].min_share": "{{ dag_run.conf.share }}"}
    experiment_group(root / "stale", "quick", overrides=overrides | templated)
    experiment_group(root / "stale", "impossible", group_id="other")
"""


@dataclass
class RunningStack:
    root: Path
    process: psutil.Popen
    endpoints: ServiceEndpoints
    airflow: AirflowClient
    today: date

    def create_mlflow_client(self, project):
        return MlflowClient(Workspace(self.root / project).settings.tracking_uri)

    def get_snapshot_days(self, project):
        return {entry.day for entry in Workspace(self.root / project).catalog.snapshots.list_entries()}

    def wait_for_run(self, run):
        """Wait until the DAG run ends, and return its task instances by task id."""
        wait_until(lambda: self.airflow.get_run_state(run) in ("success", "failed"))
        return {task["task_id"]: task for task in self.airflow.list_task_instances(run)}

    def assert_run_succeeds(self, run):
        tasks = self.wait_for_run(run)
        assert {name: task["state"] for name, task in tasks.items()} == dict.fromkeys(tasks, "success")

    def list_runs_for_day(self, dag_id, day):
        return [run for run in self.airflow.list_dag_runs(dag_id) if run["partition_key"] == str(day)]

    def assert_cohorts_dag_succeeds(self, project, day):
        self.assert_run_succeeds(wait_until(lambda: self.list_runs_for_day(f"{project}_cohorts", day))[0])
        assert day in self.get_snapshot_days(project)

    def clear_task(self, run, task_id, downstream=True):
        body = {"dag_run_id": run["dag_run_id"], "task_ids": [task_id], "include_downstream": downstream}
        body |= {"dry_run": False, "only_failed": False}
        self.airflow.send_request("POST", f"/dags/{run['dag_id']}/clearTaskInstances", body)

    def get_mlflow_run(self, project, run, task_id="labels"):
        """Return the MLflow run that the task started."""
        return self.create_mlflow_client(project).get_run(self.airflow.get_xcom(run, task_id, "run_id"))


def read_json_object(stream):
    """Read one JSON object from the output of a process that keeps running."""
    text = b""
    for line in stream:
        text += line
        if line.startswith(b"}"):
            break
    return json.loads(text)


def write_shop(directory, now, cron_days, until):
    """Write a project with 20 users, each of whom visits on alternate days of the 30 days before `until`."""
    (directory / "experiments").mkdir(parents=True)
    (directory / "stratagem.yaml").write_text(
        SHOP_PROJECT.format(name=directory.name, zone=ZONE, now=now, days=cron_days)
    )
    visits = [
        (user, until - timedelta(days_ago))
        for days_ago in range(1, 31)
        for user in range(days_ago % 2, 20, 2)
    ]
    (directory / "visits.csv").write_text(
        "id,at\n" + "".join(f"{user},{day} 12:00:00\n" for user, day in visits)
    )


def write_projects(root):
    """Write the demo and two small projects, and return the current date in their time zone."""
    now = datetime.now(ZoneInfo(ZONE))
    (ensure_demo_directory(root / "streaming") / "stratagem_dags.py").write_text(DAG_FILE)
    # `shop` is scheduled for the current minute, and `stale` for ten days later.
    write_shop(root / "shop", now, "*", now.date())
    write_shop(root / "stale", now, (now + timedelta(10)).day, STALE_SINCE)
    for name, text in {
        "impossible": INFEASIBLE_EXPERIMENT,
        "quick": QUICK_EXPERIMENT,
        "typo": "lable: {}",
    }.items():
        (root / f"stale/experiments/{name}.yaml").write_text(text)
    return now.date()


@contextmanager
def run_stack(root, project, today=None):
    command = [STRATAGEM, "--project", root / project, "up", "--json"]
    # A background test process ignores SIGINT, and its children would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(command, stdout=subprocess.PIPE, preexec_fn=restore_sigint) as process:
        try:
            access_details = read_json_object(process.stdout)
            endpoints = ServiceEndpoints(**access_details["urls"], **access_details["login"])
            yield RunningStack(root, process, endpoints, AirflowClient(endpoints), today)
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
