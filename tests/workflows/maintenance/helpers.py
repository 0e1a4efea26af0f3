"""Projects, scores and commands that the tests of `forget`, `prune` and `repair` share."""

from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
from typer.testing import CliRunner

from stratagem.catalog.scores import ScoreRecord
from stratagem.cli.app import app
from stratagem.engine.arrow import write_arrow_table
from stratagem.workspace import Workspace


def run_command(project_directory, *arguments, stdin=None):
    return CliRunner().invoke(app, ["--project", str(project_directory.path), *arguments], input=stdin)


def find_prefixes_with_user(store, user):
    """Return the top-level directories of `store` that have a table with the id `user` in any column."""
    files = [file for file in store.rglob("*.parquet") if pd.read_parquet(file).eq(user).any(axis=None)]
    return {file.relative_to(store).parts[0] for file in files}


def create_project(directory, store=None):
    directory.mkdir(exist_ok=True)
    setting = f"store: {store}" if store else ""
    (directory / "stratagem.yaml").write_text(f"name: shop\nsources: {{rows: {{path: rows.csv}}}}\n{setting}")
    return directory


def write_scores(workspace, users=("u1",)):
    """Write a table of scores without publishing it."""
    return write_arrow_table(workspace.store, pa.table({"user": users}).to_reader(), "scores")


def publish_scores(workspace, table):
    record = ScoreRecord(
        # Concurrent writers must not share a primary key.
        experiment=table.path,
        day=date(2024, 1, 1),
        table=table,
        predictions=[],
        versions={},
        users={},
        note=None,
        label={"source": "rows", "value": "outcome"},
        task="binary",
        classes=[False, True],
        metric="auc",
        learned_until=None,
    )
    workspace.catalog.scores.create_scores(record)


def add_scores(directory):
    """Write and publish a table, and return its absolute path."""
    workspace = Workspace(directory)
    with workspace.acquire_shared_lock():
        publish_scores(workspace, table := write_scores(workspace))
    workspace.catalog.close()
    return Path(workspace.store.get_uri(table.path))
