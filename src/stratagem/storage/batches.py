"""The records that describe a stored batch of facts.

Spark's executors unpickle them and have no SQLAlchemy, so they cannot be defined in `catalog`.
"""

from datetime import date

from pydantic import BaseModel

from stratagem.storage.references import StoredRecord
from stratagem.storage.store import TableRef


class SlotFile(BaseModel, frozen=True):
    """A Parquet file of a batch, which holds the users whose slots are from `first` to `last`, inclusive."""

    path: str
    """Relative to the store, and inside the directory of the batch's table."""
    first: int
    last: int
    rows: int


class Batch(BaseModel, StoredRecord, frozen=True):
    """An immutable table of facts, sorted by user and time."""

    table: TableRef
    files: tuple[SlotFile, ...]
    first_day: date = date.min
    last_day: date = date.max
    """The first and last days on which its rows are due."""

    @property
    def row_count(self) -> int:
        return sum(file.rows for file in self.files)
