"""`forget` and `prune`, on a released store that has a run, a champion and scores."""

import json
import shutil
import subprocess
import sys
import threading
import time
from datetime import date

import pandas as pd
import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from stratagem.errors import InputError
from stratagem.spec.time import Duration
from stratagem.workflows.maintenance.forget import forget_users
from stratagem.workflows.maintenance.prune import prune_store
from stratagem.workflows.status import get_project_status
from stratagem.workspace import Workspace
from tests.servers import create_database
from tests.stores.archives import unpack_archive
from tests.stores.write import PROJECT
from tests.workflows.maintenance.helpers import (
    find_prefixes_with_user,
    run_command,
)

ONE_SECOND = Duration(1, "s")


@pytest.fixture
def shop(project_directory):
    project_directory.expected = unpack_archive(2, project_directory.path)
    project_directory.store = project_directory.path / ".stratagem/store"
    return project_directory


def read_other_users_rows(store, user):
    tables = {file: pq.read_table(file).to_pandas() for file in store.rglob("*.parquet")}
    return {file: table[~table.eq(user).any(axis=1)].to_csv(index=False) for file, table in tables.items()}


def test_a_forgotten_user_is_erased_from_every_table_and_excluded_from_later_captures(spark, shop):
    project, workspace, run_id = shop.open(), Workspace(shop.path), shop.expected["run"]["run_id"]
    user = next(member for member in shop.expected["members"] if int(member[1:]) % 6 == 3)
    # Only a result that is returned as a Spark DataFrame stays in the store.
    project.features(project.cohort("even", "2024-04-05"), {"n": {"source": "orders", "agg": "count"}})
    assert find_prefixes_with_user(shop.store, user) == {
        "facts",
        "snapshots",
        "examples",
        "datasets",
        "scores",
        "queries",
    }
    other_users_rows = read_other_users_rows(shop.store, user)
    incomplete_file = shop.write(f".stratagem/store/scratch/{'a' * 32}/part-0.parquet", f"PAR1 {user}")

    declined = run_command(shop, "forget", user, stdin="n\n")
    assert (declined.exit_code, incomplete_file.exists()) == (2, True)
    assert "Rows to erase for 1 user" in declined.stderr
    result = json.loads(run_command(shop, "forget", user, "nobody", "--yes", "--json").stdout)
    assert (result["not_found"], result["replays"], incomplete_file.exists()) == (["nobody"], [run_id], False)
    assert find_prefixes_with_user(shop.store, user) == set()
    assert read_other_users_rows(shop.store, user) == other_users_rows
    assert "forgotten" in MlflowClient(workspace.settings.tracking_uri).get_run(run_id).data.tags

    assert forget_users(workspace, [user])["rows"] == {}
    status = get_project_status(workspace, date(2024, 4, 5))
    assert status["sources"][0]["facts"] == len(project.facts("orders", output="arrow"))
    assert status["cohorts"][0]["members"] == len(shop.expected["members"]) - 1
    assert workspace.catalog.scores.list_daily_scores()["again"][0].users == {
        "champion": len(shop.expected["scores"]) - 1
    }
    assert project.run("again", until="labels")["reused"] == []

    # The source still has the rows, old and new.
    (shop.path / "orders/all.csv").touch()
    project.snapshot()
    assert get_project_status(workspace)["sources"][0]["late"] == 1
    project.snapshot(rebuild=True)
    assert find_prefixes_with_user(shop.store, user) == set()


def test_forget_imports_no_slow_library(shop):
    program = """if True:
        import sys
        from pathlib import Path
        from stratagem.workflows.maintenance.forget import forget_users
        from stratagem.workspace import Workspace

        result = forget_users(Workspace(Path(sys.argv[1])), [sys.argv[2]])
        print(len(result["replays"]), *{"mlflow", "pandas", "pyspark"}.intersection(sys.modules))"""
    command = [sys.executable, "-c", program, shop.path, shop.expected["members"][0]]
    assert subprocess.check_output(command, text=True, timeout=120).split() == ["1"]


@pytest.mark.parametrize("has_mlflow_setting", [False, True])
def test_a_run_is_tagged_unless_it_is_deleted(shop, has_mlflow_setting):
    run_id, tracking_uri = shop.expected["run"]["run_id"], Workspace(shop.path).settings.tracking_uri
    if has_mlflow_setting:
        shop.write(
            "stratagem.yaml", f"{(shop.path / 'stratagem.yaml').read_text()}\nmlflow: {tracking_uri}\n"
        )
    client = MlflowClient(tracking_uri)
    client.delete_run(run_id)
    forget_users(Workspace(shop.path), shop.expected["members"])
    assert "forgotten" not in client.get_run(run_id).data.tags
    client.restore_run(run_id)
    for _ in range(2):
        forget_users(Workspace(shop.path), ["nobody"])
    assert "erased" in client.get_run(run_id).data.tags["forgotten"]


