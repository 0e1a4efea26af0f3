"""Progress reporting. Long operations report to a listener that the entry point installs, and never print."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

type ProgressCallback = Callable[[int], None]
"""Receives the number of units completed so far."""

type ProgressListener = Callable[[str, int | None], AbstractContextManager[ProgressCallback]]
"""Receives an activity's title and its total number of units, if known."""

_current_listener: ContextVar[ProgressListener | None] = ContextVar("progress_listener", default=None)


@contextmanager
def use_progress_listener(listener: ProgressListener) -> Iterator[None]:
    """Send the progress that the block reports to `listener`."""
    token = _current_listener.set(listener)
    try:
        yield
    finally:
        _current_listener.reset(token)


def report_progress(title: str, total: int | None = None) -> AbstractContextManager[ProgressCallback]:
    """Return a context manager that reports one activity and yields its progress callback.

    Args:
        title: The activity's description, as shown to the user.
        total: The number of units of work, or None if it is unknown.
    """
    listener = _current_listener.get()
    return listener(title, total) if listener else nullcontext(lambda _completed: None)
