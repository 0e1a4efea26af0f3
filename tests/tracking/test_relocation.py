"""A project that is moved or copied keeps its models, and never writes into its earlier directory."""

import html
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from stratagem.errors import InputError
from stratagem.workflows.experiment import recording
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.model_outputs import RegisterOutput
from stratagem.workflows.experiment.report import read_report
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.maintenance.repair import repair_store
from stratagem.workflows.promote import promote_version
from stratagem.workspace import Workspace
from tests.servers import create_database
from tests.stores.archives import unpack_archive
from tests.workflows.experiment.prepared import finish_run, prepare_run

ORIGINAL_NAME = "first & 100% café"

LOAD_CHAMPION = """
import sys, mlflow
mlflow.set_tracking_uri(sys.argv[1])
model = mlflow.pyfunc.load_model("models:/shop_churn@champion")
print(model.metadata.run_id)
"""


def create_project(directory, settings=""):
    (directory / "experiments").mkdir(parents=True)
    (directory / "stratagem.yaml").write_text(
        f"name: shop\nsources: {{rows: {{path: rows.csv}}}}\n{settings}"
    )
    return Workspace(directory)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def dump_tables(uri):
    engine = sa.create_engine(uri, poolclass=sa.NullPool)
    with engine.connect() as connection:
        names = sa.inspect(connection).get_table_names()
        return str([connection.exec_driver_sql(f'SELECT * FROM "{name}"').all() for name in names])


def load_champion(workspace, name="churn"):
    return workspace.tracker.models.load_model(workspace.tracker.registry.get_aliases(name)["champion"].uri)


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    """The run of the champion of a project with default settings."""
    workspace = create_project(tmp_path_factory.mktemp("relocation") / ORIGINAL_NAME)
    return finish_run(prepare_run(workspace, name="churn"))


@pytest.fixture
def copy(original_run, tmp_path):
    return Workspace(shutil.copytree(original_run.workspace.directory, tmp_path / "it's a copy"))


def test_a_copy_writes_nothing_into_the_original_and_keeps_its_champion_after_a_move(
    original_run, copy, tmp_path
):
    original_store = Path(original_run.workspace.store.root)
    files_before = read_files(original_store)
    second_run = finish_run(prepare_run(copy, like=original_run))
    copy.tracker.log_file(original_run.id, "note.txt", "written in the copy")
    assert promote_version(copy, "churn")["champion"] == "2"
    assert read_files(original_store) == files_before
    assert original_run.workspace.tracker.registry.get_aliases("churn")["champion"].number == "1"

    moved = Workspace(copy.directory.rename(tmp_path / "moved"))
    assert load_champion(moved)
    command = [sys.executable, "-c", LOAD_CHAMPION, moved.settings.tracking_uri]
    assert subprocess.check_output(command, text=True).strip() == second_run.id


def test_a_project_and_its_copy_log_to_their_own_stores_in_any_order(original_run, copy):
    workspaces = [copy, original_run.workspace]
    for workspace in workspaces * 2:
        workspace.tracker.log_file(original_run.id, "owner.txt", str(workspaces.index(workspace)))
    assert [next(Path(workspace.store.root).rglob("owner.txt")).read_text() for workspace in workspaces] == [
        "0",
        "1",
    ]


def test_no_record_of_a_copy_names_the_original_directory(original_run, tmp_path):
    recording.log_dataset(original_run, original_run.get_output(FeaturesOutput).dataset, row_count=1)
    copy = Workspace(shutil.copytree(original_run.workspace.directory, tmp_path / "it's a copy"))
    copy.tracker.initialize()
    run, marker = Run.open(copy, original_run.id), original_run.workspace.directory.parent.name
    assert marker in dump_tables(original_run.workspace.settings.tracking_uri)
    assert marker not in dump_tables(copy.settings.tracking_uri)
    assert run.get_output(RegisterOutput).model_uri.startswith(copy.directory.as_uri())
    files = read_files(Path(copy.store.root))
    assert [path for path, content in files.items() if marker.encode() in content] == []
    assert f"--project {shlex.quote(str(copy.directory))} run churn" in html.unescape(read_report(run))


def test_a_copy_fetches_the_models_that_only_the_original_has(copy):
    for directory in Path(copy.store.root).glob("mlflow/*/models/*"):
        shutil.rmtree(directory)
    assert load_champion(copy)
    assert copy.tracker.registry.get_aliases("churn")["champion"].uri.startswith(copy.directory.as_uri())


def test_an_unrelated_experiment_keeps_its_location(copy, tmp_path):
    location = (tmp_path / "shared/mlflow/notes").as_uri()
    experiment_id = copy.tracker.initialize().create_experiment("notes", location)
    assert (
        Workspace(copy.directory).tracker.initialize().get_experiment(experiment_id).artifact_location
        == location
    )


def test_a_released_store_keeps_its_champion_after_a_move(tmp_path):
    unpack_archive(2, tmp_path / "before")
    workspace = Workspace((tmp_path / "before").rename(tmp_path / "after"))
    assert load_champion(workspace, "again")
    assert not (tmp_path / "before").exists()


@pytest.mark.parametrize("key", ["database", pytest.param("mlflow", marks=pytest.mark.slow)])
def test_on_postgresql_a_copy_is_rejected_and_a_moved_project_is_relocated(postgres, tmp_path, key):
    original = create_project(tmp_path / "a", f"{key}: {create_database(postgres)}\n")
    run = finish_run(prepare_run(original, name="churn"))
    model_uri = run.get_output(RegisterOutput).model_uri

    copy = Workspace(shutil.copytree(original.directory, tmp_path / "b"))
    with pytest.raises(InputError) as error_info:
        copy.tracker.open_experiment("churn")
    assert all(workspace.store.root in str(error_info.value) for workspace in (original, copy))
    assert original.tracker.get_client().get_model_version("shop_churn", "1").source == model_uri

    moved = Workspace(original.directory.rename(tmp_path / "c"))
    assert load_champion(moved)
    assert moved.tracker.open_experiment("churn")
    assert Run.open(moved, run.id).get_output(RegisterOutput).model_uri.startswith(moved.directory.as_uri())
    assert not original.directory.exists()


def test_on_postgresql_a_project_that_takes_over_a_lost_store_logs_to_its_own(postgres, tmp_path):
    original = create_project(tmp_path / "a", f"database: {create_database(postgres)}\n")
    prepare_run(original, name="churn")
    shutil.rmtree(original.store.root)
    directory = original.directory.rename(tmp_path / "b")
    repair_store(Workspace(directory), take_over=True)
    run = prepare_run(Workspace(directory), name="churn")
    assert run.workspace.tracker.get_client().get_run(run.id).info.artifact_uri.startswith(directory.as_uri())
    assert not original.directory.exists()
