"""How `forget` finds rows in a source's copy, which has no column of ids."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stratagem.errors import UnsupportedByEngineError
from stratagem.sql.types import LONG, VOID, StructType
from stratagem.storage.store import Store
from stratagem.workflows.maintenance.erasure import RowSearch, erase_rows, read_indexed_rows
from stratagem.workflows.maintenance.id_schemes import IdScheme, SourceVersion


def test_row_indexes_select_the_same_rows_across_files_and_row_groups(engine, tmp_path):
    store, ids_by_file = Store(str(tmp_path)), {"a.parquet": [10, 11, 12], "b.parquet": [20, 21, 22, 23, 24]}
    for name, ids in ids_by_file.items():
        pq.write_table(pa.table({"other": ids, "user.id": ids}), tmp_path / name, row_group_size=2)

    rows = read_indexed_rows(engine, store, list(ids_by_file), StructType({"empty": VOID, "user.id": LONG}))
    assert sorted(map(tuple, rows.collect())) == [
        (None, user, file_index, row_index)
        for file_index, ids in enumerate(ids_by_file.values())
        for row_index, user in enumerate(ids)
    ]
    erase_rows(engine, store, [RowSearch("b.parquet", None, [1, 4])])
    assert pq.read_table(tmp_path / "b.parquet")["user.id"].to_pylist() == [20, 22, 23]


def test_an_expression_that_needs_spark_is_not_taken_for_one_that_does_not_apply(local_engine):
    rows = local_engine.create_table(pa.table({"email": ["ann@x.org"]}))
    version = SourceVersion(IdScheme("people", "email"), rows, frozenset())
    assert version.compute_id(IdScheme("people", "dropped_column")) is None
    with pytest.raises(UnsupportedByEngineError):
        version.compute_id(IdScheme("people", "xpath_string(email, 'a')"))
