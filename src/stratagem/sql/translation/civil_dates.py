"""The proleptic Gregorian calendar, for years that `datetime` cannot hold. Arguments are integers or NumPy arrays."""

from typing import Any


def count_epoch_days(year: Any, month: Any, day: Any) -> Any:
    """Return the days from 1970-01-01 to a date. A `month` or a `day` that is out of range carries over."""
    # Years start in March here, so that a leap day is the last day of its year.
    march_year, month_index = divmod(year * 12 + month - 3, 12)
    leap_day_count = march_year // 4 - march_year // 100 + march_year // 400
    return march_year * 365 + leap_day_count + (153 * month_index + 2) // 5 + day - 719_469


def is_valid_date(year: Any, month: Any, day: Any) -> Any:
    is_within_month = count_epoch_days(year, month, day) < count_epoch_days(year, month + 1, 1)
    return (month >= 1) & (month <= 12) & (day >= 1) & is_within_month
