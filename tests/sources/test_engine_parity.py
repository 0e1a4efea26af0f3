"""Both engines read the same columns, types and values from Parquet and JSON Lines files."""

import gzip
import json
from compression import zstd
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from stratagem.engine.files import ORIGIN_COLUMN
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.local.files import json_lines
from stratagem.engine.spark.engine import SparkEngine
from stratagem.errors import InputError, SourceBehindError, UnsupportedByEngineError
from stratagem.sources.files import decode_origin, read_files
from stratagem.sources.formats.base import ReadOptions
from stratagem.sources.listing import list_files
from stratagem.spec.source import FormatSpec
from stratagem.storage.store import Store

NOON = datetime(2024, 3, 31, 12, 0, 0, 123000)
NANOSECONDS = [1_711_886_400_123_456_789, -1_500, None]
PARQUET_COLUMNS = {
    **{
        name: pa.array([1, -2, None], name) for name in ("int8", "int16", "int32", "int64", "float", "double")
    },
    **{f"uint{bits}": pa.array([0, 2**bits - 1, None], f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{name: pa.array(["é", "", None], name) for name in ("string", "large_string", "string_view", "binary")},
    **{
        f"{unit} {zone}": pa.array(
            [NOON.replace(microsecond=0), datetime(1500, 1, 1), None], pa.timestamp(unit, zone)
        )
        for unit in ("s", "ms", "us")
        for zone in (None, "Asia/Tokyo")
    },
    "naive.ns": pa.array(NANOSECONDS, pa.timestamp("ns")),
    "instant ns": pa.array(NANOSECONDS, pa.timestamp("ns", "UTC")),
    "Boolean": pa.array([True, False, None]),
    "date32": pa.array([date(2024, 3, 31), date(1500, 1, 1), None]),
    "date64": pa.array([date(2024, 3, 31), date(1500, 1, 1), None], pa.date64()),
    "duration": pa.array([timedelta(1), timedelta(-1), None], pa.duration("s")),
    "decimal": pa.array([Decimal("1.50"), Decimal("-0.01"), None], pa.decimal128(9, 2)),
    "wide_decimal": pa.array([Decimal(10**37), Decimal(0), None], pa.decimal256(38, 0)),
    "fixed_binary": pa.array([b"ab", b"\xff\0", None], pa.binary(2)),
    "category": pa.array(["a", "b", None]).dictionary_encode(),
    "json": pa.array(["{}", "[1]", None], pa.json_()),
    "nulls": pa.nulls(3),
    "empty_lists": pa.array([[], [None], None]),
    "list": pa.array([[1, None], [], None], pa.large_list(pa.uint8())),
    "fixed_list": pa.array([[1.5], [2], [None]], pa.list_(pa.float32(), 1)),
    "map": pa.array([[("b", 1), ("a", None)], [], None], pa.map_(pa.string(), pa.uint16())),
    "struct": pa.array(
        [{"ns": 1_001, "times": [NOON]}, {}, None],
        pa.struct({"ns": pa.timestamp("ns"), "times": pa.list_(pa.timestamp("ms"))}),
    ),
}
PLAIN_JSON = r"""
{"z": 1, "B": 1, "a": "2024-03-01", "t": "2024-03-01 10:00:00", "n": null, "e": "", "list": [], "o": {}, "zero": 1.5}
{"z": -9223372036854775808, "B": 2.5, "s": {"y": [1, 2.5], "x": {"t": "2024-03-01"}, "o": {}}, "": 1, "os": [{}]}
{"flag": true, "text": "\u00e9\n\"\ud83d\ude00", "rows": [{"b": 1}, null, {"a": [[]]}], "nan": NaN, "zero": -0}
{"\uff5a": 1, "\ud83d\ude00": 2, "a.b": 0.1, "B": 9007199254740993, "nulls": [null, null], "late": [null, 1]}
{}
"""
MIXED_JSON = r"""
{"id": 7, "big": 9223372036854775808, "wide": 1, "huge": 1, "any": {"k": [1,  2.50], "u": "\u00e9"}, "tags": [1, "a"]}
  {"id": "007", "wide": -12345678901234567890123, "huge": 123456789012345678901234567890123456789, "any": 1e3}

{"id": 1.50, "any": true, "s": {"v": [1]}, "real": 0.5, "text": "\ud83d", "zero": -0, "near": 9223372036854775808}
[{"id": "", "s": {"v": {"w": null}}, "real": 12345678901234567890}, {"any": [ ], "zero": 0.5, "near": 1}]
[]
{"real": -Infinity, "tags": [[1], null, {"a": 1}]},
{"real": 1e400, "id": -0} {"id": "ignored"}
"""


def read_directory(engine, directory):
    """Return the schema, and the sorted rows as text, in which NaN equals itself."""
    files = list_files([str(directory)], Path())
    table = read_files(engine, Store(str(directory / "_scratch")), files, ReadOptions(FormatSpec())).table
    rows = table.to_arrow().to_pylist()
    return table.schema, sorted(
        (
            [
                (name, repr(decode_origin(value) if name == ORIGIN_COLUMN else value))
                for name, value in row.items()
            ]
            for row in rows
        ),
    )


@pytest.fixture
def assert_same_rows(spark, tmp_path, tmp_path_factory):
    """A function that compares the engines on the files in `tmp_path`, and returns the schema."""

    def compare_engines(row_count, timezone="UTC"):
        with (
            closing(LocalEngine(timezone, tmp_path_factory.mktemp("spill"))) as local_engine,
            closing(SparkEngine({}, timezone, Store(str(tmp_path)))) as spark_engine,
        ):
            expected_schema, expected_rows = read_directory(spark_engine, tmp_path)
            schema, rows = read_directory(local_engine, tmp_path)
        assert [(field.name, str(field.type)) for field in schema] == [
            (field.name, str(field.type)) for field in expected_schema
        ]
        assert len(rows) == len(expected_rows) == row_count
        assert not [
            (cell, expected_cell)
            for row, expected_row in zip(rows, expected_rows, strict=True)
            for cell, expected_cell in zip(row, expected_row, strict=True)
            if cell != expected_cell
        ]
        return schema

    return compare_engines


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin"])
def test_parquet_types_match(assert_same_rows, tmp_path, timezone):
    pq.write_table(pa.table(PARQUET_COLUMNS), tmp_path / "a b+c%20[é].parquet")
    assert_same_rows(3, timezone)


def test_int96_timestamps_match(assert_same_rows, tmp_path):
    times = pa.array([NOON, datetime(1500, 1, 1), datetime(9999, 1, 1)])
    rows = pa.table({"time": times, "nested": pa.StructArray.from_arrays([times], ["time"])})
    pq.write_table(rows, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    pq.write_table(
        rows.select([0]).cast(pa.schema({"time": pa.timestamp("us", "UTC")})), tmp_path / "b.parquet"
    )
    assert_same_rows(6, "Europe/Berlin")


def test_files_that_spark_wrote_match(assert_same_rows, spark, tmp_path):
    spark.range(2, numPartitions=1).selectExpr(
        "id",
        "timestamp_ntz'2024-03-31 02:30:00' AS naive",
        "timestamp_micros(id) AS instant",
        "map('a', array(named_struct('x', 1.5))) AS nested",
        "concat('a/b:', id) AS part",
    ).write.partitionBy("part").parquet(str(tmp_path), mode="overwrite")
    assert_same_rows(2)


def test_partition_columns_match(assert_same_rows, project_directory):
    values_by_column = {
        "day": ["2024-03-31", "__HIVE_DEFAULT_PARTITION__"],
        "month": ["03", "+4"],
        "long": ["1", "3000000000"],
        "real": ["1", "-2.50"],
        "hour": ["2024-03-31 02%3A30%3A00", "2024-10-27 02%3A30%3A00.5"],
        "text": ["007", "a%20b+%C3%A9%=é"],
        "window": ["7d", "all"],
        "flag": ["true", "false"],
        "Stored": ["1", "2"],
        **{
            f"text{index}": [value] * 2
            for index, value in enumerate(
                ["2024-03", "2024-3-1", "2024-03-31T10", "2024-03-31 10", "2024-03-31-10", "1.2.3", "1_0"]
            )
        },
    }
    for index in range(2):
        directories = "/".join(f"{name}={values[index]}" for name, values in values_by_column.items())
        project_directory.write(f"export/{directories}/part/a.json", '{"stored": "x", "user": 1}')
    assert str(assert_same_rows(2, "Europe/Berlin")["day"].type) == "date"


@pytest.mark.parametrize(("text", "row_count"), [(PLAIN_JSON, 5), (MIXED_JSON, 7)], ids=["plain", "mixed"])
@pytest.mark.parametrize("chunk_bytes", [16, 2**20])
def test_json_types_match(assert_same_rows, project_directory, monkeypatch, text, row_count, chunk_bytes):
    monkeypatch.setattr(json_lines, "_CHUNK_BYTES", chunk_bytes)
    project_directory.write("a.jsonl", text)
    assert_same_rows(row_count)


def test_json_encodings_match(assert_same_rows, project_directory):
    project_directory.write("a.jsonl.gz", gzip.compress(b'{"a": 1}\n') + gzip.compress(b'{"a": 2}'))
    project_directory.write("b.json.zst", zstd.compress(b'{"a": 2.5}\n'))
    project_directory.write("c.ndjson", b'\xef\xbb\xbf{"b": 1}\r\n{"b": 2}\r{"b": 3}\r\n \r\n')
    project_directory.write("d.json", b"")
    assert_same_rows(6)


@pytest.mark.parametrize("text", ["", "{}\n{}\n"])
def test_json_without_columns_matches(assert_same_rows, project_directory, text):
    project_directory.write("a.json", text)
    assert_same_rows(text.count("{"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b'{"a": 1}\n{"a": ', "one whole object on each line"),
        ("a.json", b'{\n"a": 1\n}\n', "one whole object on each line"),
        ("a.json", b'{"a": 1}\n7\n', "one whole object on each line"),
        ("a.json", b'{"a": "\xff"}\n', "one whole object on each line"),
        ("a.json.gz", gzip.compress(b'{"a": 1}\n' * 99)[:-12], "one whole object on each line"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
    ],
    ids=[
        "truncated",
        "indented",
        "scalar",
        "encoding",
        "truncated gzip",
        "parquet",
    ],
)
def test_a_malformed_file_is_rejected(engine, project_directory, name, content, message):
    project_directory.write(name, content)
    with pytest.raises((InputError, SourceBehindError), match=message):
        read_directory(engine, project_directory.path)


JSON_KEYS = st.sampled_from("ab")
JSON_VALUES = st.recursive(
    st.sampled_from([None, None, 1, 2.5, 2**63, True, "a", "2024-03-01"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(JSON_KEYS, values),
    max_leaves=6,
)


@settings(max_examples=100)
@given(records=st.lists(st.dictionaries(JSON_KEYS, JSON_VALUES), min_size=1, max_size=4))
def test_both_json_parsers_give_the_same_rows(local_engine, project_directory, records):
    project_directory.write("a.json", "\n".join(map(json.dumps, records)))
    rows = read_directory(local_engine, project_directory.path)
    # A line that holds an array of records is never given to Arrow's parser.
    project_directory.write("a.json", json.dumps(records))
    assert rows == read_directory(local_engine, project_directory.path)


def test_the_local_engine_reads_files_at_uris(local_engine, project_directory, monkeypatch):
    bucket = SubTreeFileSystem(str(project_directory.path), LocalFileSystem())
    monkeypatch.setattr("stratagem.storage.uris._connect_filesystem", lambda _: (bucket, "bucket"))
    pq.write_table(pa.table({"user": ["a"]}), project_directory.write("bucket/events/day=1/a.parquet", ""))
    project_directory.write("bucket/events/day=2/b #1.json", '{"user": "b"}')
    files = list_files(["s3a://bucket/events"], Path())
    rows = read_files(local_engine, Store(str(project_directory.path)), files, ReadOptions(FormatSpec()))
    assert sorted(rows.table.collect()) == [
        ("a", 1, "a.parquet", "/events/day%3D1/a.parquet"),
        ("b", 2, "b #1.json", "/events/day%3D2/b%20%231.json"),
    ]


def test_empty_text_among_numbers_is_rejected(local_engine, project_directory):
    project_directory.write("a.json", '{"a": 1}\n{"a": ""}\n')
    with pytest.raises(InputError, match="Write null instead"):
        read_directory(local_engine, project_directory.path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.json": "{'a': 1}"}, "single quotes"),
        ({"a.json": '{"a": 1, "a": 2}'}, "repeated key"),
        ({"a.json": '{"a": 1}\n{"A": 1}'}, "differ only in case"),
        ({"a.json": '{"a":' * 50 + "1" + "}" * 50}, "nested over 40"),
        ({"a.json": '{"a":' * 100_000 + "1" + "}" * 100_000}, "nested over 40"),
        ({"window=7d/a.json": '{"a": 1}'}, "partition column `window`"),
        ({"a.json": '{"a": 1}', "day=1/a.json": '{"a": 1}'}, "partition directories"),
        ({"a.parquet": pa.table({"a": [time(1)]})}, "Parquet type Time"),
        ({"a.parquet": pa.table({"a": pa.array([b"\xff"]).view(pa.string())})}, "invalid UTF-8"),
        (
            {
                "a.parquet": pa.table(
                    {"a": [NOON.replace(tzinfo=UTC)]}, metadata={"org.apache.spark.version": "2.4.8"}
                )
            },
            "legacy calendar",
        ),
    ],
)
def test_the_local_engine_refuses_what_only_spark_reads(local_engine, project_directory, contents, message):
    for name, content in contents.items():
        if isinstance(content, str):
            project_directory.write(name, content)
        else:
            pq.write_table(content, project_directory.path / name)
    with pytest.raises(UnsupportedByEngineError, match=message):
        read_directory(local_engine, project_directory.path)
