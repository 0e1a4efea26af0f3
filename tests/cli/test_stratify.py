"""Tests of the `stratify` command."""

import json
from datetime import time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from stratagem import Segment, stratify
from stratagem.cli.app import app

COUNT_RULE = "rules: [{where: \"country = 'NA' AND price > 1\", count: 1}]"
HEADER = "zip;country;price;score;card;note"
ROWS = [
    "007; NA ;1,50;NA;12345678901234567890123;NULL",
    '010;NO;0,10;2;98765432109876543210987;"a;""b""\nc"',
    "003;NA;1.200,25;3;11111111111111111111111;=1+1",
    "001;BR;;4;22222222222222222222222;",
]


@pytest.fixture
def run_stratify(project_directory, monkeypatch):
    monkeypatch.chdir(project_directory.path)

    def run_stratify(file, rules, out, *arguments):
        project_directory.write("rules/rules.yaml", rules)
        arguments = ["stratify", file, "--rules", "rules/rules.yaml", "--out", out, *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run_stratify


def test_rules_use_typed_values_and_the_output_keeps_the_original_text(run_stratify, project_directory):
    project_directory.write("in.csv", "\n".join([HEADER, *ROWS]))
    report = json.loads(run_stratify("in.csv", COUNT_RULE, "new/out.csv", "--json").stdout)
    assert (report["rows_in"], report["rows_out"], report["unrepresented"]) == (4, 3, 0)
    assert [(rule["available"], rule["got"], rule["binding"]) for rule in report["rules"]] == [(2, 1, True)]
    assert (project_directory.path / "new/out.csv").read_text() in [
        f"{HEADER};sample_weight\n{ROWS[0]};2\n{ROWS[1]};1\n{ROWS[3]};1\n",
        f"{HEADER};sample_weight\n{ROWS[1]};1\n{ROWS[2]};2\n{ROWS[3]};1\n",
    ]


def test_weights_multiply_in_place_with_the_decimal_mark_of_the_file(run_stratify, project_directory):
    project_directory.write("in.csv", "Sample_Weight;id\n0,5;a\n0,5;b\n0,5;c\n")
    run_stratify("in.csv", "stratify: {size: 2}", "out.tsv")
    header, *rows = (project_directory.path / "out.tsv").read_text().splitlines()
    assert (header, [row[:-1] for row in rows]) == ("sample_weight\tid", ["0,75\t"] * 2)


def test_text_is_converted_to_a_parquet_type_only_if_lossless(run_stratify, project_directory):
    project_directory.write("in.data", "1,2.5,1.50,007,NA,9007199254740993.5,TRUE\n2,3,2.25,8,1,1,\n")
    run_stratify("in.data", "columns: [a, b, c, d, e, f, g]\nstratify: {size: 2}", "out.parquet")
    first_row = pq.read_table("out.parquet").to_pylist()[0]
    assert list(first_row.values()) == [1, 2.5, Decimal("1.50"), "007", "NA", "9007199254740993.5", True, 1.0]


def test_parquet_keeps_its_types_and_order_and_gives_the_sample_of_the_library(
    run_stratify, project_directory
):
    row_count = 300
    table = pa.table(
        {
            "id": pa.array(range(row_count, 0, -1), pa.uint16()),
            "a.b c": pa.array(["x", "y", None] * 100).dictionary_encode(),
            "at": pa.array(range(row_count), pa.timestamp("ns", "Europe/Oslo")),
            "times": pa.array([[1]] * row_count, pa.list_(pa.timestamp("ns"))),
            "clock": [time(1, 2)] * row_count,
            "span": [timedelta(days=1)] * row_count,
            "bytes": pa.array([b"ab"] * row_count, pa.binary(2)),
            "tags": pa.array([[("a", 1)]] * row_count, pa.map_(pa.string(), pa.int8())),
            "nothing": pa.nulls(row_count),
        }
    )
    pq.write_table(table, "in.parquet", row_group_size=70)
    run_stratify("in.parquet", "{seed: 3, rules: [{where: id < 50, share: 50%}]}", "out.parquet")
    expected = stratify(pq.read_table("in.parquet"), [Segment("id < 50").share(0.5)], seed=3).rows
    assert len(expected) == 98
    assert pq.read_table("out.parquet").equals(expected)


def test_reference_path_is_relative_to_the_rules_file_and_json_text_is_preserved(
    run_stratify, project_directory
):
    lines = [json.dumps({"id": index, "plan": "ab"[index % 2], "day": "2024-03-01"}) for index in range(12)]
    project_directory.write("in.jsonl", "\n".join(lines))
    project_directory.write("rules/market.csv", "plan\na\na\na\nb\n")
    rules = "{reference: market.csv, rules: [{each: plan, share: reference}]}"
    assert "Kept 8 of 12 rows." in run_stratify("in.jsonl", rules, "out.csv", "--key", "id").stdout
    sample = pd.read_csv("out.csv")
    assert (sample.plan.value_counts().to_dict(), set(sample.day)) == ({"a": 6, "b": 2}, {"2024-03-01"})


@pytest.mark.parametrize(
    ("rules", "arguments", "message"),
    [
        ("size: 1", ["rules/../in.csv"], "is an input"),
        ("size: 1", ["out.xlsx"], "ends in .csv, .tsv or .parquet"),
        ("size: 1", ["in.csv/out.csv"], "is not a writable directory"),
        ("size: 1", ["old.csv", "--key", "idd"], "--key: no column `idd`. Did you mean `id`?"),
        ("seed: 1", ["old.csv"], "Add `rules` or a `size`"),
        ("size: 1\nstratify: {size: 2}", ["old.csv"], "Indent it"),
        ("size: 1\nreference: no.csv", ["old.csv"], "rules.yaml:2  reference: no file matches"),
        (
            "stratify:\n  rules:\n  - {where: ix > 1, count: 1}",
            ["old.csv"],
            "yaml:3  stratify.rules[0].where",
        ),
        ("rules: [{where: id > 1, count: 5}]", ["old.csv"], "is at most 2"),
        ("rules: [{where: price > 1, count: 1}]", ["old.csv"], "has `1.5x` in it"),
        ("rules: [{where: day > '2024-02-01', count: 1}]", ["old.csv"], "`31/01/2024` does not compare"),
    ],
)
def test_input_error_is_reported_and_changes_no_file(
    run_stratify, project_directory, rules, arguments, message
):
    files = {"in.csv": "id,price,day\n1,2.5,2024-01-02\n2,3.5,\0\n3,1.5x,31/01/2024\n", "old.csv": "kept"}
    for name, text in files.items():
        project_directory.write(name, text)
    result = run_stratify("in.csv", rules, *arguments, "--json")
    assert result.exit_code == 2
    assert message in json.loads(result.stdout)["error"]
    assert {
        file.name: file.read_text() for file in project_directory.path.iterdir() if file.is_file()
    } == files
