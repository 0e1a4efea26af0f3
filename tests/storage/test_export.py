import pyarrow as pa
import pytest

from stratagem.storage.export import ExportFile


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_failed_write_keeps_the_existing_file_and_leaves_no_temporary_file(project_directory, name):
    batch = pa.record_batch({"id": [1]})

    def iter_batches():
        yield batch
        raise LookupError("midway")

    path = project_directory.write(name, "old")
    with pytest.raises(Exception, match="midway"):
        ExportFile(path).write(pa.RecordBatchReader.from_batches(batch.schema, iter_batches()))
    assert [file.read_text() for file in project_directory.path.iterdir()] == ["old"]
