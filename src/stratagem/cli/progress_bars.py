"""Progress on standard error: a bar for each activity on a terminal, and a line when a top-level activity ends."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, ProgressColumn, SpinnerColumn, Task, TextColumn
from rich.text import Text

from stratagem.progress import ProgressCallback, use_progress_listener

_active_progress: ContextVar[Progress | None] = ContextVar("active_progress", default=None)


class _DeterminateBarColumn(BarColumn):
    """Renders a bar only for tasks with a total. Other tasks show only the spinner."""

    def render(self, task: Task) -> RenderableType:  # type: ignore[override]
        return super().render(task) if task.total else Text()


class _CountAndTimeColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        count = f"{task.completed:,.0f}/{task.total:,.0f}  " if task.total else ""
        return Text(f"{count}{task.elapsed or 0:.0f} s" if task.description else "", "dim")


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Display the progress that the block reports."""
    # The descriptor is duplicated, because standard error is redirected while Spark starts.
    with os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace") as stream:
        terminal = Console(file=stream, markup=False, highlight=False, emoji=False)
        progress = Progress(
            SpinnerColumn(finished_text="✓"),
            TextColumn("{task.description}", markup=False),
            _DeterminateBarColumn(bar_width=24),
            _CountAndTimeColumn(),
            console=terminal,
            transient=True,
            disable=not terminal.is_terminal,
            redirect_stdout=False,
        )
        # The idle task shows a spinner during imports, which take seconds before and between activities.
        idle_task = progress.add_task("", total=None)

        @contextmanager
        def track_activity(title: str, total: int | None) -> Iterator[ProgressCallback]:
            title, start_time = title[:1].upper() + title[1:], time.monotonic()
            progress.update(idle_task, visible=False)
            task = progress.add_task("  " * (len(progress.tasks) - 1) + title, total=total)
            try:
                yield lambda completed: progress.update(task, completed=completed)
            finally:
                progress.remove_task(task)
                progress.update(idle_task, visible=len(progress.tasks) == 1)
            if len(progress.tasks) == 1:
                terminal.print(f"✓ {title} ({time.monotonic() - start_time:.1f} s)", style="dim")

        token = _active_progress.set(progress)
        try:
            with progress, use_progress_listener(track_activity):
                yield
        finally:
            _active_progress.reset(token)


@contextmanager
def suppress_progress_bars() -> Iterator[None]:
    """Hide the progress bars while the block prints or prompts."""
    progress = _active_progress.get()
    if progress is None or progress.disable:
        yield
        return
    progress.stop()
    try:
        yield
    finally:
        progress.start()
