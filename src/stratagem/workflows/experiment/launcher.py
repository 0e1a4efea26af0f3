"""Starts the `local_workers` process before the search, so that its imports overlap with earlier steps."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stratagem.workflows.experiment.run import Run

type Launcher = subprocess.Popen[bytes]


@contextmanager
def start_launcher(run: Run) -> Iterator[Launcher]:
    """Start the launcher process for `run`, and yield it.

    Its workers exit when its standard input closes, which happens when the block exits or this process dies.
    """
    command = [sys.executable, "-P", "-m", "stratagem.workflows.experiment.local_workers"]
    command += [str(run.workspace.directory), run.id, str(run.experiment.tune.workers)]
    # A subprocess cannot tell whether `mlflow.set_tracking_uri` wrote the value that it inherits.
    environment = os.environ | {"MLFLOW_TRACKING_URI": run.workspace.settings.mlflow or ""}
    # In its own session it does not receive the SIGINT of Ctrl-C, which this process handles.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env=environment, start_new_session=True
    ) as launcher:
        try:
            _send_message(launcher, pickle.dumps(run.experiment.model))
            yield launcher
        finally:
            launcher.kill()


def release_workers(launcher: Launcher) -> None:
    """Signal the launcher that the study is ready, so that it starts the workers."""
    _send_message(launcher, b"\n")


def _send_message(launcher: Launcher, message: bytes) -> None:
    assert launcher.stdin
    # If the launcher has exited, the tuning step runs the trials itself.
    with suppress(BrokenPipeError):
        os.write(launcher.stdin.fileno(), message)
