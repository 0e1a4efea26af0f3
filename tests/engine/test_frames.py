"""Conversions between users' data frames and tables."""

import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

from stratagem.engine.frames import get_frame_type, to_frame, to_table
from stratagem.errors import SparkRequiredError


@pytest.mark.parametrize("frame_type", ["pandas", "polars", "arrow"])
def test_a_frame_survives_a_round_trip(local_engine, frame_type):
    values = {"user": ["a", None], "tags": [["x"], []], "amount": [1.5, 2.0]}
    frame = pa.table(values) if frame_type == "arrow" else pytest.importorskip(frame_type).DataFrame(values)
    result = to_frame(to_table(local_engine, frame), frame_type)
    assert get_frame_type(result) == frame_type
    assert pa.table(result).to_pydict() == values


def test_types_that_sql_lacks_are_widened_or_become_text(local_engine):
    frame = pd.DataFrame({"small": [1], "large": [2**63], "mixed": [1j], 7: pd.Categorical(["a"])})
    table = to_table(local_engine, frame.astype({"small": "uint8"}))
    assert str(table.schema) == "struct<small:bigint,large:decimal(20,0),mixed:string,7:string>"
    assert table.collect() == [(1, 2**63, "1j", "a")]


def test_a_local_table_cannot_become_a_spark_frame(local_engine):
    with pytest.raises(SparkRequiredError, match="Spark DataFrame"):
        to_frame(local_engine.create_range(1), "spark")


def test_sampling_an_arrow_table_imports_neither_pyspark_nor_pandas():
    program = """
import sys, pyarrow as pa, stratagem
table = pa.Table.from_arrays([pa.arange(0, 100)], ["id"])
sample = stratagem.stratify(table, [stratagem.each("id % 2").count(3)])
print(len(sample.rows), {"pandas", "pyspark"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "6 set()\n"
