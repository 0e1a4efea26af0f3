"""Processes many days of a backfill in one batch, so that they share one engine and one scan."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime

from stratagem.errors import InputError
from stratagem.workspace import Workspace

_logger = logging.getLogger("stratagem")


def process_backfill_batch(
    workspace: Workspace,
    day: date,
    requested_at: datetime,
    *,
    job_name: str,
    list_requested_days: Callable[[], Mapping[date, datetime]],
    process_days: Callable[[Sequence[date]], object],
    is_done: Callable[[date, datetime], bool],
) -> None:
    """Process `day` together with the backfill's other pending days.

    Args:
        workspace: The project's workspace.
        day: The day that the caller is responsible for.
        requested_at: When `day` was requested.
        job_name: Calls with the same name run one at a time.
        list_requested_days: Returns the backfill's days, each with the time at which it was requested.
        process_days: Does the work for the given days.
        is_done: Given a day and its request time, returns whether the day is already processed.

    Raises:
        InputError: `day` cannot be processed. An input error of another day is left to that day's call.
    """
    with workspace.catalog.acquire_mutex(f"backfill {job_name}"):
        if is_done(day, requested_at):
            _logger.info("The run of another day has already processed %s.", day)
            return
        other_days = sorted(
            other_day
            for other_day, request_time in list_requested_days().items()
            if other_day != day and not is_done(other_day, request_time)
        )
        _logger.info("Processing %s and %d other days of the backfill", day, len(other_days))
        try:
            process_days([day, *other_days])
        except InputError:
            if not is_done(day, requested_at):
                process_days([day])
            _retry_by_bisection(process_days, other_days)


def _retry_by_bisection(process_days: Callable[[Sequence[date]], object], days: Sequence[date]) -> None:
    """Process each half of `days`, recursively splitting a half that raises `InputError`."""
    for half in filter(None, [days[: len(days) // 2], days[len(days) // 2 :]]):
        with suppress(InputError):
            process_days(half)
            continue
        if len(half) > 1:
            _retry_by_bisection(process_days, half)
