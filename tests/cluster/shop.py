"""A small project with Parquet and CSV sources, and functions that run it and summarize its outputs."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from stratagem import Project
from stratagem.storage.uris import resolve_filesystem
from stratagem.workspace import Workspace

PROJECT = {
    "name": "shop",
    "timezone": "Europe/London",
    "sources": {
        "orders": {"path": "orders", "user": "customer", "time": "at"},
        "signups": {"path": "signups.csv", "user": "customer", "time": "at", "quiet": "200d"},
    },
    "attributes": {
        "recent": {"source": "orders", "agg": "count", "window": "28d"},
        "country": {"source": "signups", "agg": "last", "of": "country"},
    },
    "cohorts": {"active": {"where": "recent > 0"}},
}

EXPERIMENT = {
    "cohort": "active",
    "examples": {"from": "2024-02-05", "to": "2024-03-11", "every": "7d"},
    "label": {"source": "orders", "agg": "any", "horizon": "7d"},
    "split": {"test": "2024-03-04"},
    "stratify": {"rules": [{"where": "country = 'NO'", "min_share": 0.4}]},
    "features": {
        "orders": {"source": "orders", "agg": "count", "window": ["7d", "28d"]},
        "dearest": {"source": "orders", "agg": "max", "of": "amount"},
    },
    "tune": {"trials": 1, "workers": 1, "folds": 2},
    "gate": False,
}


def make_spark_experiment(kind):
    return {
        "model": {"kind": kind, "engine": "spark"},
        "segments": {"persona": {"k": 2, "of": ["recent"]}},
        "stratify": {"rules": [{"each": "persona", "share": "equal"}]},
        "slices": ["persona"],
    }


def write_shop(directory, settings=None, experiment=None, sources=None, user_count=300):
    (directory / "experiments").mkdir(parents=True)
    (directory / "orders").mkdir()
    project = PROJECT | {"sources": PROJECT["sources"] | (sources or {})} | (settings or {})
    (directory / "stratagem.yaml").write_text(json.dumps(project))
    (directory / "experiments/again.yaml").write_text(json.dumps(EXPERIMENT | (experiment or {})))
    rng = np.random.default_rng(0)
    user_ids = np.repeat(np.arange(user_count), rng.poisson(np.resize([30, 3], user_count)))
    times = pd.Timestamp("2024-01-01 12:00", tz="UTC") + pd.to_timedelta(
        rng.integers(90, size=len(user_ids)), "D"
    )
    orders = pd.DataFrame({"customer": user_ids, "at": times, "amount": rng.integers(1, 99, len(user_ids))})
    for file_index in range(3):
        orders[file_index::3].to_parquet(directory / f"orders/part {file_index}.parquet", index=False)
    countries = rng.choice(["NO", "US", "BR"], user_count)
    signups = pd.DataFrame({"customer": range(user_count), "at": "2024-01-01", "country": countries})
    signups.to_csv(directory / "signups.csv", index=False)
    return directory


def hash_table(uri):
    """Return a table's row count and an order-independent hash of its rows."""
    filesystem, path = resolve_filesystem(uri)
    rows = pq.read_table(path, filesystem=filesystem).to_pandas()
    rows = rows.round(dict.fromkeys(rows.select_dtypes("float").columns, 6))
    return [len(rows), str(pd.util.hash_pandas_object(rows, index=False).sum())]


def run_snapshot(directory):
    project = Project.open(directory)
    project.snapshot("2024-03-25", "2024-03-25")
    tables = {name: project.facts(name) for name in Workspace(directory).project.spec.captured_sources}
    tables["cohort"] = project.cohort("active", "2024-03-25")
    return {
        name: [*table.selectExpr("count(*)", "string(sum(decimal(hash(*))))").first()]
        for name, table in tables.items()
    }


def run_training(directory):
    result = Project.open(directory).run("again")
    metrics = {name: round(result["metrics"][name], 6) for name in ("auc", "log_loss")}
    return {"funnel": result["funnel"], "metrics": metrics, "dataset": hash_table(result["dataset"])}


def run_scoring(directory):
    from typer.testing import CliRunner

    from stratagem.cli.app import app

    arguments = ["--project", str(directory), "score", "again", "--day", "2024-03-25", "--json"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return {"scores": hash_table(json.loads(result.stdout)["scores"])}


STEP_FUNCTIONS = {"snapshot": run_snapshot, "run": run_training, "score": run_scoring}


def run_workflow(directory, steps=("snapshot", "run", "score")):
    return {key: value for step in steps for key, value in STEP_FUNCTIONS[step](Path(directory)).items()}


if __name__ == "__main__":
    print(json.dumps(run_workflow(sys.argv[1], sys.argv[2:] or ("snapshot", "run", "score"))))
