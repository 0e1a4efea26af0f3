"""Tests that a run survives a restart of all services."""

import json
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.airflow.stack import QUICK_EXPERIMENT, STALE_SINCE, ZONE, run_stack, wait_until, write_shop
from tests.servers import kill_process_tree


@pytest.mark.slow
def test_tuning_finishes_after_all_services_are_killed_and_restarted(tmp_path):
    write_shop(tmp_path / "shop", datetime.now(ZoneInfo(ZONE)), "1", STALE_SINCE)
    (tmp_path / "shop/experiments/quick.yaml").write_text(QUICK_EXPERIMENT.replace("trials: 4", "trials: 60"))

    def list_trial_statuses(stack, run_info):
        child_filter = f"tags.`mlflow.parentRunId` = '{run_info.run_id}'"
        return [
            trial.info.status
            for trial in stack.create_mlflow_client("shop").search_runs(
                [run_info.experiment_id], child_filter
            )
        ]

    with run_stack(tmp_path, "shop") as stack:
        run = stack.airflow.trigger_dag("shop_quick")
        wait_until(
            lambda: (
                {task["task_id"]: task["state"] for task in stack.airflow.list_task_instances(run)}.get(
                    "features"
                )
                == "success"
            )
        )
        run_info = stack.get_mlflow_run("shop", run).info
        wait_until(lambda: list_trial_statuses(stack, run_info))
        kill_process_tree(stack.process)
        assert list_trial_statuses(stack, run_info).count("FINISHED") < 60
    with run_stack(tmp_path, "shop") as stack:
        stack.assert_run_succeeds(run)
        assert stack.get_mlflow_run("shop", run).info.run_id == run_info.run_id
        assert stack.get_mlflow_run("shop", run).info.status == "FINISHED"
        assert "RUNNING" not in list_trial_statuses(stack, run_info)
        table = json.loads(
            Path(
                stack.create_mlflow_client("shop").download_artifacts(run_info.run_id, "tuning/trials.json")
            ).read_text()
        )
    states = [row[table["columns"].index("state")] for row in table["data"]]
    assert states.count("complete") + states.count("pruned") == 60
