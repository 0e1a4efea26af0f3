"""Which changes of a source's location count as edits."""

import shutil

import pytest

from stratagem.catalog.captures import Capture
from stratagem.catalog.partitions import PartitionStats
from stratagem.facts.source_edits import SourceEditDetector
from stratagem.workflows.sources import open_source
from stratagem.workspace import Workspace


@pytest.fixture
def project(tmp_path, monkeypatch):
    directory = tmp_path / "project"
    for name, text in {"v1/a.csv": "n\n1\n", "v1/b.csv": "n\n2\n", "v2/a.csv": "n\n3\n"}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    shutil.copytree(directory / "v1", tmp_path / "data")
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    return directory


@pytest.fixture(params=[True, False], ids=["origins", "no_origins"])
def has_origins(request):
    """Earlier releases recorded no origins."""
    return request.param


def open_workspace(directory, source):
    (directory / "stratagem.yaml").write_text(f"name: shop\nsources:\n  orders: {source}")
    return Workspace(directory)


def is_edited(workspace, capture):
    return SourceEditDetector(workspace.project, workspace.directory, workspace.catalog).is_edited(capture)


def record_capture(directory, source, has_origins=True):
    workspace = open_workspace(directory, source)
    orders = open_source(workspace, "orders")
    workspace.catalog.partitions.create_stats("orders", dict.fromkeys(orders.files, PartitionStats()))
    origins = orders.describe_origins() if has_origins else None
    return Capture.model_construct(
        source="orders", reading=orders.spec.fingerprint_read_options(), origins=origins
    )


@pytest.mark.parametrize(
    ("old_path", "new_path", "expected"),
    [
        ("v1/a.csv", "v1/b.csv", True),
        ("v1/a.csv", "v2/a.csv", True),
        ("v1", "v1/a.csv", True),
        ("v1/*.csv", "v1", False),
        ("v1", "[./v1/b.csv, v1/a.csv]", False),
        ("v1", "'${DATA}'", False),
    ],
)
def test_path_is_edited_only_if_it_names_other_files(project, has_origins, old_path, new_path, expected):
    capture = record_capture(project, f"{{path: {old_path}}}", has_origins)
    assert is_edited(open_workspace(project, f"{{path: {new_path}}}"), capture) == expected


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocating_the_project_is_no_edit(project, has_origins, relocate):
    capture = record_capture(project, "{path: v1/*.csv}", has_origins)
    destination = project.with_name("other")
    relocate(project, destination)
    (destination / "v1/a.csv").rename(destination / "v1/c.csv")
    assert not is_edited(open_workspace(destination, "{path: v1/*.csv}"), capture)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_relocating_the_data_is_no_edit(project, has_origins, relocate, tmp_path, monkeypatch):
    source = "{path: '${DATA}/*.csv'}"
    capture = record_capture(project, source, has_origins)
    relocate(tmp_path / "data", tmp_path / "other")
    (tmp_path / "other/c.csv").write_text("n\n4\n")
    monkeypatch.setenv("DATA", str(tmp_path / "other"))
    assert not is_edited(open_workspace(project, source), capture)


def test_a_variable_that_names_other_files_is_an_edit(project, monkeypatch):
    source = "{path: '${DATA}/a.csv'}"
    capture = record_capture(project, source)
    monkeypatch.setenv("DATA", str(project / "v2"))
    assert is_edited(open_workspace(project, source), capture)


def test_renaming_a_file_with_its_path_is_no_edit(project):
    capture = record_capture(project, "{path: v1/a.csv}")
    (project / "v1/a.csv").rename(project / "orders.csv")
    assert not is_edited(open_workspace(project, "{path: orders.csv}"), capture)


QUERY = "{sql: SELECT * FROM lines}\n  lines: "


@pytest.mark.parametrize(
    ("old_source", "new_source"),
    [
        ("{path: v1/a.csv}", "{path: v1}"),
        ("{table: sales}", "{table: refunds}"),
        ("{table: sales, url: 'postgresql://db/test'}", "{table: sales, url: 'postgresql://db/live'}"),
        (QUERY + "{path: v1/a.csv}", QUERY + "{path: v1/b.csv}"),
        (QUERY + "{path: v1/a.csv}", QUERY + "{path: v1/a.csv, nulls: '1'}"),
    ],
)
def test_more_files_another_table_and_a_queried_source_are_edits(project, old_source, new_source):
    capture = record_capture(project, old_source)
    assert not is_edited(Workspace(project), capture)
    assert is_edited(open_workspace(project, new_source), capture)
