"""Runs the Compose services without Docker, each with its own command, environment and health check.

Host names and 0.0.0.0 are mapped to loopback, ports to free ports, and container paths to local directories. A
watchdog process emulates the container: when the command exits, all its descendants stop.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from stratagem.services.addresses import LOOPBACK, find_free_port
from stratagem.services.processes import ProcessSupervisor, Service
from tests.docker.compose_file import map_strings
from tests.servers import find_postgres_program

PORTS = ("5000", "5432", "7077", "8080", "8081", "15002")
WORKER_PORT = "8082"

# PostgreSQL refuses to run as root.
RUN_AS_NOBODY_SCRIPT = """
import os, pwd, shutil, sys
if os.geteuid() == 0:
    os.setuid(pwd.getpwnam("nobody").pw_uid)
os.execv(shutil.which(sys.argv[1]), sys.argv[1:])
"""


class ComposeEmulator:
    def __init__(self, services, root, database_directory):
        self.root, self.ports = root, {port: str(find_free_port()) for port in PORTS}
        self._hosts, self._database_directory = list(services), database_directory
        self.services = {
            f"{name}-{number}": self._translate_service(f"{name}-{number}", service)
            for name, service in services.items()
            for number in range(1, int(service.get("deploy", {}).get("replicas", 1)) + 1)
        }

    def _translate_service(self, name, service):
        home = self.root / "homes" / name
        paths = {"/home/stratagem": home} | {
            volume["target"]: self._resolve_volume(volume) for volume in service.get("volumes", [])
        }
        for path in paths.values():
            path.mkdir(parents=True, exist_ok=True)
        ports = self.ports | {WORKER_PORT: str(find_free_port())}

        def translate_text(text):
            # `mlflow` and `postgres` are also the names of programs.
            hosts = "|".join(host if "-" in host else rf"{host}(?=:\d)" for host in self._hosts)
            text = re.sub(rf"\b({hosts}|0\.0\.0\.0)\b", LOOPBACK, text)
            text = re.sub(rf"\b({'|'.join(ports)})\b", lambda port: ports[port[0]], text)
            return re.sub(rf"(?:^|(?<==))({'|'.join(paths)})\b", lambda path: str(paths[path[0]]), text)

        keys = ("entrypoint", "command", "environment", "healthcheck")
        translated = service | map_strings(
            {key: service[key] for key in keys if service.get(key)}, translate_text
        )
        search_path = [
            Path(sys.executable).parent,
            find_postgres_program("postgres").parent,
            os.environ["PATH"],
        ]
        image_environment = {
            "HOME": str(home),
            "PATH": os.pathsep.join(map(str, search_path)),
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            # A container's own address, which Spark would otherwise look up.
            "SPARK_LOCAL_IP": LOOPBACK,
            # Six JVMs start sooner with the quick compiler alone.
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
            **{key: os.environ[key] for key in ("JAVA_HOME",) if key in os.environ},
        }
        return translated | {"environment": image_environment | translated["environment"]}

    def _resolve_volume(self, volume):
        if volume["type"] == "bind":
            return Path(volume["source"])
        return (
            self._database_directory
            if volume["source"] == "postgres"
            else self.root / "volumes" / volume["source"]
        )

    def execute(self, name, *command, **variables):
        """Run `command` in the service's environment, like `docker compose exec`."""
        environment = self.services[name]["environment"] | variables
        return subprocess.run(
            command, env=environment, cwd=environment["HOME"], capture_output=True, text=True
        )

    def is_healthy(self, name):
        test_type, *command = self.services[name]["healthcheck"]["test"]
        return (
            self.execute(name, *(["sh", "-c"] if test_type == "CMD-SHELL" else []), *command).returncode == 0
        )

    def start_services(self, supervisor):
        """Start each service once its dependencies are healthy or have completed, like `docker compose up --wait`."""
        deadline, started, ready = time.monotonic() + 600, {}, set()
        while pending := [name for name in self.services if name not in ready]:
            for name in pending:
                if name in started:
                    ready |= {name} if supervisor.is_ready(started[name]) else set()
                elif not any(
                    other.rpartition("-")[0] in self.services[name].get("depends_on", ()) for other in pending
                ):
                    started[name] = self._start_service(supervisor, name)
            supervisor.check_services()
            if time.monotonic() > deadline:
                raise supervisor.build_error(
                    started[next(name for name in pending if name in started)], "is unhealthy"
                )
            time.sleep(0.5)

    def _start_service(self, supervisor, name):
        service = self.services[name]
        command, environment = (
            [*(service.get("entrypoint") or []), *service["command"]],
            service["environment"],
        )
        # The health check must fail before the service starts.
        assert "healthcheck" not in service or not self.is_healthy(name)
        if service["image"].startswith("postgres:"):
            command = self._initialize_postgres(command, environment)
        local_service = Service(
            name,
            command,
            readiness_probe=partial(self.is_healthy, name) if "healthcheck" in service else None,
        )
        with patch.dict(os.environ, environment, clear=True), chdir(environment["HOME"]):
            supervisor.start_service(local_service)
        return local_service

    def _initialize_postgres(self, command, environment):
        """Initialize the data directory as the official image does, and return the server's command."""
        as_nobody = [sys.executable, "-c", RUN_AS_NOBODY_SCRIPT]
        run = partial(
            subprocess.run, env=environment, cwd="/", check=True, text=True, stdout=subprocess.DEVNULL
        )
        password = self._database_directory.with_name("password")
        password.write_text(environment["POSTGRES_PASSWORD"])
        if os.geteuid() == 0:
            for path in (password.parent, password, self._database_directory):
                shutil.chown(path, "nobody")
        login = ["-U", environment["POSTGRES_USER"], f"--pwfile={password}", "-A", "scram-sha-256"]
        run([*as_nobody, "initdb", *login, "-E", "UTF8", "--no-locale", "--no-sync"])
        create = f"CREATE DATABASE {environment['POSTGRES_DB']}"
        run([*as_nobody, "postgres", "--single", "-F", "postgres"], input=create, stderr=subprocess.DEVNULL)
        return [*as_nobody, *command, "-F", "-k", str(password.parent)]


@contextmanager
def run_containers(services, root):
    with ExitStack() as exit_stack:
        # PostgreSQL's user may not be able to enter `root`.
        database = Path(exit_stack.enter_context(TemporaryDirectory()), "data")
        containers = ComposeEmulator(services, root, database)
        containers.start_services(exit_stack.enter_context(ProcessSupervisor(root / "logs")))
        yield containers
