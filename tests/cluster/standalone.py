"""A standalone Spark cluster on loopback, from the PySpark package. Its Python cannot import Stratagem."""

import os
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from importlib.metadata import distribution
from itertools import pairwise
from pathlib import Path

import psutil
import pyspark
from packaging.requirements import Requirement

from stratagem.services.addresses import find_free_port
from tests.servers import FAST_JVM_OPTIONS, kill_process_tree, wait_until

REQUIRED_LIBRARIES = ("numpy", "pandas", "pyarrow", "pydantic")


def create_minimal_venv(directory, libraries):
    """Create a virtual environment with only `libraries` and their dependencies, and return its interpreter."""
    venv.create(directory, symlinks=True)
    site_packages, pending = get_site_packages(directory), list(libraries)
    while pending:
        library = distribution(pending.pop())
        for top_level_name in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (site_packages / top_level_name).symlink_to(library.locate_file(top_level_name))
        requirements = map(Requirement, library.requires or ())
        pending += [
            requirement.name
            for requirement in requirements
            if not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ]
    return directory / "bin" / "python"


def get_site_packages(directory):
    return Path(sysconfig.get_path("purelib", "venv", {"base": directory}))


def get_listening_addresses(process):
    """Return the (host, port) pairs on which a process and its descendants listen."""
    addresses = set()
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            addresses |= {
                connection.laddr
                for connection in member.net_connections()
                if connection.status == psutil.CONN_LISTEN
            }
    return {(host.removeprefix("::ffff:"), port) for host, port in addresses}


class StandaloneCluster:
    """A master, and workers of one core each."""

    def __init__(self, directory, libraries=REQUIRED_LIBRARIES, workers=2):
        self.directory, self.processes = directory, []
        self.python = create_minimal_venv(directory / "python", libraries)
        self._port, self._worker_count = find_free_port(), workers
        self.master = f"spark://127.0.0.1:{self._port}"

    def __enter__(self):
        daemon_options = ["--host", "127.0.0.1", "--webui-port", 0]
        try:
            master = ["org.apache.spark.deploy.master.Master", "--port", self._port, *daemon_options]
            self.start_process("master", self._get_program_path("spark-class"), *master, port=self._port)
            worker = [
                "org.apache.spark.deploy.worker.Worker",
                "--cores",
                1,
                "--memory",
                "4g",
                *daemon_options,
            ]
            for name in (f"worker{number}" for number in range(self._worker_count)):
                worker_arguments = ["--work-dir", self.directory / name, self.master]
                self.start_process(name, self._get_program_path("spark-class"), *worker, *worker_arguments)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            self.stop_process(process)

    def start_connect_server(self, settings):
        """Start a Spark Connect server without Stratagem, and return its process and URL."""
        port = find_free_port()
        settings = {
            "spark.master": self.master,
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
            "spark.ui.enabled": "false",
            **settings,
        }
        options = [argument for key, value in settings.items() for argument in ("--conf", f"{key}={value}")]
        server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
        process = self.start_process(
            "connect", self._get_program_path("spark-submit"), *options, *server, port=port
        )
        return process, f"sc://localhost:{port}"

    def start_process(self, name, *command, port=None):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | {
            "PYSPARK_PYTHON": str(self.python),
            "PYSPARK_DRIVER_PYTHON": str(self.python),
            "SPARK_DAEMON_JAVA_OPTS": f"{FAST_JVM_OPTIONS} -Dspark.master.rest.enabled=false",
            "SPARK_HOME": str(Path(pyspark.__file__).parent),
            "SPARK_LOCAL_DIRS": str(self.directory / "local"),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }
        log = self.directory / f"{name}.log"
        with log.open("a") as log_file:
            process = psutil.Popen(
                map(str, command), cwd=self.directory, env=environment, stdout=log_file, stderr=log_file
            )
        self.processes.append(process)
        if port:
            wait_until(
                lambda: process.poll() is not None or ("127.0.0.1", port) in get_listening_addresses(process)
            )
            assert process.poll() is None, log.read_text()
        return process

    def stop_process(self, process):
        if process.poll() is None:
            kill_process_tree(process)

    def find_executor(self, python_worker):
        """Return the executor process that is an ancestor of `python_worker` and belongs to this cluster."""
        ancestors = python_worker.parents()
        cluster_pids = {process.pid for process in self.processes}
        return next(ancestor for ancestor, parent in pairwise(ancestors) if parent.pid in cluster_pids)

    @staticmethod
    def _get_program_path(name):
        return Path(pyspark.__file__).with_name("bin") / name


def run_python(*arguments, cwd, **environment):
    """Run a driver in a subprocess, because a process has one Spark session and the test process's is local."""
    inherited = {key: value for key, value in os.environ.items() if key != "PYSPARK_PYTHON"}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert result.returncode == 0, result.stderr[-6000:]
    return result
