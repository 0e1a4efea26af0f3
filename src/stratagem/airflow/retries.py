"""The retry policy of Stratagem's tasks."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from airflow.sdk import Context, RetryDecision, RetryPolicy

from stratagem.errors import InputError, SourceBehindError, UnreachableError

DEFAULT_SOURCE_TIMEOUT = timedelta(hours=6)
MAX_POLL_INTERVAL = timedelta(minutes=10)


@dataclass(frozen=True)
class TransientErrorRetryPolicy(RetryPolicy):
    """Retries transient errors, reschedules while a source is behind, and fails on other input errors."""

    wait_for_sources: timedelta

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None = None
    ) -> RetryDecision:
        if isinstance(exception, UnreachableError) or not isinstance(exception, InputError):
            return RetryDecision.retry(reason=f"{type(exception).__name__}: {exception}")
        # Exceeding Airflow's own reschedule limit causes a retry, which would restart the wait.
        poll_interval = min(MAX_POLL_INTERVAL, self.wait_for_sources)
        reschedule_count = context["task_reschedule_count"] if context else 0
        if (
            isinstance(exception, SourceBehindError)
            and reschedule_count * poll_interval < self.wait_for_sources
        ):
            return RetryDecision.reschedule(
                poll_interval, max_reschedules=reschedule_count + 1, reason=str(exception)
            )
        return RetryDecision.fail(str(exception))


def build_retry_args(wait_for_sources: timedelta = DEFAULT_SOURCE_TIMEOUT) -> dict[str, Any]:
    """Return the retry settings for a DAG's `default_args`."""
    return {
        "retries": 2,
        "retry_delay": timedelta(seconds=10),
        "retry_policy": TransientErrorRetryPolicy(wait_for_sources),
    }
