"""Conversion of time features to their form in the data set: seconds since the Unix epoch."""

import re
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def to_epoch_seconds(values: pd.Series, timezone: str) -> NDArray[np.float64]:
    """Convert times, dates, ISO 8601 text and numbers of seconds. A null is NaN.

    Args:
        values: The values of one feature.
        timezone: The zone of dates, and of times with no offset.

    Raises:
        ValueError: A value is none of these.
    """
    zone = ZoneInfo(timezone)
    indices, distinct = pd.factorize(values)
    # A null's index is -1, the last.
    return np.asarray(np.take([*(_convert_value(value, zone) for value in distinct), np.nan], indices))


def _convert_value(value: date | str | float, zone: ZoneInfo) -> float:
    if isinstance(value, str):
        text = value.strip()
        # Eight digits are a date in ISO 8601, such as 20240701.
        if re.fullmatch(r"-?\d+(\.\d*)?([eE][+-]?\d+)?", text) and not re.fullmatch(r"(19|20)\d{6}", text):
            return float(text)
        value = datetime.fromisoformat(text)
    if not isinstance(value, date):
        return float(value)
    # Unlike a pandas Timestamp, `datetime` resolves a time that a clock change skips or repeats as Spark does.
    instant = datetime.combine(value, value.timetz() if isinstance(value, datetime) else time())
    return instant.replace(tzinfo=instant.tzinfo or zone).timestamp()
