"""A small project that runs the real command line, with checks of the invariants that a fault must preserve."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow.dataset as ds
from mlflow import MlflowClient

from stratagem.services.addresses import find_free_port
from stratagem.workflows.experiment.model_outputs import TrainOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.step_outputs import list_step_directories
from stratagem.workspace import Workspace
from tests.servers import ServerProcess, kill_process_tree
from tests.stores.write import EXPERIMENT, PROJECT, generate_orders

TRIAL_COUNT = 9
FIRST_SNAPSHOT, SECOND_SNAPSHOT = (
    ("snapshot", "--to", "2024-04-01"),
    ("snapshot", "--from", "2024-04-02", "--to", "2024-04-05"),
)
RUN_COMMAND, SCORE_COMMAND = ("run", "again"), ("score", "again")


class ShopProject:
    def __init__(self, directory, settings="", *, remote=None):
        """Write the project. Without `remote`, a Spark Connect URL, it uses the local engine."""
        self.directory = Path(directory)
        for name in ("orders", "experiments"):
            (self.directory / name).mkdir(parents=True)
        spark = {"spark.remote": remote} if remote else {}
        (self.directory / "stratagem.yaml").write_text(f"{PROJECT}spark: {json.dumps(spark)}\n{settings}")
        tune_block = f"tune: {{trials: {TRIAL_COUNT}, workers: 3, folds: 2, repeatable: true}}"
        experiment = re.sub("tune: .*", tune_block, EXPERIMENT)
        (self.directory / "experiments/again.yaml").write_text(experiment)
        self.write_orders()

    def write_orders(self, corrected=False):
        rows = generate_orders()
        rows.loc[0, "amount"] += 1000 * corrected
        rows.to_csv(self.directory / "orders/all.csv", index=False)

    @contextmanager
    def start_command(self, *arguments):
        command = [sys.executable, "-m", "stratagem", "--project", self.directory, *arguments, "--json"]
        excluded_prefixes = ("STRATAGEM_", "MLFLOW_TRACKING", "SPARK_")
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
        }
        with (self.directory / f"{time.monotonic_ns()}.json").open("w+") as output_file:
            process = subprocess.Popen(
                command, stdout=output_file, stderr=subprocess.PIPE, text=True, env=environment
            )
            process.output_path = Path(output_file.name)
            try:
                yield process
            finally:
                if process.poll() is None:
                    kill_process_tree(process)
                process.stderr.close()

    def run_command(self, *arguments):
        with self.start_command(*arguments) as process:
            return wait_for_result(process)

    def assert_store_consistent(self):
        """Assert that every table in the catalog is readable, and that fact batches have their recorded row counts."""
        workspace = Workspace(self.directory)
        catalog = workspace.catalog
        paths = set().union(
            *(entry.snapshot.list_directories() for entry in catalog.snapshots.list_entries()),
            *(entry.record.list_directories() for entry in catalog.scores.list_entries()),
            *(copy.list_directories() for copy in catalog.copies.list_copies().values()),
            *map(list_step_directories, catalog.steps.list_steps()),
        )
        for path in paths:
            if path.startswith("models/"):
                json.loads(Path(workspace.store.get_uri(path), "model.json").read_text())
            else:
                assert ds.dataset(workspace.store.get_uri(path)).to_table().num_rows
        for entry in catalog.batches.list_entries():
            row_count = ds.dataset(workspace.store.get_uri(entry.path)).to_table().num_rows
            assert row_count == entry.batch.row_count

    def read_outcome(self, result):
        """Return a finished run's data set, trial count and model, and assert that no run is still running."""
        workspace = Workspace(self.directory)
        mlflow = MlflowClient(workspace.settings.tracking_uri)
        experiment = mlflow.get_run(result["run_id"]).info.experiment_id
        assert mlflow.search_runs([experiment], "attributes.status = 'RUNNING'") == []
        assert workspace.catalog.runs.list_runs(state="running") == []
        model = Run.open(workspace, result["run_id"]).get_output(TrainOutput).model
        return {
            "dataset": pd.read_parquet(result["dataset"]).sort_values(["time", "user"]).to_csv(index=False),
            "trials": sum(trial["state"] in ("complete", "pruned") for trial in result["trials"]),
            "model": Path(workspace.store.get_uri(model), "model.json").read_text(),
        }

    def list_failure_causes(self):
        """Return the `cause` tag of each failed top-level MLflow run."""
        mlflow = MlflowClient(Workspace(self.directory).settings.tracking_uri)
        experiment = mlflow.get_experiment_by_name("shop_again").experiment_id
        failed = mlflow.search_runs([experiment], "attributes.status = 'FAILED'")
        return [run.data.tags["cause"] for run in failed if "mlflow.parentRunId" not in run.data.tags]


def wait_for_activity(process, activity):
    """Wait until the process reports that `activity` has finished. Return False if it exits first."""
    return any(line.startswith(f"✓ {activity} (") for line in process.stderr)


def wait_for_result(process):
    stderr = process.stderr.read()
    assert process.wait() == 0, stderr
    return json.loads(process.output_path.read_text())


@contextmanager
def run_spark_server(directory):
    """Yield the URL of a Spark Connect server. Like a shared server, it continues the job of a killed client."""
    ShopProject(directory)
    port = find_free_port()
    command = [sys.executable, "-m", "stratagem.services.spark_server", directory, str(port)]
    with ServerProcess(port, [*command, "spark.sql.shuffle.partitions=2"], stderr=subprocess.DEVNULL):
        yield f"sc://localhost:{port}"
