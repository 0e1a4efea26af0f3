"""Runs one service, and stops all its descendants when it exits or when standard input closes.

Standard input is a pipe from `stratagem up`, which the operating system closes even if that process is killed. The
watchdog is a session leader: Airflow tasks and Spark workers leave their process group, but stay in the session.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from select import select

import psutil

GRACE_PERIOD_SECONDS = 5


def run_supervised(command: list[str]) -> int:
    """Run `command`, and return its exit code, or 0 if standard input closes first."""
    signal.signal(signal.SIGTERM, lambda signal_number, _frame: sys.exit(128 + signal_number))
    try:
        service = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        while service.poll() is None and not select([sys.stdin], [], [], 0.1)[0]:
            pass
        return service.returncode or 0
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _terminate_session()


def _terminate_session() -> None:
    deadline = time.monotonic() + GRACE_PERIOD_SECONDS
    _send_session_signal(signal.SIGTERM)
    # Signal 0 only checks whether a process exists.
    while _send_session_signal(0 if time.monotonic() < deadline else signal.SIGKILL):
        time.sleep(0.05)


def _send_session_signal(signal_number: int) -> bool:
    """Signal every other live process in this session, and return whether there was one."""
    any_signalled = False
    for pid in set(psutil.pids()) - {0, os.getpid()}:
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                os.kill(pid, signal_number)
                any_signalled = True
    return any_signalled


if __name__ == "__main__":
    sys.exit(run_supervised(sys.argv[1:]))
