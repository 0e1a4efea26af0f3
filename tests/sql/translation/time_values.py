"""Columns of dates and times for `draw_tables`, around clock changes and far in the past."""

from datetime import date, datetime, timedelta

import pyarrow as pa
from hypothesis import strategies as st

TRANSITION_DAYS = {
    # The zone leaves local mean time in 1847.
    "Europe/London": [date(2024, 3, 31), date(2024, 10, 27), date(1847, 12, 1)],
    # Midnight is skipped, and then the hour before midnight is repeated.
    "America/Sao_Paulo": [date(2018, 11, 4), date(2019, 2, 17)],
    # The gap starts at 23:30, before the midnight that it skips.
    "America/Toronto": [date(1919, 3, 31)],
    # The hour after midnight is repeated.
    "America/Havana": [date(2024, 11, 3)],
    # A whole day is skipped.
    "Pacific/Apia": [date(2011, 12, 30)],
    "UTC": [date(1970, 1, 1), date(2024, 2, 29)],
}
"""For each zone, the days around which its values are dense."""

_OTHER_TIMES = [
    datetime(1969, 12, 31, 23, 59, 58, 500_000),
    datetime(1582, 10, 10, 12),
    datetime(1500, 3, 1),
    datetime(101, 1, 31, 0, 0, 0, 1),
    datetime(1899, 12, 31, 23, 59, 59, 999_999),
    datetime(2023, 1, 31, 13, 5, 7, 120_000),
    datetime(2023, 2, 28, 12),
    datetime(2021, 1, 3),
    datetime(9000, 7, 1, 12),
]


def build_time_columns(timezone):
    """Return the instants `ts` and `ts2`, the local time `ntz`, and the dates `d` and `d2`."""
    days = TRANSITION_DAYS[timezone]
    midnights = [datetime(day.year, day.month, day.day) for day in days]
    minutes = [
        day * 1440 + minute for day in (-1, 0, 1) for minute in (-30, 0, 30, 90, 150, 210, 270, 330, 630)
    ]
    times = [midnight + timedelta(minutes=minute) for midnight in midnights for minute in minutes]
    offsets = st.timedeltas(timedelta(days=-2), timedelta(days=2))
    time_strategy = st.datetimes(datetime(100, 1, 1), datetime(2200, 1, 1)) | st.builds(
        datetime.__add__, st.sampled_from(midnights), offsets
    )
    time_column = time_strategy, [None, *_OTHER_TIMES, *times]
    dates = [day + timedelta(offset) for day in days for offset in (-31, -1, 0, 1, 10)]
    date_column = (
        pa.date32(),
        time_strategy.map(datetime.date),
        [None, *map(datetime.date, _OTHER_TIMES), *dates],
    )
    return {
        "ts": (pa.timestamp("us", "UTC"), *time_column),
        "ts2": (pa.timestamp("us", "UTC"), *time_column),
        "ntz": (pa.timestamp("us"), *time_column),
        "d": date_column,
        "d2": date_column,
    }


def build_integer_column(low, high, *edge_values):
    return pa.int32(), st.integers(low, high), [None, low, high, *edge_values]
