"""Archives a small project and its store in the current format: python -m tests.stores.write

Run it once for each new format. The archives of earlier formats never change.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import chdir, closing
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from stratagem import Project
from stratagem.catalog.migrations import FORMAT_VERSION
from stratagem.workflows.maintenance.forget import forget_users
from stratagem.workflows.score import score_population
from stratagem.workspace import Workspace

PROJECT_PLACEHOLDER = "/PROJECT"
"""Replaces the project's directory in the archive."""

PROJECT = """
name: shop
timezone: Europe/London
sources:
  orders: {path: orders/*.csv, user: customer, time: at}
attributes:
  country: {source: orders, agg: last, of: country}
cohorts:
  even: {rules: [{where: country = 'UK', max_share: 50%}]}
"""
EXPERIMENT = """
cohort: even
examples: {from: 2024-01-15, every: 7d}
label: {source: orders, agg: any, horizon: 7d}
stratify: {rules: [{where: label, share: 50%}]}
features:
  spend: {source: orders, agg: sum, of: amount, window: [7d, 28d]}
  last_country: {source: orders, agg: last, of: country}
tune: {trials: 2, workers: 1, folds: 2}
slices: [country]
score: {challenger: 30%}
"""
MODELS = {
    "lightgbm": "{kind: lightgbm, params: {num_iterations: 30}}",
    "linear": "linear",
    "svm": "svm",
    "mlp": "{kind: mlp, params: {hidden: [4]}}",
    "logistic": "sklearn.linear_model.LogisticRegression",
    "forest": "{kind: sklearn.ensemble.RandomForestClassifier, params: {n_estimators: 5, max_depth: 3}}",
    "custom": "shop_models.Smoothed",
}
"""The `model` of each experiment."""
CUSTOM_MODULE = """
from sklearn.linear_model import LogisticRegression


class Smoothed(LogisticRegression):
    def predict_proba(self, rows):
        return 0.05 + 0.9 * super().predict_proba(rows)
"""
DAYS = ("2024-04-01", "2024-04-04", "2024-04-05")
FORGOTTEN_USER = "u7"


def generate_orders():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "customer": f"u{user}",
            "at": date(2024, 1, 1) + timedelta(day),
            "amount": int(rng.integers(1, 9)),
            "country": "FR" if user % 3 == 0 else "UK",
        }
        for day in range(100)
        for user in range(60)
        if rng.random() < (0.4 if user % 2 else 0.03)
    )


def read_scores(directory, experiment):
    """Score the latest day, and return each user's arm and score."""
    workspace = Workspace(directory)
    rows = workspace.store.read_arrow(score_population(workspace, experiment).table).to_pylist()
    return {row["user"]: [row["arm"], row["score"]] for row in rows}


def sum_amounts(project):
    return {day: sum_day_amounts(project, day) for day in DAYS}


def sum_day_amounts(project, day):
    return pc.sum(project.facts("orders", day, output="arrow")["amount"]).as_py()


def list_members(project):
    return sorted(project.cohort("even", "2024-04-05", output="arrow")["user"].to_pylist())


def populate_project(directory):
    """Capture twice, with a corrected and a late row; forget a user; then train and score each model family."""
    for name in ("orders", "experiments"):
        (directory / name).mkdir()
    (directory / "stratagem.yaml").write_text(PROJECT)
    (directory / "shop_models.py").write_text(CUSTOM_MODULE)
    sys.path.insert(0, str(directory))
    os.environ["PYTHONPATH"] = str(directory)
    for name, model in MODELS.items():
        (directory / f"experiments/{name}.yaml").write_text(f"{EXPERIMENT}model: {model}\n")
    project, orders = Project.open(directory), generate_orders()
    orders.to_csv(directory / "orders/all.csv", index=False)
    project.snapshot(end="2024-04-01")
    orders.loc[0, "amount"] += 1000
    orders.loc[len(orders)] = ["u2", date(2024, 3, 20), 500, "UK"]
    orders.to_csv(directory / "orders/all.csv", index=False)
    project.snapshot(end="2024-04-05")
    forget_users(Workspace(directory), [FORGOTTEN_USER])
    runs = {name: project.run(name) for name in MODELS}
    project.run("linear", set={"tune.seed": 1, "model": {"kind": "linear", "params": {"l2": 0.003}}})
    return {
        "runs": {
            name: {key: run[key] for key in ("run_id", "funnel", "metrics")} for name, run in runs.items()
        },
        "spend": sum_amounts(project),
        "members": list_members(project),
        "scores": {name: read_scores(directory, name) for name in MODELS},
    }


def write_archive():
    archive_path = Path(__file__).resolve().with_name(f"format-{FORMAT_VERSION}-families")
    with TemporaryDirectory() as root, chdir(root):
        directory = Path(root)
        (directory / "expected.json").write_text(json.dumps(populate_project(directory), indent=1))
        home = directory / ".stratagem"
        for database in home.glob("*.db"):
            with closing(sqlite3.connect(database)) as connection:
                dump = "\n".join(connection.iterdump())
            database.with_suffix(".sql").write_text(dump.replace(root, PROJECT_PLACEHOLDER))
        for file in [
            *home.glob("*.db*"),
            *home.rglob("*.png"),
            *home.rglob("*.html"),
            *directory.rglob("*.pyc"),
        ]:
            file.unlink()
        for file in [*home.rglob("MLmodel"), *home.rglob("*.json")]:
            file.write_text(file.read_text().replace(root, PROJECT_PLACEHOLDER))
        shutil.rmtree(home / "locks")
        # A cache that is nine tenths of the archive.
        shutil.rmtree(home / "store/charts")
        shutil.make_archive(str(archive_path), "xztar", root)


if __name__ == "__main__":
    write_archive()
