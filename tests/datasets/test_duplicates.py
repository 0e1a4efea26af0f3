"""Copies of a row in a plain table stay on one side of the split and in one fold."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stratagem.datasets.columns import EXAMPLE
from stratagem.models.examples import Examples
from stratagem.workflows.experiment.data_outputs import LabelsOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.tables import UnseenExampleFilter
from stratagem.workspace import Workspace


@pytest.fixture
def label_rows(project_directory):
    """Run the `labels` step on a table whose label is `y`, and return its examples."""

    def label_rows(table, settings=""):
        project_directory.write("rows.csv", table.to_csv(index=False))
        project_directory.write("stratagem.yaml", "name: shop\nsources: {rows: {path: rows.csv}}")
        project_directory.write("experiments/e.yaml", f"label: {{source: rows, value: y}}\n{settings}")
        run = Run.open(
            Workspace(project_directory.path), project_directory.open().run("e", until="labels")["run_id"]
        )
        return run.workspace.store.read_arrow(run.get_output(LabelsOutput).table).to_pandas()

    return label_rows


def generate_copies(row_count, copy_count):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.integers(2, size=row_count)})
    rows["y"] = rng.integers(2, size=row_count)
    return pd.concat([rows.assign(batch=index) for index in range(copy_count)], ignore_index=True)


def assert_copies_are_grouped(examples):
    assert (examples.groupby("a")[["user", "split"]].nunique() == 1).all(axis=None)
    assert examples.user.nunique() == examples.a.nunique()
    assert examples[EXAMPLE].is_unique


def assert_rows_keep_their_own_user(examples):
    assert examples.user.tolist() == [f"{value % 2**64:X}" for value in examples[EXAMPLE].tolist()]


@pytest.mark.parametrize(
    ("row_count", "copy_count"), [(300, 4), pytest.param(40, 60, marks=pytest.mark.slow)]
)
def test_identical_rows_share_a_user(label_rows, row_count, copy_count):
    assert_copies_are_grouped(label_rows(generate_copies(row_count, copy_count).drop(columns="batch")))


def test_copies_that_differ_in_a_row_number_and_an_excluded_column_share_a_user(label_rows):
    table = generate_copies(300, 4).reset_index(names="line")
    assert_copies_are_grouped(label_rows(table, "features: {auto: {exclude: batch}}"))


@pytest.mark.slow
def test_a_change_of_features_regroups_the_rows(label_rows):
    table = generate_copies(300, 4)
    assert_rows_keep_their_own_user(label_rows(table))
    assert_copies_are_grouped(label_rows(table, "features: {auto: {exclude: batch}}"))


def test_three_boolean_columns_split_by_row(label_rows):
    values = np.random.default_rng(0).random((1000, 3)) < [0.5, 0.2, 0.05]
    examples = label_rows(pd.DataFrame(values, columns=["a", "b", "c"]).eval("y = a | b"))
    assert_rows_keep_their_own_user(examples)
    assert (examples.split == "test").mean() == pytest.approx(0.2, abs=0.04)


def test_features_that_fill_their_grid_split_by_row(label_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 66, size=2000), "flag": rng.random(2000) < 0.5})
    assert_rows_keep_their_own_user(label_rows(table.eval("y = (age > 40) & flag")))


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [100, 600])
def test_copies_with_small_integer_features_share_a_user(label_rows, row_count):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers([21, 21, 2], size=(row_count, 3)), columns=["a", "b", "y"])
    groups = label_rows(pd.concat([rows] * 10)).groupby(["a", "b"])
    is_natural = (groups.size() >= 50) | (groups.label.nunique() > 1)
    assert set(groups.user.nunique()[~is_natural]) == {1}


def test_unique_rows_whose_features_are_equal_by_chance_keep_their_users(label_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"id": range(1000), "a": rng.integers(60, size=1000), "b": rng.integers(8, size=1000)}
    )
    assert_rows_keep_their_own_user(label_rows(table.assign(y=rng.random(1000) < table.a / 60)))


@pytest.mark.slow
def test_a_large_group_of_default_rows_is_not_one_user(label_rows):
    copies = generate_copies(300, 3).drop(columns="batch")
    examples = label_rows(pd.concat([copies, pd.DataFrame({"a": [0.0] * 600, "b": 0, "y": 0})]))
    assert_rows_keep_their_own_user(examples[examples.a == 0])
    assert_copies_are_grouped(examples[examples.a != 0])


def test_a_champion_is_not_compared_on_copies_of_its_training_rows():
    no_time = np.full(3, np.datetime64("NaT", "us"))
    test = Examples(
        features=pd.DataFrame({EXAMPLE: [1, 2, 3]}),
        label=np.zeros(3),
        user=np.array(["1", "1", "3"], object),
        sample_weight=np.ones(3),
        fit_weight=np.ones(3),
        time=no_time,
        label_known_at=no_time,
    )
    champion_rows = pa.table(
        {"user": ["1", "2", "3"], EXAMPLE: [1, 2, 3], "split": ["test", "train", "test"]}
    )
    assert UnseenExampleFilter(None)(test, champion_rows).user.tolist() == ["3"]


@pytest.mark.slow
def test_copied_random_labels_cannot_be_predicted(project_directory):
    project_directory.write("rows.csv", generate_copies(600, 6).drop(columns="batch").to_csv(index=False))
    project_directory.write("stratagem.yaml", "name: shop\nsources: {rows: {path: rows.csv}}")
    project_directory.write(
        "experiments/e.yaml",
        """
        label: {source: rows, value: y}
        model: {kind: sklearn.ensemble.ExtraTreesClassifier, params: {n_estimators: 10}}
        tune: {trials: 1, workers: 1, metric: auc}
        """,
    )
    result = project_directory.open().run("e")
    assert [result["metrics"]["auc"], result["trials"][0]["value"]] == pytest.approx([0.5, 0.5], abs=0.12)
    assert not result["registered"]["alias"]
