"""Loopback servers that tests can start, stop and restart."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
import psycopg2
import pytest

from stratagem.services.addresses import find_free_port

FAST_JVM_OPTIONS = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
"""Using only the C1 compiler shortens start-up, and the tests' tables are small."""


def wait_until(condition, timeout=300, interval=0.2):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(interval)
    return result


def kill_process_tree(process):
    """Send SIGKILL to a process that the test started, and to all its descendants."""
    with suppress(psutil.NoSuchProcess):
        for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


class ServerProcess:
    """A program that listens on a port."""

    def __init__(self, port, command, **options):
        self.port, self._command, self._options = port, command, options

    def start(self):
        self._process = subprocess.Popen(self._command, **self._options)
        while self._process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            time.sleep(0.1)
        raise AssertionError(f"{self._command} exited before it listened on port {self.port}")

    def stop(self, *_):
        kill_process_tree(self._process)

    __enter__, __exit__ = start, stop


class PostgresServer:
    def __init__(self, directory):
        self._directory, self._port = directory, find_free_port()
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.url = f"postgresql://tests:s3cret@127.0.0.1:{self._port}/postgres"
        Path(directory, "password").write_text("s3cret")
        if self._user:
            shutil.chown(directory, self._user)
        self._run_program(
            "initdb", "-U", "tests", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-sync"
        )

    def start(self):
        self._run_program(
            "pg_ctl",
            "-w",
            "-l",
            "log",
            "-o",
            f"-h 127.0.0.1 -p {self._port} -k {self._directory} -F",
            "start",
        )

    def stop(self):
        """Stop without a checkpoint, as in a crash."""
        self._run_program("pg_ctl", "-w", "-m", "immediate", "stop")

    def _run_program(self, program, *arguments):
        command = [find_postgres_program(program), "-D", "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._directory, stdout=subprocess.DEVNULL)


@contextmanager
def run_temporary_postgres():
    with TemporaryDirectory() as directory:
        server = PostgresServer(directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()


def find_postgres_program(name):
    """Return the path of a PostgreSQL server program, or skip the test. Debian does not put them on `PATH`."""
    directories = [
        os.environ["PATH"],
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),
    ]
    if not (initdb := shutil.which("initdb", path=os.pathsep.join(directories))):
        pytest.skip("PostgreSQL's server is not installed")
    return Path(initdb).resolve().with_name(name)


def create_database(server_url):
    """Create an empty database and return its URL. Each project needs its own."""
    name = f"d{uuid4().hex}"
    with closing(psycopg2.connect(server_url)) as connection:
        connection.autocommit = True
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return f"{server_url.rpartition('/')[0]}/{name}"
