import pytest

from tests.sql.translation.differential import open_engine_pair


@pytest.fixture(scope="module")
def engines(spark, tmp_path_factory):
    yield from open_engine_pair(tmp_path_factory.mktemp("engines"))
