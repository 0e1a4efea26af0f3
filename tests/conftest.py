import logging
import os
import shutil
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import HealthCheck, settings

import stratagem
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.session import get_or_create_session
from stratagem.storage.store import Store
from tests.servers import FAST_JVM_OPTIONS, run_temporary_postgres

# Two test processes share the cores, and a thread that spins while it waits would take them from the other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The `spark` fixture leaves an active session, so `auto` would depend on the order of the tests.
os.environ["STRATAGEM_ENGINE"] = "local"
# No test may reach a project of the developer's.
for name in ("STRATAGEM_HOME", "STRATAGEM_DATABASE", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark():
    # py4j logs at exit, after pytest has closed the captured stream.
    logging.getLogger("py4j").setLevel(logging.WARNING)
    return get_or_create_session(
        {
            "spark.driver.extraJavaOptions": FAST_JVM_OPTIONS,
            "spark.driver.memory": "2g",
            "spark.sql.shuffle.partitions": "2",
        }
    )


@pytest.fixture
def local_engine(tmp_path_factory):
    with closing(LocalEngine("UTC", tmp_path_factory.mktemp("spill"))) as engine:
        yield engine


@pytest.fixture
def spark_engine(spark, tmp_path_factory):
    with closing(SparkEngine({}, "UTC", Store(str(tmp_path_factory.mktemp("store"))))) as engine:
        yield engine


@pytest.fixture(params=["local", "spark"])
def engine(request):
    """Each engine in turn."""
    return request.getfixturevalue(f"{request.param}_engine")


@pytest.fixture(scope="session")
def shared_data():
    data_directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not data_directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return data_directory


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, driven by Playwright."""
    from playwright.sync_api import sync_playwright

    if not (program := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("Chromium is not installed")
    offline_flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=offline_flags) as chromium,
    ):
        yield chromium


class ProjectDirectory:
    """A project directory that a test writes files into."""

    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
        return file

    def open(self):
        return stratagem.Project.open(self.path)


@pytest.fixture
def project_directory(tmp_path):
    return ProjectDirectory(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    """The URL of a temporary PostgreSQL server on loopback."""
    with run_temporary_postgres() as server:
        yield server.url
