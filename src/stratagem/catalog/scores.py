"""The catalog's records of each day's scores. Imports nothing heavy."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import scores
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.model import TaskName
from stratagem.storage.references import StoredRecord
from stratagem.storage.store import TableRef

type ModelAlias = Literal["champion", "challenger"]


class ScoreRecord(BaseModel, StoredRecord, frozen=True):
    """The scores that an experiment's models gave on one day."""

    experiment: str
    day: date
    table: TableRef
    """Has the columns `user`, `score` and `arm`; then any class probabilities and any features."""
    predictions: list[str]
    """The columns that hold the model's output."""
    versions: dict[ModelAlias, str]
    users: dict[ModelAlias, int]
    note: str | None
    """Why a challenger has no arm."""
    label: LabelSpec
    task: TaskName
    classes: list[Any]
    metric: str
    learned_until: datetime | None
    """When the last label that either arm trained on became known."""


@dataclass(frozen=True)
class ScoreEntry:
    """One scoring of a day. A day that is scored again has several."""

    record: ScoreRecord
    created_at: float
    """In seconds since the epoch."""


class ScoreRepository(Repository):
    """Reads and writes `ScoreRecord` records. A `since` is in seconds since the epoch."""

    def list_entries(self) -> list[ScoreEntry]:
        """Return every scoring, ordered by experiment, day and creation time."""
        query = sa.select(scores).order_by(scores.c.experiment, scores.c.day, scores.c.taken)
        return [
            ScoreEntry(ScoreRecord.model_validate(row.scored), row.taken)
            for row in self._executor.fetch_rows(query)
        ]

    def list_daily_scores(self) -> dict[str, list[ScoreRecord]]:
        """Return each experiment's scores in order of day. Of a day that was scored again, only the last."""
        records: dict[str, dict[date, ScoreRecord]] = {}
        for entry in self.list_entries():
            records.setdefault(entry.record.experiment, {})[entry.record.day] = entry.record
        return {experiment: list(by_day.values()) for experiment, by_day in records.items()}

    def list_scores(self, experiment: str, day: date, since: float = 0) -> list[ScoreRecord]:
        """Return each scoring of `day` that was made at or after `since`, from oldest to newest."""
        query = (
            sa.select(scores.c.scored)
            .filter_by(experiment=experiment, day=day)
            .where(scores.c.taken >= since)
        )
        return list(
            map(ScoreRecord.model_validate, self._executor.fetch_scalars(query.order_by(scores.c.taken)))
        )

    def list_scored_days(self, experiment: str, since: float) -> set[date]:
        """Return the days that have a scoring that was made at or after `since`."""
        query = sa.select(scores.c.day).filter_by(experiment=experiment).where(scores.c.taken >= since)
        return set(self._executor.fetch_scalars(query))

    def create_scores(self, record: ScoreRecord) -> None:
        """Publish `record` as the latest scoring of its day."""
        key = {"experiment": record.experiment, "day": record.day, "taken": time.time()}
        with self._executor.publish_records([record]) as transaction:
            transaction.insert_if_absent(scores, [key | {"scored": record.model_dump(mode="json")}])

    def decrement_user_counts(self, entry: ScoreEntry, counts_by_arm: Mapping[str, int]) -> None:
        """Subtract `counts_by_arm` from the `users` of `entry`."""
        key = {"experiment": entry.record.experiment, "day": entry.record.day, "taken": entry.created_at}
        with self._executor.begin_transaction() as transaction:
            document = transaction.fetch_scalar(sa.select(scores.c.scored).filter_by(**key))
            users = {arm: count - counts_by_arm.get(arm, 0) for arm, count in document["users"].items()}
            transaction.execute(scores.update().filter_by(**key).values(scored=document | {"users": users}))
