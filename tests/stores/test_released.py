"""Projects that each released format wrote still open, score and replay."""

import pandas as pd
import pytest

from stratagem import Project
from stratagem.catalog.migrations import FORMAT_VERSION
from stratagem.catalog.tables import formats
from stratagem.errors import InputError
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.summary import summarize_run
from stratagem.workflows.score import score_population
from stratagem.workflows.status import get_project_status
from stratagem.workspace import Workspace
from tests.catalog.raw_sql import connect_to_catalog
from tests.stores.archives import unpack_archive
from tests.stores.write import FORGOTTEN_USER, list_members, read_scores, sum_amounts, sum_day_amounts


@pytest.mark.parametrize("format_version", [1, 2])
def test_facts_cohorts_runs_and_models_are_unchanged(project_directory, format_version):
    expected, project = unpack_archive(format_version, project_directory.path), project_directory.open()
    workspace, original = Workspace(project_directory.path), expected["run"]
    for day, spend in expected["spend"].items():
        assert sum_day_amounts(project, day) == spend
    assert list_members(project) == expected["members"]
    assert summarize_run(Run.open(workspace, original["run_id"]))["metrics"] == original["metrics"]
    assert [run["alias"] for run in get_project_status(workspace)["runs"]] == ["champion"]

    scores = pd.read_parquet(workspace.store.get_uri(score_population(workspace, "again").table.path))
    assert dict(zip(scores.user, scores.score, strict=True)) == pytest.approx(expected["scores"])

    project.snapshot()
    assert get_project_status(workspace)["sources"][0]["late"] == 1
    replayed = project.run("again", replay=original["run_id"])
    assert (replayed["funnel"], replayed["reused"]) == (original["funnel"], ["tune"])
    assert (replayed["registered"]["rebuilt"], replayed["registered"]["version"]) == ("1", None)
    assert replayed["metrics"] == pytest.approx(original["metrics"], abs=1e-3)


@pytest.fixture(scope="module", params=range(2, FORMAT_VERSION + 1))
def released_project(request, tmp_path_factory):
    """A project with late rows, a forgotten user and a champion of each model family, and its expected results."""
    directory = tmp_path_factory.mktemp("released_project")
    return directory, unpack_archive(f"{request.param}-families", directory)


def assert_same_scores(actual, expected, tolerance):
    assert {user: arm for user, (arm, _) in actual.items()} == {
        user: arm for user, (arm, _) in expected.items()
    }
    assert [actual[user][1] for user in expected] == pytest.approx(
        [row[1] for row in expected.values()], abs=tolerance
    )


def test_late_rows_and_cohorts_are_unchanged(released_project):
    directory, expected = released_project
    project = Project.open(directory)
    assert sum_amounts(project) == expected["spend"]
    assert list_members(project) == expected["members"]


@pytest.mark.parametrize("family", ["lightgbm", "linear", "svm", "mlp", "logistic"])
def test_each_champion_gives_the_same_scores(released_project, family):
    directory, expected = released_project
    assert_same_scores(read_scores(directory, family), expected["scores"][family], 1e-12)


@pytest.mark.parametrize(
    "family", ["lightgbm", *(pytest.param(name, marks=pytest.mark.slow) for name in ("linear", "svm", "mlp"))]
)
def test_a_replay_gives_the_same_model(released_project, family):
    directory, expected = released_project
    original = expected["runs"][family]
    replayed = Project.open(directory).run(family, replay=original["run_id"])
    assert replayed["funnel"] == original["funnel"]
    assert replayed["metrics"] == pytest.approx(original["metrics"], abs=1e-6)


def test_a_forgotten_user_is_excluded_from_later_captures(project_directory):
    unpack_archive("2-families", project_directory.path)
    project = project_directory.open()
    project.snapshot()
    users = set(project.facts("orders", output="arrow")["user"].to_pylist())
    assert users == {f"u{index}" for index in range(60)} - {FORGOTTEN_USER}


@pytest.mark.parametrize(
    ("family", "cause"),
    [("custom", "compiled by Python 3.11"), pytest.param("forest", "reject", marks=pytest.mark.slow)],
)
def test_a_pickle_that_cannot_be_loaded_is_repaired_by_a_replay(
    project_directory, monkeypatch, family, cause
):
    """scikit-learn 1.10 rejects the trees of 1.9."""
    expected = unpack_archive("2-families", project_directory.path)
    run_id = expected["runs"][family]["run_id"]
    with pytest.raises(InputError, match=f"(?s){cause}.*stratagem run {family} --replay {run_id}"):
        read_scores(project_directory.path, family)
    monkeypatch.syspath_prepend(project_directory.path)
    monkeypatch.setenv("PYTHONPATH", str(project_directory.path))
    project_directory.open().run(family, replay=run_id)
    # Its calibration is now out of fold, so the scores are close and not equal.
    assert_same_scores(read_scores(project_directory.path, family), expected["scores"][family], 0.05)


def test_a_store_from_a_newer_version_is_rejected(project_directory):
    unpack_archive(f"{FORMAT_VERSION}-families", project_directory.path)
    with connect_to_catalog(Workspace(project_directory.path)) as connection:
        connection.execute(formats.insert().values(version=FORMAT_VERSION + 1))
    with pytest.raises(InputError, match=f"has format {FORMAT_VERSION + 1}.*Upgrade Stratagem"):
        project_directory.open().snapshot()
