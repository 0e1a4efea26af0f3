"""A catalog that was copied, restored or shared must not damage the store."""

import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import pytest

from stratagem import Project
from stratagem.catalog.migrations import FORMAT_VERSION
from stratagem.catalog.tables import formats, runs, steps
from stratagem.errors import InputError
from stratagem.spec.time import Duration
from stratagem.workflows.maintenance.forget import forget_users
from stratagem.workflows.maintenance.prune import prune_store
from stratagem.workflows.maintenance.repair import repair_store
from stratagem.workspace import Workspace
from tests.catalog.raw_sql import connect_to_catalog
from tests.servers import create_database
from tests.stores.archives import unpack_archive
from tests.stores.write import PROJECT, generate_orders
from tests.workflows.maintenance.helpers import (
    add_scores,
    create_project,
    publish_scores,
    write_scores,
)

KEEP_ALL_RUNS = Duration(100 * 365, "d")


def run_prune(directory):
    return prune_store(Workspace(directory), KEEP_ALL_RUNS)


def assert_prune_is_refused(directory):
    store = Path(Workspace(directory).store.root)
    files = set(store.rglob("*"))
    with pytest.raises(InputError, match=r"has not seen.*repair --take-over"):
        run_prune(directory)
    with pytest.raises(InputError, match="has not seen"):
        forget_users(Workspace(directory), ["u1"])
    assert set(store.rglob("*")) == files


@pytest.fixture
def original(tmp_path):
    directory = create_project(tmp_path / "original", tmp_path / "store")
    add_scores(directory)
    return directory


