"""The types that the Python API accepts and returns."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pytest

from stratagem import InputError
from stratagem.sources.formats import text_table

PROJECT = """
name: shop
sources:
  orders: {path: orders.csv, user: customer, time: at}
cohorts:
  everyone:
"""
SPEND = {"spend": {"source": "orders", "agg": "sum", "of": "amount"}}


@pytest.fixture
def project(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write(
        "orders.csv", "customer,at,amount\na,2024-03-01,5\na,2024-03-02,7\nb,2024-03-02,1\n"
    )
    project = project_directory.open()
    project.snapshot()
    return project


@pytest.mark.parametrize(("output", "frame_class"), [("pandas", pd.DataFrame), ("arrow", pa.Table)])
def test_output_selects_the_type_of_the_result(project, output, frame_class):
    members, facts = (
        project.cohort("everyone", "2024-03-03", output=output),
        project.facts("orders", output=output),
    )
    assert (type(members), len(members), type(facts), len(facts)) == (frame_class, 2, frame_class, 3)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pa.table])
def test_features_returns_the_type_that_it_was_given(project, create_frame):
    examples = create_frame({"user": ["a"], "time": [datetime(2024, 3, 3)]})
    result = project.features(examples, SPEND)
    assert type(result) is type(examples)
    assert pa.table(result)["spend"].to_pylist() == [12]


def test_results_are_spark_data_frames_by_default(project, spark):
    members = project.cohort("everyone", "2024-03-03").select("user", "time")
    assert {row.user: row.spend for row in project.features(members, SPEND).collect()} == {"a": 12, "b": 1}


def test_unknown_output_is_rejected(project):
    with pytest.raises(InputError, match=r"no output `panda`\. Did you mean `pandas`"):
        project.facts("orders", output="panda")


def test_features_keeps_the_rows_order_index_and_values(project, monkeypatch):
    monkeypatch.setattr("stratagem.facts.batches._ROWS_PER_BUCKET", 2)
    examples = pd.DataFrame(
        {
            "user": [*"bacdba"],
            "time": datetime(2024, 3, 3),
            "large_id": pd.array([2**60 + 1, None] * 3, "Int64"),
            "month": pd.Period("2024-01"),
            "band": pd.cut(range(6), 2),
            "": 0,
        },
        index=[9, 9, 7, 5, 3, 1],
    )
    result = project.features(examples, SPEND)
    pd.testing.assert_frame_equal(result.drop(columns="spend"), examples)
    assert result["spend"].tolist() == [1, 12, 0, 0, 1, 12]


def test_a_text_source_spills_under_home(project, monkeypatch):
    directories, connect = [], text_table._connect_database

    def record_directory(directory):
        directories.append(directory.path)
        return connect(directory)

    monkeypatch.setattr(text_table, "_connect_database", record_directory)
    project.snapshot(rebuild=True)
    assert {directory.parent for directory in directories} == {project.folder / ".stratagem/spill"}
