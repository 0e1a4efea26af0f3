"""Chooses the horizon of a derived label, by estimating how many active users return within it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
from numpy.typing import NDArray

from stratagem.datasets.days import select_example_days
from stratagem.spec.experiment import ExamplesSpec

CANDIDATE_HORIZON_DAYS = (30, 14, 7, 60, 90, 3, 180, 1, 365)
"""In order of preference."""
MIN_HISTORY_HORIZONS = 8
"""The history, in horizons, that a split by time needs for its test period, folds and purge gaps."""
_ACTIVE_WINDOW_HORIZONS = 3
_BALANCED_SHARE, _MIN_MINORITY_SHARE = 0.15, 0.02
_MIN_EXAMPLES_PER_CLASS = 10
_MAX_SAMPLED_USERS = 20_000


@dataclass(frozen=True)
class HorizonStats:
    """Estimated properties of the examples that a horizon would produce."""

    horizon_days: int
    example_count: int = 0
    return_rate: float | None = None
    """The share of examples with a row within the horizon. None if the sample is too short to estimate it."""
    can_split_by_time: bool = True
    has_both_classes: bool = True
    """Whether there are enough examples of both returning and non-returning users."""
    has_varying_counts: bool = True

    @property
    def window_days(self) -> int:
        """The number of days for which a user counts as active after a row."""
        return _ACTIVE_WINDOW_HORIZONS * self.horizon_days

    @property
    def minority_share(self) -> float:
        return 0.0 if self.return_rate is None else min(self.return_rate, 1 - self.return_rate)


@dataclass(frozen=True)
class UserActivity:
    """The user code and day of each row of an event table."""

    users: NDArray[np.int64]
    days: NDArray[np.int64]
    """Days since `first_day`. A few outliers may be negative."""
    first_day: date

    @property
    def span_days(self) -> int:
        return int(self.days.max()) + 1

    @property
    def is_chronological(self) -> bool:
        """Whether the rows are approximately sorted by time, ascending or descending."""
        return self.days.min() == self.days.max() or bool(
            abs(np.corrcoef(self.days, np.arange(len(self.days)))[0, 1]) > 0.5
        )

    def choose_horizon(self) -> HorizonStats:
        """Return the most preferred horizon that gives balanced classes, or else the closest to balanced."""
        horizons = [
            days
            for days in CANDIDATE_HORIZON_DAYS
            if days == 1 or days * MIN_HISTORY_HORIZONS <= self.span_days
        ]
        candidates = list(map(self.evaluate_horizon, horizons))
        if two_class_candidates := [stats for stats in candidates if stats.has_both_classes]:
            return max(
                two_class_candidates,
                key=lambda stats: (stats.can_split_by_time, min(stats.minority_share, _BALANCED_SHARE)),
            )
        return candidates[0]

    def evaluate_horizon(self, horizon_days: int) -> HorizonStats:
        """Return the estimated statistics of the examples for a horizon of `horizon_days`."""
        stats = HorizonStats(horizon_days)
        # The complete histories of a sample of users are enough for an estimate.
        user_stride = int(self.users.max()) // _MAX_SAMPLED_USERS + 1
        future_row_counts = list(self._iter_future_row_counts(stats, user_stride))
        returned_counts = np.array([np.count_nonzero(counts) for counts in future_row_counts])
        lapsed_counts = np.array([len(counts) for counts in future_row_counts]) - returned_counts
        total = int(returned_counts.sum() + lapsed_counts.sum())
        stats = replace(
            stats, example_count=total * user_stride, return_rate=float(returned_counts.sum() / max(total, 1))
        )
        has_both_classes = min(returned_counts.sum(), lapsed_counts.sum()) >= _MIN_EXAMPLES_PER_CLASS and (
            stats.minority_share >= _MIN_MINORITY_SHARE or returned_counts.sum() < lapsed_counts.sum()
        )
        # A fold is scored on about a tenth of the days, which must contain both classes.
        fold_window = np.ones(max(1, len(future_row_counts) // 10))
        required_counts = (
            (returned_counts, lapsed_counts) if has_both_classes else (returned_counts + lapsed_counts,)
        )
        is_every_fold_populated = all(
            np.convolve(counts, fold_window, "valid").all() for counts in required_counts
        )
        return replace(
            stats,
            can_split_by_time=is_every_fold_populated
            and horizon_days * MIN_HISTORY_HORIZONS <= self.span_days,
            has_both_classes=bool(has_both_classes),
            has_varying_counts=any(
                len(counts) and np.mean(counts != np.median(counts)) >= _BALANCED_SHARE
                for counts in future_row_counts
            ),
        )

    def _iter_future_row_counts(self, stats: HorizonStats, user_stride: int) -> Iterator[NDArray[np.int64]]:
        """Yield, for each example day, each active user's row count within the horizon.

        Only users whose code is a multiple of `user_stride` are included.
        """
        is_sampled = self.users % user_stride == 0
        order = np.argsort(self.days[is_sampled])
        users, days = self.users[is_sampled][order] // user_stride, self.days[is_sampled][order]
        end = self.first_day + timedelta(self.span_days)
        for day in select_example_days(
            ExamplesSpec(), self.first_day, end - timedelta(stats.horizon_days), end
        ):
            day_index = (day - self.first_day).days
            start, middle, stop = np.searchsorted(
                days, [day_index - stats.window_days, day_index, day_index + stats.horizon_days]
            )
            yield np.bincount(users[middle:stop], minlength=_MAX_SAMPLED_USERS)[
                np.unique(users[start:middle])
            ]
