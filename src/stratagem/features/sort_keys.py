"""Encodes a user and a time as one scalar key, which NumPy sorts and searches by user and then by time."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stratagem.features.ranges import ValueArray
from stratagem.spec.time import Duration

type MicrosArray = NDArray[np.int64]
type SortKeyArray = ValueArray

MAX_TIME_US = np.iinfo(np.int64).max
_MAX_KEY_BITS = 62


@dataclass(frozen=True)
class SortKeyEncoder:
    """Encodes sort keys. Times are clipped to `min_time_us` and `max_time_us`, which no fact or example reaches."""

    min_time_us: int
    max_time_us: int
    fits_int64: bool

    @classmethod
    def from_times(cls, user_count: int, *times: MicrosArray) -> Self:
        """Return an encoder for user codes below `user_count`, and for all of `times`, in microseconds."""
        min_time_us = min(int(array.min()) for array in times if len(array)) - 1
        max_time_us = max(int(array.max()) for array in times if len(array)) + 1
        return cls(
            min_time_us,
            max_time_us,
            (user_count * (max_time_us - min_time_us + 1)).bit_length() <= _MAX_KEY_BITS,
        )

    def encode_keys(self, user_codes: ValueArray, times: MicrosArray | int) -> SortKeyArray:
        """Return the key of each user code and time: an int64 if the keys fit, and otherwise a complex number."""
        if self.fits_int64:
            packed: SortKeyArray = user_codes * np.int64(self.max_time_us - self.min_time_us + 1)
            packed += np.clip(times, self.min_time_us, self.max_time_us) - self.min_time_us
            return packed
        # Complex numbers sort by real and then imaginary part, but more slowly. They are exact from 1685 to 2255.
        pairs = np.empty(len(user_codes), np.complex128)
        pairs.real, pairs.imag = user_codes, np.clip(times, self.min_time_us, self.max_time_us)
        return pairs


def is_unsorted(sort_keys: SortKeyArray) -> bool:
    return bool((sort_keys[1:] < sort_keys[:-1]).any())


def shift_times(times: MicrosArray, duration: Duration, sign: int, zone: str) -> MicrosArray:
    """Return `times` shifted by `duration`. A duration in days preserves the wall-clock time.

    A wall-clock time that a clock change skips or repeats is resolved as Spark resolves it.

    Args:
        times: Microseconds since the epoch.
        duration: The size of the shift.
        sign: 1 to shift forward, or -1 to shift backward.
        zone: The IANA time zone of the wall clock.
    """
    shift_us = sign * duration.seconds * 1_000_000
    if not duration.days or zone == "UTC":
        return times + shift_us

    import pandas as pd

    def get_utc_offsets(instants: MicrosArray) -> MicrosArray:
        local_times = pd.DatetimeIndex(instants.astype("M8[us]"), tz="UTC").tz_convert(zone).tz_localize(None)
        result: MicrosArray = local_times.asi8 - instants
        return result

    distinct_times, inverse = np.unique(times, return_inverse=True)
    original_offsets = get_utc_offsets(distinct_times)
    wall_times, day_us = distinct_times + original_offsets + shift_us, 86_400_000_000
    offsets_before, offsets_after = get_utc_offsets(wall_times - day_us), get_utc_offsets(wall_times + day_us)
    is_before_valid = get_utc_offsets(wall_times - offsets_before) == offsets_before
    is_after_valid = get_utc_offsets(wall_times - offsets_after) == offsets_after
    offsets = np.where(
        is_after_valid & (~is_before_valid | (original_offsets == offsets_after)),
        offsets_after,
        offsets_before,
    )
    return (wall_times - offsets)[inverse]
