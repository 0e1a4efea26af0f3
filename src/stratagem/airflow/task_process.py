"""The setup that every task needs before it calls a workflow."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stratagem.progress import ProgressCallback, use_progress_listener

if TYPE_CHECKING:
    from stratagem.workspace import Workspace

task_logger = logging.getLogger("stratagem")


@contextmanager
def open_task_workspace(directory: Path) -> Iterator[Workspace]:
    """Yield the project's workspace, and write progress to the task's log."""
    from stratagem.workspace import Workspace

    workspace = Workspace(directory)
    try:
        with use_progress_listener(_log_activity):
            yield workspace
    finally:
        # A task's process exits without running finalizers, which would leave its spilled files.
        workspace.release_local_engine()


@contextmanager
def _log_activity(title: str, _total: int | None) -> Iterator[ProgressCallback]:
    start_time = time.monotonic()
    task_logger.info("%s", title)
    yield lambda _completed: None
    task_logger.info("%s took %.1f s", title, time.monotonic() - start_time)
