"""The repositories' transactions and queries, on SQLite and on PostgreSQL."""

from datetime import date
from typing import ClassVar

import pytest

from stratagem.catalog.captures import Capture, RowCounts
from stratagem.catalog.catalog import Catalog
from stratagem.catalog.forgotten import ForgottenId
from stratagem.catalog.partitions import PartitionStats
from stratagem.catalog.runs import Pin, RunMark
from stratagem.catalog.snapshots import CohortProfile, Snapshot
from stratagem.catalog.steps import StepOutput
from stratagem.spec.files import load_experiment
from stratagem.storage.batches import Batch, SlotFile
from stratagem.storage.store import TableRef
from stratagem.workspace import Workspace
from tests.servers import create_database


class MetricsOutput(StepOutput):
    step: ClassVar[str] = "evaluate"

    metrics: dict[str, float]


@pytest.fixture(params=["sqlite", "postgres"])
def workspace(request, project_directory, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("STRATAGEM_DATABASE", create_database(request.getfixturevalue("postgres")))
    project_directory.write("stratagem.yaml", "name: shop\nsources: {rows: {path: rows.csv}}")
    project_directory.write("experiments/e.yaml", "label: {source: rows, value: outcome}")
    workspace = Workspace(project_directory.path)
    yield workspace
    workspace.catalog.close()


def write_batch(store):
    path = store.generate_path("facts/orders")
    store.create_file(file_path := f"{path}/part-0.parquet").close()
    return Batch(
        table=TableRef(path=path, columns=""), files=(SlotFile(path=file_path, first=0, last=9, rows=5),)
    )


def build_capture(number):
    return Capture(
        source="orders",
        number=number,
        version="v",
        frontier=date(2024, 1, number),
        began="2024-01-01T00:00:00Z",
        meaning={"user": "customer"},
        columns=(),
        tally=RowCounts(facts=5),
    )


def build_pin(workspace, **fields):
    experiment = load_experiment(workspace.directory, workspace.project.spec, "e")
    return Pin(project=workspace.project, experiment=experiment, captures={}, **fields)


def test_a_transaction_publishes_all_of_its_records_or_none(workspace):
    batch, publications = write_batch(workspace.store), []
    catalog = Catalog(workspace.settings, workspace.store, lambda: publications.append("published"))

    def commit_capture(should_fail):
        with catalog.begin_transaction() as transaction:
            transaction.captures.create_capture(build_capture(1))
            transaction.batches.create_batches("orders", 1, [batch])
            if should_fail:
                raise RuntimeError

    with pytest.raises(RuntimeError):
        commit_capture(should_fail=True)
    assert catalog.captures.find_capture("orders") is None
    assert (catalog.batches.list_entries(), catalog.directories.list_directories(), publications) == (
        [],
        [],
        [],
    )

    commit_capture(should_fail=False)
    [directory] = catalog.directories.list_directories()
    assert (directory.path, directory.file_count, publications) == (batch.table.path, 1, ["published"])
    catalog.close()


def test_an_earlier_capture_keeps_a_batch_that_a_later_one_replaces(workspace):
    batches, old_batch, new_batch = (
        workspace.catalog.batches,
        write_batch(workspace.store),
        write_batch(workspace.store),
    )
    batches.create_batches("orders", 1, [old_batch])
    batches.mark_removed([old_batch.table.path], 2)
    batches.create_batches("orders", 2, [new_batch])
    assert [batches.list_batches("orders", number) for number in (1, 2, 3)] == [
        [old_batch],
        [new_batch],
        [new_batch],
    ]
    batches.decrement_row_counts(new_batch.table.path, {new_batch.files[0].path: 2})
    batches.delete_batches([old_batch.table.path])
    assert [entry.batch.row_count for entry in batches.list_entries()] == [3]


def test_only_the_latest_capture_has_its_fact_count_decremented(workspace):
    captures = workspace.catalog.captures
    for number in (1, 2):
        captures.create_capture(build_capture(number))
    captures.decrement_fact_count("orders", 2)
    assert [capture.tally.facts for capture in captures.list_captures()] == [5, 3]
    assert [user.expression for user in captures.list_user_expressions("orders")] == ["customer"] * 2
    assert captures.list_member_tables() == []


def test_an_empty_list_of_keys_deletes_no_partition(workspace):
    partitions = workspace.catalog.partitions
    partitions.create_stats("orders", {"a": PartitionStats(), "b": PartitionStats(stamp="1")})
    partitions.delete_stats("orders", [])
    partitions.delete_stats("orders", ["a"])
    assert partitions.get_stats("orders") == {"b": PartitionStats(stamp="1")}


def test_only_if_running_does_not_change_a_run_that_has_ended(workspace):
    runs = workspace.catalog.runs
    runs.create_run("first", "e", build_pin(workspace, origin={"dag": "d"}, holder="lock"), started_at=1)
    runs.create_run("second", "e", build_pin(workspace), started_at=2)
    runs.update_state("first", "finished")
    for run_id in ("first", "second"):
        runs.update_state(run_id, "failed", "Killed.", only_if_running=True)
    assert [(run.state, run.cause, run.origin, run.lock_name) for run in runs.list_runs()] == [
        ("finished", None, {"dag": "d"}, "lock"),
        ("failed", "Killed.", {}, None),
    ]
    runs.add_mark(["first"], RunMark.PRUNED)
    assert list(runs.list_unpruned_pins()) == ["second"]


def test_steps_with_one_fingerprint_start_with_the_preferred_run(workspace):
    catalog, run_ids = workspace.catalog, ["first", "second", "third"]
    for run_id in run_ids:
        catalog.runs.create_run(run_id, "e", build_pin(workspace))
        catalog.steps.create_step(run_id, MetricsOutput(metrics={"auc": 0.75}), fingerprint="f", seconds=0)
    steps = catalog.steps.list_by_fingerprint("f", preferred_run_id="third")
    assert [step.run_id for step in steps] == ["third", "first", "second"]
    assert [step.run_id for step in catalog.steps.list_by_fingerprint("f", limit=1)] == ["first"]
    assert catalog.steps.get_output_values(["first"], "evaluate", "metrics") == {"first": {"auc": 0.75}}
    assert sorted(catalog.runs.list_active_run_ids(since=0)) == run_ids


def test_the_first_snapshot_of_a_day_stays_until_it_is_updated(workspace):
    snapshots, day = workspace.catalog.snapshots, date(2024, 1, 2)
    first, second = (Snapshot(table=TableRef(path="", columns=""), members=count) for count in (1, 2))
    for snapshot in (first, second):
        snapshots.create_snapshots("key", "active", {day: snapshot})
    assert snapshots.find_snapshots("key", [day]) == {day: first}
    profile = CohortProfile(mix={}, since=None, joined=1, left=0)
    snapshots.update_snapshots("key", {day: first.model_copy(update={"profile": profile})})
    [summary] = snapshots.list_summaries("active", after=date(2024, 1, 1))
    assert (summary.member_count, summary.profile) == (1, profile)


def test_a_forgotten_user_has_no_erasure_time_until_the_erasure_finishes(workspace):
    forgotten = workspace.catalog.forgotten
    forgotten.create_hashes([-(2**63)])
    forgotten.create_ids([ForgottenId("orders", "customer", -(2**63))])
    assert forgotten.find_last_erasure_time() is None
    forgotten.mark_erased([-(2**63), 7])
    assert forgotten.find_last_erasure_time() is not None
    assert (forgotten.list_hashes(), forgotten.list_ids("visits")) == ({-(2**63), 7}, [])
