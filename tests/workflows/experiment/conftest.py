"""Fixtures for the tests of an experiment's steps."""

import pytest

from stratagem.workspace import Workspace


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A project shared by one module, since MLflow's tables are slow to create. Its path needs quoting in a URI."""
    directory = tmp_path_factory.mktemp("learning") / "my shop"
    (directory / "experiments").mkdir(parents=True)
    (directory / "stratagem.yaml").write_text("name: shop\nsources: {rows: {path: rows.csv}}\n")
    return Workspace(directory)
