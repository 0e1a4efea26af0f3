"""Reads a source's facts as of one capture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

from stratagem.catalog.captures import Capture, SourceColumn
from stratagem.catalog.catalog import Catalog
from stratagem.engine.base import Engine
from stratagem.engine.expressions import union_by_name
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.facts.batches import (
    ARRIVED_AT,
    ID,
    KNOWN_AT,
    RETRACTED_AT,
    SLOT,
    TIME,
    USER,
    VISIBLE_UNTIL,
)
from stratagem.spec.time import Duration, get_day_start
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import (
    INTEGER,
    LONG,
    STRING,
    TIMESTAMP,
    Field,
    StructType,
    parse_json_type,
)
from stratagem.storage.batches import Batch
from stratagem.storage.store import Store

_INTERNAL_FIELDS = [
    Field(USER, STRING),
    Field(SLOT, INTEGER),
    Field(ID, LONG),
    *(Field(name, TIMESTAMP) for name in (TIME, KNOWN_AT, ARRIVED_AT, RETRACTED_AT)),
]


@dataclass(frozen=True)
class HiddenOutcome:
    """The columns that give a label. No measure sees them until the label's horizon has passed."""

    columns: tuple[str, ...]
    horizon: Duration
    whole_rows: bool = False
    """Whether the outcome determines which rows exist, so that whole rows are hidden until then."""


@dataclass(frozen=True)
class Facts:
    """A source's stored facts as of `capture`."""

    engine: Engine
    store: Store
    capture: Capture
    batches: Sequence[Batch]
    outcome: HiddenOutcome | None = None

    @classmethod
    def from_capture(cls, engine: Engine, store: Store, catalog: Catalog, capture: Capture) -> Self:
        """Return the facts in the batches that were current at `capture`."""
        return cls(engine, store, capture, catalog.batches.list_batches(capture.source, capture.number))

    @property
    def row_count(self) -> int:
        """The number of stored rows, including retractions."""
        return sum(batch.row_count for batch in self.batches)

    @property
    def column_names(self) -> list[str]:
        """The source's own columns."""
        return [column.name for column in self.capture.columns]

    @property
    def is_state(self) -> bool:
        """Whether the source is a state table, which has no `time`."""
        return self.capture.meaning["time"] is None

    def has_stored_column(self, name: str) -> bool:
        """Return whether any batch stores the column `name`."""
        return any(name in batch.table.column_names for batch in self.batches)

    def require_state_at(self, instant: datetime) -> None:
        """Raise `InputError` if `instant` is not after a state table's first capture, unless it is static."""
        if instant <= self.capture.began and not self.capture.meaning["static"]:
            raise InputError(
                f"`{self.capture.source}` is a state table that was first captured at "
                f"{self.capture.began:%Y-%m-%d %H:%M} UTC, and is asked for before then. Use later days; or, if its "
                "first rows held for all earlier time, add `static: true` and run `stratagem snapshot --rebuild`."
            )

    def require_captured_until(self, instant: datetime) -> None:
        """Raise `InputError` if a window that ends at `instant` could lack events that are not captured yet."""
        zone, frontier = self.capture.meaning["timezone"], self.capture.frontier
        if not self.is_state and instant > get_day_start(frontier, zone):
            raise InputError(
                f"the time {instant.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S} is past the frontier, {frontier}: "
                f"`{self.capture.source}` is captured only up to the start of that day, so its windows would be "
                "incomplete. Use earlier times, or run `stratagem snapshot`."
            )

    def select_days(self, first_day: date, last_day: date) -> Self:
        """Return these facts without the batches that have no row due from `first_day` to `last_day`."""
        return replace(
            self,
            batches=[
                batch for batch in self.batches if batch.first_day <= last_day and batch.last_day >= first_day
            ],
        )

    @cached_property
    def table(self) -> Table:
        """Every stored row, including retractions, cast to the columns' current types."""
        schema = StructType([*map(to_struct_field, self.capture.columns), *_INTERNAL_FIELDS])
        refs_by_schema = defaultdict(list)
        for batch in self.batches:
            refs_by_schema[batch.table.columns].append(batch.table)
        tables = [
            self.engine.read_table(self.store, *refs).cast_to_schema(schema)
            for refs in refs_by_schema.values()
        ]
        return union_by_name(tables) if tables else self.engine.create_empty_table(schema)

    def read_history(self) -> Table:
        """Return each fact once. `VISIBLE_UNTIL` is the instant of its retraction, or null."""
        if not self.has_stored_column(RETRACTED_AT):
            return self.table.rename({RETRACTED_AT: VISIBLE_UNTIL})
        is_retraction = F.col(RETRACTED_AT).is_not_null()
        retractions = self.table.where(is_retraction).select(ID, F.col(RETRACTED_AT).alias(VISIBLE_UNTIL))
        return self.table.where(~is_retraction).drop(RETRACTED_AT).join(retractions, [ID], "left")

    def read_visible(self, instant: Column | None = None) -> Table:
        """Return the facts that were known just before `instant`, or by default at this capture."""
        if instant is None:
            return self.read_history().where(F.col(VISIBLE_UNTIL).is_null())
        return self.read_history().where(
            (get_visible_time() < instant) & F.coalesce(F.col(VISIBLE_UNTIL) >= instant, F.lit(True))
        )


def get_due_time() -> Column:
    """Return the instant at which a row is due for capture: when it has both happened and become available."""
    return F.greatest(TIME, KNOWN_AT)


def get_visible_time() -> Column:
    """Return the instant after which a fact is visible to measures."""
    return F.greatest(TIME, KNOWN_AT, ARRIVED_AT)


def with_user_and_time(facts: Table) -> Table:
    """Return `facts` with `user` and `time` columns for expressions, unless the source has its own."""
    existing_names = {name.lower() for name in facts.columns}
    return facts.with_columns(
        {
            name: F.col(internal_name)
            for name, internal_name in (("user", USER), ("time", TIME))
            if name not in existing_names
        },
    )


def to_struct_field(source_column: SourceColumn) -> Field:
    """Return the name and type of a captured column."""
    return Field(source_column.name, parse_json_type(source_column.type))
