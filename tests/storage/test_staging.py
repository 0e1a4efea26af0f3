import pytest

from stratagem.storage.staging import open_staging_area
from stratagem.storage.store import Store


def test_only_the_committed_attempt_reaches_the_table(tmp_path):
    store = Store(str(tmp_path))
    with open_staging_area(store) as staging:
        (_, abandoned_stream), (name, committed_stream) = staging.create_file(), staging.create_file()
        abandoned_stream.write(b"half")
        with committed_stream:
            committed_stream.write(b"whole")
        staging.commit_files(store, "table", {name: "part"})
    with abandoned_stream:
        abandoned_stream.write(b" and the rest")
    with pytest.raises(FileNotFoundError):
        staging.create_file()
    files = {
        str(file.relative_to(tmp_path)): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()
    }
    assert files == {"table/part": b"whole"}
