"""Tests of the Parquet writer and reader."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from stratagem.storage.parquet import (
    ParquetReader,
    WriteOptions,
    count_parquet_rows,
    is_complete_parquet_file,
    list_row_groups,
    read_parquet,
    read_parquet_schema,
    stream_parquet,
    write_parquet,
)

ROWS = pa.table({"id": [1, 2, 3, 4, 5], "user": ["a", "a", "b", "b", "c"]})


def get_location(path):
    return LocalFileSystem(), str(path)


def test_each_chunk_starts_a_row_group_of_limited_size(tmp_path):
    path = tmp_path / "rows.parquet"
    write_parquet(path, ROWS.schema, [ROWS[:3], *ROWS[3:].to_batches()], WriteOptions(row_group_size=2))
    with ParquetReader(get_location(path)) as reader:
        assert (reader.row_count, reader.row_group_count, reader.schema) == (5, 3, ROWS.schema)
        assert reader.get_row_group_bounds("id") == [(1, 2), (3, 3), (4, 5)]
        assert reader.read_rows() == ROWS
        assert reader.read_rows(["id"], row_groups=[0, 2]).to_pydict() == {"id": [1, 2, 4, 5]}
        assert not reader.read_rows(row_groups=[])


def test_options_set_encodings_and_statistics(tmp_path):
    path = tmp_path / "rows.parquet"
    options = WriteOptions(
        dictionary_columns=["user"], delta_columns=["id"], statistics_columns=["id"], store_arrow_schema=False
    )
    write_parquet(path, ROWS.schema, [ROWS], options)
    metadata = pq.read_metadata(path)
    id_column, user_column = map(metadata.row_group(0).column, range(2))
    assert "DELTA_BINARY_PACKED" in id_column.encodings
    assert "RLE_DICTIONARY" in user_column.encodings
    assert (id_column.is_stats_set, user_column.is_stats_set) == (True, False)
    assert not metadata.metadata
    with ParquetReader(get_location(path), dictionary_columns=["user"]) as reader:
        assert pa.types.is_dictionary(reader.read_rows()["user"].type)


def test_directory_is_read_as_one_table(tmp_path):
    write_parquet(tmp_path / "part-0.parquet", ROWS.schema, [ROWS[:1], ROWS[1:3]])
    write_parquet(tmp_path / "part-1.parquet", ROWS.schema, [ROWS[3:]])
    (tmp_path / "_SUCCESS").touch()
    directory = get_location(tmp_path)
    assert stream_parquet(directory).read_all() == read_parquet(directory) == ROWS
    assert read_parquet(directory, ["id"], pc.field("user") == "b").to_pydict() == {"id": [3, 4]}
    assert (count_parquet_rows(directory), read_parquet_schema(directory)) == (5, ROWS.schema)
    assert list_row_groups(directory) == [
        (f"{tmp_path}/part-{part}.parquet", index) for part, index in [(0, 0), (0, 1), (1, 0)]
    ]


def test_missing_or_truncated_file_is_incomplete(tmp_path):
    path = tmp_path / "rows.parquet"
    assert not is_complete_parquet_file(get_location(path))
    write_parquet(path, ROWS.schema, [ROWS])
    assert is_complete_parquet_file(get_location(path))
    path.write_bytes(path.read_bytes()[:-1])
    assert not is_complete_parquet_file(get_location(path))
