"""The catalog's records of each source's captures and copies. Imports nothing heavy."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from stratagem.catalog.executor import Repository
from stratagem.catalog.invalid_values import InvalidValue
from stratagem.catalog.tables import captures
from stratagem.spec.time import DayRangeField
from stratagem.storage.references import StoredRecord, StorePath
from stratagem.storage.store import TableRef


class SourceCopy(BaseModel, StoredRecord, frozen=True):
    """A copy of a source that is used as a whole table, not as facts: plain examples, or a reference."""

    table: TableRef
    strays: dict[str, InvalidValue] = {}
    """An example of an invalid value in each column that has any."""
    # Not serialized when it is None, so that it does not change a snapshot's key.
    user: str | None = Field(default=None, exclude_if=lambda user: user is None)
    """The source's `user` expression, by which `forget` finds rows."""


class SourceColumn(BaseModel, frozen=True):
    """A column of a source, as it is stored in the facts."""

    name: str
    type: Any
    """Spark's JSON for the data type. It is `void` while the column has held only nulls."""
    since: date | None = None
    """For an added column, the frontier before which it is null."""
    stray: InvalidValue | None = None
    is_rounded: bool = False
    """Whether it is stored as doubles, although the source has integers that a double cannot represent."""


class Origin(BaseModel, frozen=True):
    """Where a capture read one source's rows, and how."""

    reading: str
    """The fingerprint of the source's read options."""
    table: str
    """The fingerprint of the table's name and its database's."""
    paths: tuple[StorePath, ...]
    """Relative to the project's directory, if they are inside it."""
    path_templates: tuple[StorePath, ...]
    """As written, with variables unexpanded."""
    file_names: str
    """The fingerprint of the files' names and sizes, which a copy preserves."""
    file_times: str
    """The fingerprint of the files' sizes and modification times, which a rename preserves."""


class RowCounts(BaseModel, frozen=True):
    """The cumulative number of a source's rows in each category."""

    facts: int = 0
    no_user: int = 0
    no_time: int = 0
    late: int = 0
    vanished: int = 0


class Capture(BaseModel, StoredRecord, frozen=True):
    """The state of a source's facts after one capture."""

    source: str
    number: int
    version: str
    """Shared by the captures since the last rebuild. Up to the frontier, one version has one history."""
    frontier: date
    began: datetime
    """When this version's first capture ran."""
    meaning: dict[str, Any]
    """The settings that define the facts, such as `user` and `time`. Changing one needs a rebuild."""
    columns: tuple[SourceColumn, ...]
    time_formats: dict[str, str] = {}
    earliest: date | None = None
    newest: date | None = None
    """The first and last days with a captured row."""
    steady_from: date | None = None
    """The first day with a row, ignoring a few outliers that are far earlier than the rest."""
    cleared_until: date | None = None
    """The files of the days up to this one have been deleted, so a row that they held has not vanished."""
    reading: str = ""
    """The fingerprint of the source's read options. Changing them shows as corrections."""
    origins: dict[str, Origin] | None = None
    """The origins of the source and of the sources that it queries, by name."""
    daily_rows: dict[date, int] = {}
    """The row counts of the latest days. They predict the next days' counts after their files are deleted."""
    accepted_gaps: tuple[DayRangeField, ...] = ()
    """The gaps that the first capture found in the source's history, and that the frontier has not passed."""
    cohorts: str | None = None
    """Under `capture: cohorts`, the fingerprint of their definitions."""
    tally: RowCounts = RowCounts()
    members: TableRef | None = None
    """Under `capture: cohorts`, the users who are captured."""


@dataclass(frozen=True)
class UserExpression:
    """The `user` of a source at one capture."""

    expression: str
    began_at: datetime
    """When the first capture of that capture's version ran."""


class CaptureRepository(Repository):
    """Reads and writes `Capture` records. Each source's captures are numbered in the order of their creation."""

    def find_capture(self, source: str, number: int | None = None) -> Capture | None:
        """Return the capture `number` of `source`, by default the latest, or None if it does not exist."""
        query = sa.select(captures.c.capture).filter_by(source=source)
        if number is not None:
            query = query.filter_by(number=number)
        document = self._executor.fetch_scalar(query.order_by(captures.c.number.desc()).limit(1))
        return None if document is None else Capture.model_validate(document)

    def list_captures(self) -> list[Capture]:
        """Return all captures of all sources, ordered by number."""
        query = sa.select(captures.c.capture).order_by(captures.c.number)
        return list(map(Capture.model_validate, self._executor.fetch_scalars(query)))

    def list_latest_captures(self) -> list[Capture]:
        """Return the latest capture of each source, including sources that the project no longer has."""
        sources = self._executor.fetch_scalars(sa.select(captures.c.source).distinct())
        return [capture for source in sources if (capture := self.find_capture(source))]

    def list_member_tables(self) -> list[TableRef]:
        """Return the `members` of every capture that has them."""
        documents = self._executor.fetch_scalars(sa.select(captures.c.capture["members"]))
        return [TableRef.model_validate(document) for document in documents if document]

    def list_user_expressions(self, source: str) -> list[UserExpression]:
        """Return the `user` of `source` at each of its captures, from oldest to newest."""
        query = sa.select(captures.c.capture["meaning", "user"], captures.c.capture["began"])
        rows = self._executor.fetch_rows(query.where(captures.c.source == source).order_by(captures.c.number))
        return [UserExpression(expression, datetime.fromisoformat(began)) for expression, began in rows]

    def create_capture(self, capture: Capture) -> None:
        """Publish `capture`. Do so in the transaction that adds and removes its batches."""
        row = {"source": capture.source, "number": capture.number, "capture": capture.model_dump(mode="json")}
        with self._executor.publish_records([capture]) as transaction:
            transaction.execute(captures.insert().values(row))

    def decrement_fact_count(self, source: str, count: int) -> None:
        """Subtract `count` from the number of facts in the latest capture of `source`."""
        query = sa.select(captures).filter_by(source=source).order_by(captures.c.number.desc()).limit(1)
        with self._executor.begin_transaction() as transaction:
            [row] = transaction.fetch_rows(query)
            row_counts = row.capture["tally"] | {"facts": row.capture["tally"]["facts"] - count}
            statement = captures.update().filter_by(source=source, number=row.number)
            transaction.execute(statement.values(capture=row.capture | {"tally": row_counts}))
