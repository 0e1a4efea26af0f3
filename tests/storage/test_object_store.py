"""PyArrow's access to a store on S3, against moto's server on loopback. Spark's needs jars that PySpark omits."""

import os
from pathlib import Path

import pyarrow as pa
import pyspark
import pytest

from stratagem import InputError
from stratagem.engine.arrow import _write_partition, write_arrow_table
from stratagem.engine.spark.executors import require_store_access
from stratagem.sources.formats.verbatim import read_verbatim
from stratagem.sources.listing import list_files
from stratagem.spec.source import FormatSpec
from stratagem.storage import uris
from stratagem.storage.staging import open_staging_area
from stratagem.storage.store import Store, TableRef

pytestmark = pytest.mark.slow

ROWS = pa.table({"user": ["a", "b"], "amount": [1, 2]})


@pytest.fixture
def store(monkeypatch):
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "tests",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    pytest.importorskip("boto3").Session().client("s3").create_bucket(Bucket="bucket")
    yield Store("s3a://bucket/the stöck")
    uris._connect_filesystem.cache_clear()
    server.stop()


def test_tables_are_written_committed_read_and_deleted(store):
    assert store.read_arrow(write_arrow_table(store, ROWS.to_reader(), "copies")) == ROWS
    with open_staging_area(store) as staging:
        _, committed_name = (
            next(_write_partition(staging, iter, ROWS.to_batches()))[0][0].as_py() for _ in range(2)
        )
        staging.commit_files(store, "table", {committed_name: "part-00000.parquet"})
    assert store.read_arrow(TableRef(path="table", columns="")) == ROWS
    store.delete_directory("table")
    filesystem, root = store.resolve_path("")
    remaining_entries = filesystem.get_file_info(pa.fs.FileSelector(root, recursive=True))
    assert [entry.base_name for entry in remaining_entries if entry.is_file] == ["part-0.parquet"]


def test_source_is_found_by_a_glob_and_read(store, tmp_path):
    with store.create_file("events/day #1.csv") as stream:
        stream.write(b"user,amount\na,1\nb,2\n")
    with read_verbatim(list_files([store.get_uri("events/*.csv")], tmp_path), FormatSpec()) as table:
        assert table.typed_rows.read_all().to_pydict() == ROWS.to_pydict()


def test_missing_s3_jars_are_reported(store, spark):
    if any(Path(pyspark.__file__).with_name("jars").glob("hadoop-aws*")) or "SPARK_HOME" in os.environ:
        pytest.skip("this Spark may have the jars")
    with pytest.raises(InputError, match=r"S3AFileSystem not found\. Give Spark the jars"):
        require_store_access(spark, store)
