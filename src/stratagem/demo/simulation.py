"""Simulates the members and events of a streaming service, one day at a time.

For most members, long plays and frequent searches predict retention. Two groups reverse a relation. In small
countries the catalogue is limited, so searches indicate missing titles. New members with long plays joined for one
series, and churn when it ends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import date, timedelta
from itertools import count
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

LARGE_COUNTRIES = {"US": 0.53, "BR": 0.16, "GB": 0.13, "DE": 0.12}
SMALL_COUNTRIES = {"NO": 0.025, "NZ": 0.025, "IS": 0.01}
PLANS = np.array(["basic", "standard", "premium"])
GENRES = np.array(["drama", "comedy", "crime", "documentary", "kids", "anime", "reality"])
NEW_MEMBER_DAYS = 45
TRAIT_AUTOCORRELATION = 0.985
"""The correlation of a propensity between consecutive days."""
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Members:
    """One array for each trait. The propensities are standard normal, and are observable only through events."""

    id: NDArray[np.int64]
    signup_day: NDArray[np.int64]
    """The day index of the sign-up, which is negative for members who joined before the first day."""
    country: NDArray[np.str_]
    plan: NDArray[np.int64]
    plays_per_day: NDArray[np.float64]
    watch_propensity: NDArray[np.float64]
    search_propensity: NDArray[np.float64]

    @classmethod
    def draw_random(cls, rng: np.random.Generator, first_id: int, signup_day: NDArray[np.int64]) -> Self:
        """Draw one member for each element of `signup_day`, with consecutive ids from `first_id`."""
        member_count, countries = len(signup_day), LARGE_COUNTRIES | SMALL_COUNTRIES
        return cls(
            id=first_id + np.arange(member_count),
            signup_day=signup_day,
            country=rng.choice(list(countries), member_count, p=list(countries.values())),
            plan=rng.choice(len(PLANS), member_count, p=[0.4, 0.4, 0.2]),
            plays_per_day=rng.lognormal(-1.0, 0.4, member_count),
            watch_propensity=rng.normal(size=member_count),
            search_propensity=rng.normal(size=member_count),
        )

    def apply_turnover(self, staying: NDArray[np.bool_], joining: Self) -> Self:
        """Return the members that the mask `staying` selects, followed by `joining`."""
        traits = [(getattr(self, field.name), getattr(joining, field.name)) for field in fields(self)]
        return type(self)(*(np.concatenate([old[staying], new]) for old, new in traits))

    def apply_drift(self, rng: np.random.Generator) -> Self:
        """Advance the propensities by one day. They decorrelate over one to two months, with constant variance."""
        noise = np.sqrt(1 - TRAIT_AUTOCORRELATION**2) * rng.normal(size=(2, len(self.id)))
        return replace(
            self,
            watch_propensity=TRAIT_AUTOCORRELATION * self.watch_propensity + noise[0],
            search_propensity=TRAIT_AUTOCORRELATION * self.search_propensity + noise[1],
        )

    def compute_churn_probability(self, day_index: int) -> NDArray[np.float64]:
        """Return each member's probability of leaving on the day `day_index`."""
        in_small_country = np.isin(self.country, list(SMALL_COUNTRIES))
        is_new = day_index - self.signup_day < NEW_MEMBER_DAYS
        log_odds = (
            -6.0
            + np.where(in_small_country, 0.8 + 1.5 * self.search_propensity, -1.0 * self.search_propensity)
            + np.where(is_new, 0.8 + 1.5 * self.watch_propensity, -1.0 * self.watch_propensity)
            - 0.2 * self.plan
        )
        return np.asarray(1 / (1 + np.exp(-log_odds)))


def simulate_events(first_day: date, initial_member_count: int = 10_000) -> Iterator[dict[str, pa.Table]]:
    """Yield each day's events by source, indefinitely. The first day includes all earlier sign-ups."""
    rng = np.random.default_rng(0)
    members = joining = Members.draw_random(rng, 1, rng.integers(-720, 0, initial_member_count))
    signups = [_generate_signups(rng, first_day, joining)]
    for day_index in count():
        day = first_day + timedelta(day_index)
        events = {
            "plays": _generate_plays(rng, day, members),
            "searches": _generate_searches(rng, day, members),
        }
        signup_days = np.full(1 + rng.poisson(initial_member_count / 400), day_index)
        joining = Members.draw_random(rng, joining.id[-1] + 1, signup_days)
        yield events | {"signups": pa.concat_tables([*signups, _generate_signups(rng, first_day, joining)])}
        signups = []
        staying = rng.random(len(members.id)) > members.compute_churn_probability(day_index)
        members = members.apply_turnover(staying, joining).apply_drift(rng)


def _generate_signups(rng: np.random.Generator, first_day: date, members: Members) -> pa.Table:
    days = np.datetime64(first_day) + members.signup_day
    return _build_event_table(rng, days, members.id, country=members.country, plan=PLANS[members.plan])


def _generate_plays(rng: np.random.Generator, day: date, members: Members) -> pa.Table:
    member_indices = _draw_member_indices(rng, members.plays_per_day)
    minutes = rng.lognormal(3.5 + 0.45 * members.watch_propensity[member_indices], 0.3).round(1)
    genre = rng.choice(GENRES, len(member_indices))
    return _build_event_table(
        rng, np.datetime64(day), members.id[member_indices], genre=genre, minutes=minutes
    )


def _generate_searches(rng: np.random.Generator, day: date, members: Members) -> pa.Table:
    member_indices = _draw_member_indices(rng, np.exp(-1.7 + 0.9 * members.search_propensity))
    return _build_event_table(
        rng, np.datetime64(day), members.id[member_indices], results=rng.poisson(6, len(member_indices))
    )


def _draw_member_indices(rng: np.random.Generator, rates: NDArray[np.float64]) -> NDArray[np.int64]:
    """Draw a Poisson event count from each of `rates`, and repeat each member's index that many times."""
    return np.repeat(np.arange(len(rates)), rng.poisson(rates))


def _build_event_table(
    rng: np.random.Generator,
    days: np.datetime64 | NDArray[np.datetime64],
    users: NDArray[np.int64],
    **columns: object,
) -> pa.Table:
    times = days.astype("datetime64[s]") + rng.integers(SECONDS_PER_DAY, size=len(users))
    return pa.table({"user": users, "time": pa.array(times, pa.timestamp("s", "UTC")), **columns})