def test_a_plain_table_forgets_by_its_user_expression(project_directory):
    people = "id,age,left,empty\n" + "".join(
        f"{number}.0,{number % 50},{number % 2},\n" for number in range(100, 160)
    )
    project_directory.write("people.csv", people)
    project_directory.write(
        "stratagem.yaml", "name: club\nsources: {people: {path: people.csv, user: id + 1000}}"
    )
    project_directory.write("experiments/e.yaml", "label: {source: people, value: left}")
    assert project_directory.open().run("e", until="labels")["funnel"]["examples"] == 60
    assert forget_users(Workspace(project_directory.path), ["1107.0"])["rows"] == {"copies": 1, "examples": 1}
    assert find_prefixes_with_user(project_directory.path / ".stratagem/store", 107) == set()
    project_directory.write("people.csv", people + "500.0,1,1,\n")
    assert project_directory.open().run("e", until="labels")["funnel"]["examples"] == 60


def test_prune_deletes_old_runs_and_retains_what_a_registered_model_or_a_running_run_needs(shop):
    project, workspace, champion = shop.open(), Workspace(shop.path), shop.expected["run"]["run_id"]
    old_run, running_run = (
        project.run("again", set={"split.seed": seed}, until="features") for seed in (1, 2)
    )
    workspace.catalog.runs.update_state(running_run["run_id"], "running")
    project.snapshot(rebuild=True)
    unpublished_file = shop.write(f".stratagem/store/facts/orders/{'a' * 32}/part-0.parquet", "PAR1")
    foreign_file = shop.write(".stratagem/store/examples/mine/notes.txt", "keep")

    assert run_command(shop, "prune", "--keep", "0d").exit_code == 2
    assert unpublished_file.exists()
    assert prune_store(workspace, Duration(100 * 365, "d"))["runs"] == []
    assert not unpublished_file.exists()
    result = json.loads(run_command(shop, "prune", "--keep", "0d", "--json", stdin="y\n").stdout)
    assert result["runs"] == [old_run["run_id"]]
    assert result["spared"] == {champion: "registered", running_run["run_id"]: "running"}
    assert foreign_file.exists()
    assert len(pd.read_parquet(running_run["dataset"])) > 0
    with pytest.raises(FileNotFoundError):
        pd.read_parquet(old_run["dataset"])
    with pytest.raises(InputError, match="was pruned"):
        project.run("again", replay=old_run["run_id"])
    assert project.run("again", replay=champion, until="labels")["funnel"]["train"] == 282


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_prune_waits_for_a_job_that_is_writing(project_directory, monkeypatch, request, database):
    if database == "postgres":
        monkeypatch.setenv("STRATAGEM_DATABASE", create_database(request.getfixturevalue("postgres")))
    project_directory.write("stratagem.yaml", "name: shop\nsources: {orders: {path: orders.csv}}")
    job, prune_thread = (
        Workspace(project_directory.path),
        threading.Thread(target=prune_store, args=(Workspace(project_directory.path), ONE_SECOND)),
    )
    with job.open_scratch() as scratch:
        scratch.create_file("rows").close()
        prune_thread.start()
        time.sleep(1)
        # A job's own workers still acquire the shared lock.
        with Workspace(project_directory.path).acquire_shared_lock():
            assert prune_thread.is_alive()
        assert scratch.resolve_path("rows")[0].get_file_info(scratch.resolve_path("rows")[1]).is_file
    prune_thread.join(30)
    assert not prune_thread.is_alive()


def test_nothing_is_deleted_through_a_catalog_that_does_not_own_the_store(shop):
    shutil.move(shop.path / ".stratagem/catalog.db", shop.path)
    files = set(shop.store.rglob("*.parquet"))
    shutil.rmtree(shop.store / "catalogs")
    assert run_command(shop, "validate").exit_code == 0
    for operation in (
        lambda workspace: prune_store(workspace, ONE_SECOND),
        lambda workspace: forget_users(workspace, ["u1"]),
    ):
        with pytest.raises(InputError, match="are another's"):
            operation(Workspace(shop.path))
    shop.open().snapshot()
    (shop.path / "home").mkdir()
    shutil.move(shop.path / "catalog.db", shop.path / "home/catalog.db")
    shop.write("stratagem.yaml", f"{PROJECT}home: home\nstore: .stratagem/store")
    with pytest.raises(InputError, match="Another catalog also keeps files"):
        prune_store(Workspace(shop.path), ONE_SECOND)
    assert set(shop.store.rglob("*.parquet")) > files


def test_an_interrupted_forget_is_finished_by_the_next_and_counts_once(shop, monkeypatch):
    workspace, project = Workspace(shop.path), shop.open()
    with monkeypatch.context() as patch:
        patch.setattr("stratagem.workflows.maintenance.forget.erase_rows", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            forget_users(workspace, ["u3"])
    project.run("again", until="labels")
    forget_users(workspace, ["u3"])
    assert find_prefixes_with_user(shop.store, "u3") == set()
    assert get_project_status(workspace)["sources"][0]["facts"] == len(
        project.facts("orders", output="arrow")
    )
    assert project.run("again", until="labels")["reused"] == []


def test_a_run_that_is_missing_from_mlflow_keeps_its_registered_model(shop):
    (shop.path / ".stratagem/mlflow.db").unlink()
    assert prune_store(Workspace(shop.path), ONE_SECOND)["spared"] == {
        shop.expected["run"]["run_id"]: "registered"
    }
