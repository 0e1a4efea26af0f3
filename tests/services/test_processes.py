"""Tests of process supervision, port allocation and credentials."""

import signal
import socket
import subprocess
import sys
from functools import partial

import psutil
import pytest

from stratagem.services.addresses import LOOPBACK, find_free_port
from stratagem.services.credentials import Credentials
from stratagem.services.processes import ProcessSupervisor, Service, ServiceError
from tests.servers import wait_until

# Like a task under Airflow, the child leaves its process group. It also outlives its parent.
FORKING_SCRIPT = """
import os, pathlib, signal, sys, time
if os.fork() == 0:
    os.setpgid(0, 0)
    if sys.argv[2] == "ignore_sigterm":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pathlib.Path(sys.argv[1]).write_text(str(os.getpid()))
time.sleep(60)
"""

SUPERVISOR_SCRIPT = """
import pathlib, signal, sys, time
from stratagem.services.processes import ProcessSupervisor, Service
signal.signal(signal.SIGINT, signal.default_int_handler)
with ProcessSupervisor(pathlib.Path(sys.argv[1])) as supervisor:
    supervisor.start_service(Service("orphaning", sys.argv[2:]))
    time.sleep(60)
"""


wait_briefly_until = partial(wait_until, timeout=30, interval=0.05)


def wait_for_child(tmp_path):
    file = tmp_path / "pid"
    return psutil.Process(int(wait_briefly_until(lambda: file.exists() and file.read_text())))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def build_forking_command(tmp_path, signal_mode="default"):
    return [sys.executable, "-c", FORKING_SCRIPT, str(tmp_path / "pid"), signal_mode]


def test_exiting_the_supervisor_kills_a_process_that_ignores_sigterm(tmp_path):
    with ProcessSupervisor(tmp_path) as supervisor:
        supervisor.start_service(Service("orphaning", build_forking_command(tmp_path, "ignore_sigterm")))
        child = wait_for_child(tmp_path)
    assert has_exited(child)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_services_end_with_their_owner(tmp_path, signal_number):
    with subprocess.Popen(
        [sys.executable, "-c", SUPERVISOR_SCRIPT, tmp_path, *build_forking_command(tmp_path)]
    ) as owner:
        child = wait_for_child(tmp_path)
        owner.send_signal(signal_number)
        wait_briefly_until(lambda: has_exited(child))


def test_children_of_a_killed_service_are_stopped(tmp_path):
    with ProcessSupervisor(tmp_path) as supervisor:
        supervisor.start_service(Service("orphaning", build_forking_command(tmp_path)))
        child = wait_for_child(tmp_path)
        child.parent().kill()
        wait_briefly_until(lambda: has_exited(child))


@pytest.mark.parametrize(("exit_code", "readiness_probe"), [(1, None), (0, lambda: False)])
def test_a_service_that_stops_is_reported_with_its_log(tmp_path, exit_code, readiness_probe):
    with ProcessSupervisor(tmp_path) as supervisor:
        supervisor.start_service(
            Service(
                "failing", ["sh", "-c", f"echo no disk; exit {exit_code}"], readiness_probe=readiness_probe
            )
        )
        with pytest.raises(ServiceError, match=r"(?s)failing service stopped.*failing\.log.*no disk"):
            wait_briefly_until(supervisor.check_services)


def test_busy_preferred_port_falls_back_to_a_free_port():
    with socket.create_server((LOOPBACK, 0)) as busy:
        port = busy.getsockname()[1]
        assert find_free_port(port) != port
    assert find_free_port(port) == port


def test_credentials_are_generated_once_with_private_permissions(tmp_path):
    path = tmp_path / "secrets.json"
    first = Credentials.load_or_create(path)
    assert Credentials.load_or_create(path) == first
    assert Credentials.load_or_create(tmp_path / "other.json").password != first.password
    assert path.stat().st_mode & 0o777 == 0o600
    assert first.password not in repr(first)
