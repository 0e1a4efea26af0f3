"""A standalone Spark cluster whose Python workers can be stalled during a write."""

import shutil
from pathlib import Path

import pytest

from tests.cluster.standalone import REQUIRED_LIBRARIES, StandaloneCluster, get_site_packages


@pytest.fixture(scope="module", autouse=True)
def use_spark_engine():
    """Run every project on Spark, also in subprocesses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRATAGEM_ENGINE", "spark")
        yield


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = StandaloneCluster(tmp_path_factory.mktemp("cluster"), [*REQUIRED_LIBRARIES, "lightgbm"])
    site_packages = get_site_packages(cluster.directory / "python")
    shutil.copy(Path(__file__).with_name("stall.py"), site_packages)
    (site_packages / "stall.pth").write_text("import stall")
    with cluster:
        yield cluster
