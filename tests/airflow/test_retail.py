"""Runs the Online Retail example through Airflow."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from tests.airflow.stack import run_stack


@pytest.mark.slow
def test_online_retail_gives_its_known_funnel_through_airflow(tmp_path, shared_data, monkeypatch):
    monkeypatch.setenv("STRATAGEM_DATA", str(shared_data))
    example = Path(__file__).resolve().parents[2] / "examples/retail"
    shutil.copytree(example, tmp_path / "retail", ignore=shutil.ignore_patterns(".*"))
    with run_stack(tmp_path, "retail") as stack:
        stack.assert_run_succeeds(stack.airflow.trigger_dag("retail_facts"))
        stack.assert_cohorts_dag_succeeds("retail", date(2011, 12, 10))
        run = stack.airflow.trigger_dag("retail_repurchase")
        stack.assert_run_succeeds(run)
        metrics = stack.get_mlflow_run("retail", run).data.metrics
    expected_funnel = {
        "examples": 77_922,
        "immature": 5_420,
        "purged": 7_976,
        "train": 50_311,
        "test": 14_215,
    }
    assert {name: metrics[f"funnel/{name}"] for name in expected_funnel} == expected_funnel
    assert metrics["auc"] > 0.72