def test_a_stale_copy_cannot_prune_and_the_original_can(original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy")
    table = add_scores(original)
    assert_prune_is_refused(copy)
    run_prune(original)
    assert table.exists()


@pytest.mark.slow
def test_a_copy_cannot_prune_the_facts_that_the_original_has_captured_since(
    project_directory, tmp_path_factory
):
    store = tmp_path_factory.mktemp("store")
    project_directory.write("stratagem.yaml", f"{PROJECT}store: {store}")
    project_directory.write("orders/all.csv", generate_orders().to_csv(index=False))
    project_directory.open().snapshot(end="2024-04-01")
    copy = shutil.copytree(project_directory.path, tmp_path_factory.mktemp("copy") / "project")
    project_directory.open().snapshot(end="2024-04-02")
    assert_prune_is_refused(copy)
    assert run_prune(project_directory.path)["folders"] == 0
    next(store.glob("facts/orders/*/*.parquet")).unlink()
    with pytest.raises(InputError, match="the current facts of `orders`"):
        project_directory.open().facts("orders")


def test_after_both_have_written_neither_prunes_until_one_takes_over(original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy")
    original_table, copy_table = add_scores(original), add_scores(copy)
    assert_prune_is_refused(copy)
    assert_prune_is_refused(original)
    assert "--take-over" in repair_store(Workspace(original))["conflict"]
    assert_prune_is_refused(original)

    repair_store(Workspace(original), take_over=True)
    run_prune(original)
    assert (original_table.exists(), copy_table.exists()) == (True, False)
    assert_prune_is_refused(copy)


def test_a_copy_cannot_prune_a_table_that_the_original_has_not_published_yet(original, tmp_path):
    copy = shutil.copytree(original, tmp_path / "copy")
    write_scores(Workspace(original))
    assert_prune_is_refused(copy)


def test_a_copy_made_between_a_write_and_its_transaction_is_stale(original, tmp_path):
    workspace = Workspace(original)
    table = write_scores(workspace)
    copy = shutil.copytree(original, tmp_path / "copy")
    publish_scores(workspace, table)
    assert_prune_is_refused(copy)


def test_a_catalog_restored_from_a_backup_cannot_prune(tmp_path, caplog):
    directory = create_project(tmp_path / "project")
    add_scores(directory)
    shutil.copy(directory / ".stratagem/catalog.db", tmp_path)
    add_scores(directory)
    shutil.copy(tmp_path / "catalog.db", directory / ".stratagem")
    assert_prune_is_refused(directory)
    assert "restored from a backup" in caplog.text


def test_a_copied_or_moved_project_with_the_default_store_prunes(tmp_path):
    directory = create_project(tmp_path / "project")
    add_scores(directory)
    copy = shutil.copytree(directory, tmp_path / "copy")
    tables = [add_scores(directory), add_scores(copy)]
    run_prune(directory)
    run_prune(copy)
    assert all(table.exists() for table in tables)
    assert run_prune(directory.rename(tmp_path / "moved"))["folders"] == 0


@pytest.mark.parametrize(
    "killed_in",
    [
        "catalog.writes.create_writes",
        "Store.create_file",
        "StoreJournal._save_location",
        "StoreJournal._delete_marker",
    ],
)
def test_a_killed_writer_causes_no_refusal(original, killed_in):
    program = f"""
import os, sys
from stratagem.catalog.journal import StoreJournal
from stratagem.storage.store import Store
from stratagem.workspace import Workspace
workspace = Workspace(sys.argv[1])
catalog = workspace.catalog
workspace.store.create_file(workspace.store.generate_path("scores") + "/part-0.parquet").close()
{killed_in} = lambda *_: os.kill(os.getpid(), 9)
workspace.store.generate_path("scores")
"""
    assert subprocess.run([sys.executable, "-c", program, original]).returncode == -signal.SIGKILL
    assert run_prune(original)["folders"] == 1


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_concurrent_writers_cause_no_refusal(tmp_path, monkeypatch, request, database):
    if database == "postgres":
        monkeypatch.setenv("STRATAGEM_DATABASE", create_database(request.getfixturevalue("postgres")))
    directory = create_project(tmp_path / "project")
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(add_scores, [directory] * 12))
    assert run_prune(directory)["folders"] == 0
    assert all(table.exists() for table in tables)
    # The catalog's own file, and the marker of the last write.
    assert len(list((directory / ".stratagem/store/catalogs").iterdir())) == 2


def unpack_with_external_store(tmp_path):
    unpack_archive(2, directory := tmp_path / "project")
    store = (directory / ".stratagem/store").rename(tmp_path / "store")
    with (directory / "stratagem.yaml").open("a") as file:
        file.write(f"store: {store}\n")
    return directory, store


def test_a_copy_of_a_format_2_catalog_cannot_prune_what_the_original_wrote_in_that_format(tmp_path):
    copy, store = unpack_with_external_store(tmp_path)
    assert run_prune(copy)["folders"] == 0
    foreign_table = shutil.copytree(next(store.glob("facts/orders/*")), store / "facts/orders" / uuid4().hex)
    assert_prune_is_refused(copy)
    add_scores(copy)
    assert_prune_is_refused(copy)
    repair_store(Workspace(copy), take_over=True)
    run_prune(copy)
    assert not foreign_table.exists()


def test_a_migrated_catalog_prunes_its_own_unpublished_tables(tmp_path):
    directory, _ = unpack_with_external_store(tmp_path)
    write_scores(Workspace(directory))
    assert run_prune(directory)["folders"] == 1


@pytest.mark.parametrize("name", [1, 2, "2-families"])
def test_migration_lists_each_directory_of_an_older_store(tmp_path, name):
    unpack_archive(name, tmp_path)
    workspace = Workspace(tmp_path)
    assert workspace.validate_store() == {}
    with connect_to_catalog(workspace) as connection:
        assert max(connection.scalars(formats.select())) == FORMAT_VERSION
    store = tmp_path / ".stratagem/store"
    patterns = ("facts/*/*", "snapshots/*", "datasets/*", "scores/*", "mlflow/*/models/*")
    expected = {str(path.relative_to(store)) for pattern in patterns for path in store.glob(pattern)}
    assert {directory.path for directory in workspace.catalog.directories.list_directories()} >= expected


@pytest.fixture
def first_checkout(tmp_path, monkeypatch, postgres):
    monkeypatch.setenv("STRATAGEM_DATABASE", create_database(postgres))
    directory = create_project(tmp_path / "first")
    add_scores(directory)
    return directory


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_second_checkout_on_one_database_is_refused_with_both_paths(first_checkout, tmp_path, is_copy):
    second = tmp_path / "second"
    shutil.copytree(first_checkout, second) if is_copy else create_project(second)
    files = {path for path in second.rglob("store/**/*") if path.is_file()}
    with pytest.raises(InputError, match=f"{first_checkout}/.stratagem/store.*{second}/.stratagem/store"):
        add_scores(second)
    assert {path for path in second.rglob("store/**/*") if path.is_file()} == files

    create_project(second, first_checkout / ".stratagem/store")
    add_scores(second)
    add_scores(first_checkout)
    assert run_prune(second)["folders"] == 0


def test_a_format_2_catalog_on_postgresql_is_migrated_and_refuses_a_second_checkout(first_checkout, tmp_path):
    workspace = Workspace(first_checkout)
    model_uri = f"file://{workspace.store.root}/mlflow/shop_e/models/m-{'a' * 32}/artifacts"
    run = {"id": "r", "experiment": "e", "fingerprint": "", "pin": {}, "started": 0, "state": "finished"}
    step = {"run": "r", "step": "register", "fingerprint": "", "finished": 0, "seconds": 0, "reused": False}
    with connect_to_catalog(workspace) as connection:
        connection.execute(runs.insert().values(run))
        connection.execute(steps.insert().values(step | {"output": {"model_uri": model_uri}}))
        connection.exec_driver_sql(
            "DROP TABLE store_writes, store_location, store_directories, forgotten_ids"
        )
        connection.execute(formats.update().values(version=2))
    with pytest.raises(InputError, match=f"{workspace.store.root}.*{tmp_path}/second"):
        add_scores(create_project(tmp_path / "second"))
    # With no registered model, nothing shows where the first checkout's store is.
    with connect_to_catalog(workspace) as connection:
        connection.execute(steps.delete())
    with pytest.raises(InputError, match="another checkout uses this database"):
        Project.open(tmp_path / "second").snapshot(rebuild=True)
    assert Workspace(first_checkout).validate_store() == {"MLflow's models": 1}


def test_of_two_new_checkouts_the_first_to_write_owns_the_database(tmp_path, monkeypatch, postgres):
    monkeypatch.setenv("STRATAGEM_DATABASE", create_database(postgres))
    first, second = (Workspace(create_project(tmp_path / name)) for name in ("first", "second"))
    with first.acquire_shared_lock(), second.acquire_shared_lock():
        write_scores(first)
        with pytest.raises(InputError, match="keeps its files in"):
            write_scores(second)


def test_a_store_on_postgresql_may_move_or_have_two_paths(first_checkout, tmp_path):
    moved = first_checkout.rename(tmp_path / "moved")
    add_scores(moved)
    store = shutil.copytree(moved / ".stratagem/store", tmp_path / "store")
    add_scores(create_project(moved, store))
    (tmp_path / "mount").symlink_to(store)
    container = create_project(tmp_path / "container", tmp_path / "mount")
    for directory in (container, moved, container):
        add_scores(directory)
    assert run_prune(moved)["folders"] == 0
    with pytest.raises(InputError, match="keeps its files in"):
        add_scores(create_project(moved))


def test_take_over_moves_a_database_to_a_new_store(first_checkout, tmp_path):
    shutil.rmtree(first_checkout)
    second = create_project(tmp_path / "second")
    with pytest.raises(InputError, match="repair --take-over"):
        add_scores(second)
    assert repair_store(Workspace(second), take_over=True)["missing"] == {"scores": 1}
    assert add_scores(second).exists()
