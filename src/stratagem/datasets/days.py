"""Selects the days on which a cohort's members become examples."""

from datetime import date, timedelta

from stratagem.errors import InputError
from stratagem.spec.experiment import ExamplesSpec
from stratagem.spec.time import MAX_DAYS, resolve_day

_DEFAULT_DAY_COUNT = 40


def select_example_days(
    spec: ExamplesSpec, earliest_day: date, last_mature_day: date, frontier: date
) -> list[date]:
    """Return the example days in ascending order.

    By default they are evenly spaced, from a tenth of the way through the history to `last_mature_day`.

    Args:
        spec: The experiment's `examples`.
        earliest_day: The first day of the history.
        last_mature_day: The last day whose label's horizon has been captured.
        frontier: The day from which relative days in `spec` are counted.

    Raises:
        InputError: The range is empty, or has more than `MAX_DAYS` days.
    """
    end = resolve_day(spec.end, frontier) if spec.end else min(last_mature_day, frontier)
    start = (
        resolve_day(spec.start, frontier)
        if spec.start
        else earliest_day + timedelta(max(1, (end - earliest_day).days // 10))
    )
    if start > end and spec.end:
        raise InputError(f"`from` ({start}) is after `to` ({end}). Make `from` the earlier day.")
    if start > end:
        raise InputError(
            f"the examples would start on {start}, but labels are known only for days up to {end}. "
            "Start earlier, shorten the label's `horizon`, or capture more history."
        )
    span_days = (end - start).days
    step_days = spec.every.days if spec.every else max(1, span_days // _DEFAULT_DAY_COUNT)
    if not spec.every and step_days > 4:
        # With whole weeks, all examples have the same day of the week.
        step_days = 7 * round(step_days / 7)
    if span_days // step_days >= MAX_DAYS:
        raise InputError(f"the range has over {MAX_DAYS:,} days. Raise `every`, or narrow `from` and `to`.")
    first_day = start if spec.start else start + timedelta(span_days % step_days)
    return [first_day + timedelta(offset) for offset in range(0, (end - first_day).days + 1, step_days)]
