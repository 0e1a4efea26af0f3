"""Starts, monitors and stops service processes."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

# -P keeps the working directory off the import path, where a user's `mlflow/` or `random.py` would shadow a
# library.
PYTHON_COMMAND = (sys.executable, "-P")


class ServiceError(Exception):
    """A service stopped or did not start, or a job in it failed. The message names the log file."""


@dataclass(frozen=True)
class Service:
    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Variables that are added to this process's environment."""
    readiness_probe: Callable[[], bool] | None = None
    """Returns whether the service is ready. None for a command that runs to completion."""
    depends_on: str | None = None
    """The name of a service that must be ready before this one starts."""


class ProcessSupervisor:
    """Runs each service under a watchdog process. Exiting the context stops them and their descendants."""

    def __init__(self, log_directory: Path, inherited_fds: Sequence[int] = ()) -> None:
        """Initialize the supervisor.

        Args:
            log_directory: The directory for each service's log file.
            inherited_fds: File descriptors that each watchdog keeps open until its service has stopped.
        """
        self._log_directory = log_directory
        self._inherited_fds = inherited_fds
        self._started: dict[str, tuple[Service, subprocess.Popen[bytes]]] = {}

    def __enter__(self) -> Self:
        self._log_directory.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *_exc_info: object) -> None:
        for _, watchdog in self._started.values():
            assert watchdog.stdin
            watchdog.stdin.close()
        for _, watchdog in self._started.values():
            watchdog.wait()

    def __contains__(self, service: Service) -> bool:
        return service.name in self._started

    def get_log_path(self, service: Service) -> Path:
        return self._log_directory / f"{service.name}.log"

    def start_service(self, service: Service) -> None:
        with self.get_log_path(service).open("wb") as log:
            watchdog = subprocess.Popen(
                [*PYTHON_COMMAND, str(Path(__file__).with_name("watchdog.py")), *service.command],
                env={**os.environ, **service.environment},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=self._inherited_fds,
                start_new_session=True,
            )
        self._started[service.name] = service, watchdog

    def is_ready(self, service: Service) -> bool:
        """Return whether `service` passes its readiness probe or, if it has none, has exited with status 0."""
        if service not in self:
            return False
        return (
            service.readiness_probe()
            if service.readiness_probe
            else self._started[service.name][1].poll() == 0
        )

    def check_services(self) -> None:
        """Raise `ServiceError` if a service has exited unexpectedly."""
        for service, watchdog in self._started.values():
            exit_code = watchdog.poll()
            if exit_code is not None and (exit_code or service.readiness_probe):
                raise self.build_error(service, "stopped")

    def build_error(self, service: Service, reason: str) -> ServiceError:
        """Return an error with `reason`, a verb phrase such as "stopped", and the last lines of the service's log."""
        with self.get_log_path(service).open(errors="replace") as log:
            log_tail = "".join(deque(log, maxlen=15))
        return ServiceError(
            f"The {service.name} service {reason}. {self.get_log_path(service)} ends with:\n{log_tail}"
        )
