"""Each command reports which of the store's files are missing, and the remedy that it gives works."""

import json
import shutil

import pytest

from stratagem.errors import InputError
from stratagem.storage.store import TableRef
from stratagem.workflows.status import get_project_status
from stratagem.workspace import Workspace
from tests.stores.archives import unpack_archive
from tests.workflows.maintenance.helpers import (
    add_scores,
    create_project,
    run_command,
)


@pytest.fixture
def shop(project_directory):
    project_directory.run_id = unpack_archive(2, project_directory.path)["run"]["run_id"]
    project_directory.store = project_directory.path / ".stratagem/store"
    return project_directory


def run_json_command(project_directory, *arguments):
    result = run_command(project_directory, *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def delete_store(shop):
    shutil.rmtree(shop.store)


def delete_one_file_of_facts(shop):
    next(shop.store.glob("facts/orders/*/*.parquet")).unlink()


def delete_catalog(shop):
    (shop.path / ".stratagem/catalog.db").unlink()


@pytest.mark.parametrize(
    ("delete_files", "expected"),
    [
        (delete_store, "the current facts of `orders`"),
        (delete_one_file_of_facts, "1 of facts"),
        (delete_catalog, "catalog.db has no record"),
    ],
)
def test_each_command_names_what_is_missing(shop, delete_files, expected):
    delete_files(shop)
    commands = (
        "status", "snapshot", "validate", "run again", "score again", "promote again --version 1",
        f"compare {shop.run_id} {shop.run_id}", "prune --yes", "forget u1 --yes",
    )  # fmt: skip
    for arguments in commands:
        result = run_command(shop, *arguments.split())
        assert result.exit_code == 2, arguments
        assert expected in result.stderr, arguments
        assert str(shop.store) in result.stderr
        assert "stratagem snapshot --rebuild" in result.stderr


@pytest.mark.parametrize("delete_files", [delete_store, pytest.param(delete_catalog, marks=pytest.mark.slow)])
def test_a_rebuild_and_a_run_lead_to_scores(shop, delete_files):
    delete_files(shop)
    run_json_command(shop, "snapshot", "--rebuild")
    assert run_json_command(shop, "run", "again")["registered"]["version"] == "2"
    expected_version = "2" if delete_files is delete_store else "1"
    assert run_json_command(shop, "score", "again")["versions"] == {"champion": expected_version}
    assert run_json_command(shop, "status")["missing"] == {}
    if delete_files is delete_store:
        with pytest.raises(InputError, match="start a new run"):
            shop.open().run("again", replay=shop.run_id)
    else:
        assert "--take-over" in run_command(shop, "prune", "--yes").stderr
        run_json_command(shop, "repair", "--take-over", "--yes")
    run_json_command(shop, "prune", "--keep", "0d", "--yes")
    assert run_json_command(shop, "forget", "u1", "--yes")["rows"]["scores"] == 1


def test_a_champion_whose_files_are_missing_is_named_and_repair_removes_its_alias(shop):
    shutil.rmtree(shop.store / "mlflow")
    result = run_command(shop, "status")
    assert result.exit_code == 0
    assert "1 of MLflow's models" in result.stderr
    for arguments in ("run again", "promote again --version 1"):
        assert "run `stratagem repair`" in run_command(shop, *arguments.split()).stderr.splitlines()[-1]
    assert run_json_command(shop, "repair")["aliases"] == [
        {"experiment": "again", "alias": "champion", "version": "1"}
    ]
    assert run_json_command(shop, "status")["missing"] == {}
    assert "has no champion yet" in run_command(shop, "score", "again").stderr


@pytest.mark.slow
def test_missing_snapshots_and_steps_are_computed_again(shop):
    project = shop.open()
    first = project.run("again", until="labels")
    for prefix in ("snapshots", "examples", "scores"):
        shutil.rmtree(shop.store / prefix)
    assert set(get_project_status(Workspace(shop.path))["missing"]) == {"snapshots", "examples", "scores"}
    second = project.run("again", until="labels")
    assert (second["reused"], second["funnel"]) == ([], first["funnel"])
    assert project.run("again", until="labels")["reused"] == ["labels"]
    project.snapshot()
    assert run_command(shop, "status").exit_code == 0


def test_one_missing_file_of_a_table_is_found_and_the_table_is_not_read(tmp_path):
    table = add_scores(directory := create_project(tmp_path))
    add_scores(directory)
    (table / "part-0.parquet").rename(tmp_path / "part-0.parquet")
    (table / "_SUCCESS").touch()
    workspace = Workspace(directory)
    assert workspace.validate_store() == {"scores": 1}
    with pytest.raises(InputError, match=table.name):
        workspace.store.read_arrow(TableRef(path=f"scores/{table.name}", columns=""))
    (tmp_path / "part-0.parquet").rename(table / "part-0.parquet")
    assert workspace.validate_store() == {}


def test_an_object_store_is_listed_like_a_local_one(shop, monkeypatch):
    store = Workspace(shop.path).store
    paths = [str(path.relative_to(shop.store)) for path in shop.store.glob("mlflow/*/models/*")]
    paths += [f"scores/{next(iter(store.list_names('scores')))}", "scores/absent", "absent/absent"]

    def list_store():
        files = {path: sorted(names) for path, names in store.list_files(paths).items()}
        return files, store.list_names("catalogs"), store.list_names("absent")

    expected = list_store()
    assert "artifacts/data/model.json" in expected[0][paths[0]]
    monkeypatch.setattr("stratagem.storage.store.is_local", lambda _: False)
    assert list_store() == expected


def test_a_project_with_no_facts_continues_after_repair(project_directory):
    add_scores(create_project(project_directory.path))
    shutil.rmtree(project_directory.path / ".stratagem/store")
    with pytest.raises(InputError, match="run `stratagem repair`"):
        add_scores(project_directory.path)
    assert run_json_command(project_directory, "repair")["missing"] == {"scores": 1}
    assert add_scores(project_directory.path).exists()


@pytest.mark.slow
def test_a_plain_table_trains_a_new_champion_after_repair(project_directory):
    rows = "".join(f"{index % 97},{index % 89},{index % 97 + index % 89 > 90}\n" for index in range(600))
    project_directory.write("rows.csv", f"age,size,outcome\n{rows}")
    create_project(project_directory.path)
    project_directory.write(
        "experiments/e.yaml",
        "label: {source: rows, value: outcome}\ncontext: all\nmodel: linear\n"
        "gate: {allow_leakage: [age, size]}\ntune: {trials: 1, workers: 1, folds: 2}",
    )
    assert run_json_command(project_directory, "run", "e")["registered"]["alias"] == "champion"
    shutil.rmtree(project_directory.path / ".stratagem/store")
    assert "run `stratagem repair`" in run_command(project_directory, "run", "e").stderr
    run_json_command(project_directory, "repair")
    result = run_json_command(project_directory, "run", "e")
    assert (result["reused"], result["registered"]["alias"]) == ([], "champion")
