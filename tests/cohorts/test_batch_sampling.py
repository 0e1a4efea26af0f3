"""Cohorts that are sampled together have the members and reports that each has when it is sampled alone."""

from datetime import date

import pytest

from stratagem.cohorts.batch_sampling import sample_cohorts_in_batches
from stratagem.errors import InputError
from stratagem.workflows.capture import capture_all_sources
from stratagem.workflows.histories import open_latest_history
from stratagem.workspace import Workspace

PROJECT = """
name: shop
timezone: Asia/Tokyo
sources:
  visits: {path: visits.csv, user: id, time: at}
attributes:
  rank: {source: visits, agg: count, window: 2d}
  town: {source: visits, agg: last, of: town}
cohorts:
  small: {size: 20, seed: 3}
  guarded: {where: rank > 0, rules: [{where: 2 / rank > 1, max_share: 30%}]}
  by_town: {rules: [{each: town, share: equal}], margin: 10%}
  by_rank: {rules: [{each: rank, max_count: 15}]}
  nobody: {where: rank > 100, size: 5}
"""
DAYS = [date(2024, 3, day) for day in (1, 3, 5)]


@pytest.fixture(autouse=True)
def visits(project_directory):
    rows = [
        f"u{user},2024-03-0{day} 12:00:00,{['Oslo', 'Oslo', 'Rome', ''][user % 4]}\n"
        for user in range(120)
        for day in range(1, 5)
        if (user + day) % (2 + user % 5) < 2
    ]
    project_directory.write("visits.csv", "id,at,town\n" + "".join(rows))


def compute_snapshots(project_directory, home, is_batched):
    project_directory.write("stratagem.yaml", f"{PROJECT}home: {home}")
    workspace, results = Workspace(project_directory.path), {}
    capture_all_sources(workspace)
    names = list(workspace.project.spec.cohorts)
    with open_latest_history(workspace) as history:
        if is_batched:
            sample_cohorts_in_batches(history, names, DAYS)
        for name in names:
            if is_batched:
                snapshots = history.catalog.snapshots.find_snapshots(history.compute_snapshot_key(name), DAYS)
            else:
                snapshots = history.ensure_snapshots(name, DAYS)
            members = history.read_snapshots(snapshots)
            results[name] = {
                "schema": members.schema,
                "rows": members.order_by("time", "user").collect(),
                "records": {day: (snapshot.members, snapshot.report) for day, snapshot in snapshots.items()},
            }
    workspace.close_engine()
    return results


def test_a_batch_equals_separate_samples(engine, project_directory, monkeypatch):
    expected = compute_snapshots(project_directory, "separate", is_batched=False)
    assert [len(expected[name]["rows"]) for name in ("small", "nobody")] == [40, 0]
    monkeypatch.setenv("STRATAGEM_ENGINE", engine.name)
    assert compute_snapshots(project_directory, "batched", is_batched=True) == expected


def test_a_conflict_in_a_batch_names_its_cohort(project_directory):
    project_directory.write(
        "stratagem.yaml", PROJECT + "  large: {rules: [{where: rank > 0, min_count: 500}]}"
    )
    with pytest.raises(InputError, match=r"cohorts\.large"):
        project_directory.open().snapshot()
