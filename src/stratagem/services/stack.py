"""Starts a project's services, or attaches to those that another process has started."""

import fcntl
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from stratagem.progress import report_progress
from stratagem.services.addresses import ServiceEndpoints
from stratagem.services.client import AirflowClient
from stratagem.services.credentials import write_private_json
from stratagem.services.plan import plan_services
from stratagem.services.processes import ProcessSupervisor, Service
from stratagem.workspace import Workspace

STARTUP_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class ServiceStack:
    endpoints: ServiceEndpoints
    log_directory: Path
    supervisor: ProcessSupervisor | None
    """None if another process started the services, and will stop them."""

    def wait_and_check(self, seconds: float) -> None:
        """Sleep for `seconds`, then raise `ServiceError` if a service has stopped."""
        time.sleep(seconds)
        if self.supervisor:
            self.supervisor.check_services()


@contextmanager
def run_services(workspace: Workspace) -> Iterator[ServiceStack]:
    """Yield the project's services once they are ready. Those that this call started stop on exit.

    Raises:
        ServiceError: A service stopped, or was not ready within `STARTUP_TIMEOUT_SECONDS`.
    """
    directory, log_directory = workspace.settings.home / "services", workspace.settings.home / "logs"
    workspace.settings.create_home()
    directory.mkdir(exist_ok=True, mode=0o700)
    endpoints_file = directory / "addresses.json"
    with (directory / "lock").open("w") as lock_file:
        if endpoints := _attach_or_lock(lock_file, endpoints_file):
            yield ServiceStack(endpoints, log_directory, None)
            return
        endpoints_file.unlink(missing_ok=True)
        services, endpoints = plan_services(workspace, directory)
        # The watchdogs inherit the lock, so the next start waits for them even if this process is killed.
        with ProcessSupervisor(log_directory, inherited_fds=[lock_file.fileno()]) as supervisor:
            _start_services(supervisor, services)
            write_private_json(endpoints_file, asdict(endpoints))
            try:
                yield ServiceStack(endpoints, log_directory, supervisor)
            finally:
                endpoints_file.unlink(missing_ok=True)


def _attach_or_lock(lock_file: IO[str], endpoints_file: Path) -> ServiceEndpoints | None:
    """Return the endpoints of another process's services, or None after acquiring the lock."""
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return None
        with suppress(FileNotFoundError):
            endpoints = ServiceEndpoints(**json.loads(endpoints_file.read_text()))
            if AirflowClient(endpoints).is_responding():
                return endpoints
        time.sleep(0.5)


def _start_services(supervisor: ProcessSupervisor, services: list[Service]) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    ready_names: set[str] = set()
    with report_progress("Starting the services", len(services)) as update_progress:
        while pending := [service for service in services if service.name not in ready_names]:
            for service in pending:
                if service not in supervisor and service.depends_on in {None, *ready_names}:
                    supervisor.start_service(service)
                elif supervisor.is_ready(service):
                    ready_names.add(service.name)
            supervisor.check_services()
            update_progress(len(ready_names))
            if time.monotonic() > deadline:
                raise supervisor.build_error(pending[0], f"did not start in {STARTUP_TIMEOUT_SECONDS} s")
            time.sleep(0.2)
