"""Typed references give the same directories as a search of each record's JSON text.

A missed reference makes `prune` delete a user's data, so the search is kept here as an independent oracle.
"""

import re

import pytest
import sqlalchemy as sa

from stratagem.catalog import tables
from stratagem.catalog.captures import Capture, Origin, SourceCopy
from stratagem.catalog.runs import Pin
from stratagem.catalog.scores import ScoreRecord
from stratagem.catalog.snapshots import Snapshot
from stratagem.spec.files import load_experiment
from stratagem.storage.batches import Batch
from stratagem.storage.store import TableRef
from stratagem.workflows.experiment.step_outputs import OUTPUT_TYPES
from stratagem.workflows.maintenance.references import StoreReferences
from stratagem.workflows.score import score_population
from stratagem.workspace import Workspace
from tests.catalog.raw_sql import connect_to_catalog
from tests.stores.archives import unpack_archive

DIRECTORY_PATTERN = re.compile(r"(?:facts/[\w-]+|[a-z]+)/[0-9a-f]{32}\b")
MODEL_DIRECTORY_PATTERN = re.compile(r"\bmlflow/[A-Za-z][\w-]*/models/m-[0-9a-f]{32}\b")

RECORD_COLUMNS = [
    (tables.batches.c.batch, Batch),
    (tables.captures.c.capture, Capture),
    (tables.copies.c["copy"], SourceCopy),
    (tables.runs.c.pin, Pin),
    (tables.scores.c.scored, ScoreRecord),
    (tables.snapshots.c.snapshot, Snapshot),
]


def search_directories(document):
    return set(DIRECTORY_PATTERN.findall(str(document)))


def search_model_directories(document):
    return set(MODEL_DIRECTORY_PATTERN.findall(str(document)))


def read_documents(workspace):
    """Return the type and the stored JSON of every record in the catalog."""
    with connect_to_catalog(workspace) as connection:
        documents = [
            (record_type, document)
            for column, record_type in RECORD_COLUMNS
            for document in connection.scalars(sa.select(column))
        ]
        return documents + [
            (OUTPUT_TYPES[row.step], row.output) for row in connection.execute(tables.steps.select())
        ]


def assert_references_match_oracle(workspace):
    """Compare each record, the published directories and those that `prune` retains. No run may be pruned."""
    catalog, documents = workspace.catalog, read_documents(workspace)
    for record_type, document in documents:
        record = record_type.model_validate(document)
        assert record.list_directories() == search_directories(document), record_type
        assert record.list_model_directories() == search_model_directories(document), record_type
    published_paths = {directory.path for directory in catalog.directories.list_directories()}
    assert published_paths == search_directories(documents) | search_model_directories(documents)
    assert StoreReferences.load(catalog, workspace.store).referenced_paths == search_directories(documents)


@pytest.mark.parametrize("archive", ["1", "2", "2-families", "3-families"])
def test_the_references_of_a_released_store_match_the_oracle(tmp_path, archive):
    unpack_archive(archive, tmp_path)
    assert_references_match_oracle(Workspace(tmp_path))


def test_the_references_of_a_new_run_match_the_oracle(project_directory):
    unpack_archive("2", project_directory.path)
    project, workspace = project_directory.open(), Workspace(project_directory.path)
    project.snapshot()
    run_id = project.run("again", set={"stratify": {"rules": [{"where": "label", "share": "50%"}]}})["run_id"]
    score_population(workspace, "again")
    assert workspace.catalog.steps.find_output(run_id, OUTPUT_TYPES["train"]).control is not None
    assert_references_match_oracle(workspace)


def test_a_pin_refers_to_its_copies_and_to_a_stored_table_that_a_source_reads(project_directory):
    copy_path, dataset_path = f"copies/{'a' * 32}", f"datasets/{'b' * 32}"
    project_directory.write(
        "stratagem.yaml",
        f"name: shop\nsources: {{rows: {{path: .stratagem/store/{dataset_path}/*.parquet}}}}",
    )
    project_directory.write("experiments/e.yaml", "label: {source: rows, value: label}")
    workspace = Workspace(project_directory.path)
    pin = Pin(
        project=workspace.project,
        experiment=load_experiment(workspace.directory, workspace.project.spec, "e"),
        captures={},
        copies={"rows": SourceCopy(table=TableRef(path=copy_path, columns=""))},
    )
    assert (
        pin.list_directories() == search_directories(pin.model_dump(mode="json")) == {copy_path, dataset_path}
    )


def test_a_capture_refers_to_its_members_and_to_a_stored_table_that_it_read():
    members_path, scores_path = f"facts/page-views/{'a' * 32}", f"scores/{'b' * 32}"
    origin = Origin(
        reading="",
        table="",
        paths=(f"/data/store/{scores_path}",),
        path_templates=("${SCORES}",),
        file_names="",
        file_times="",
    )
    capture = Capture(
        source="page-views",
        number=1,
        version="v",
        frontier="2024-01-01",
        began="2024-01-01T00:00:00Z",
        meaning={},
        columns=(),
        origins={"page-views": origin},
        members=TableRef(path=members_path, columns=""),
    )
    expected = {members_path, scores_path}
    assert capture.list_directories() == search_directories(capture.model_dump(mode="json")) == expected
