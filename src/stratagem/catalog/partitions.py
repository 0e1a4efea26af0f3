"""The catalog's statistics of each source's partitions, by which a capture finds those that have changed."""

from collections.abc import Collection, Mapping
from datetime import date

import sqlalchemy as sa
from pydantic import BaseModel

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import source_parts


class DayCount(BaseModel, frozen=True):
    """The rows of a partition that are due on one day."""

    rows: int
    no_user: int
    first: int
    last: int
    """The times of the earliest and the latest row, in microseconds since the epoch."""


class PartitionStats(BaseModel):
    """What a file, or a whole database table, held when it was last read."""

    stamp: str | None = None
    days: dict[date, DayCount] = {}
    undated: int = 0
    undated_users: int = 0
    digests: dict[date, str] = {}
    """For a table, each day's row count and, unless the source sets `late`, a checksum of its values."""


class PartitionRepository(Repository):
    """Reads and writes `PartitionStats` records, by source and partition key."""

    def get_stats(self, source: str) -> dict[str, PartitionStats]:
        """Return each partition's statistics, by key, as of the latest capture that moved the frontier."""
        rows = self._executor.fetch_rows(sa.select(source_parts).filter_by(source=source))
        return {row.key: PartitionStats.model_validate(row.part) for row in rows}

    def list_keys(self, source: str) -> list[str]:
        return self._executor.fetch_scalars(sa.select(source_parts.c.key).filter_by(source=source))

    def create_stats(self, source: str, stats_by_key: Mapping[str, PartitionStats]) -> None:
        """Add the statistics of partitions that have none recorded."""
        rows = [
            {"source": source, "key": key, "part": stats.model_dump(mode="json")}
            for key, stats in stats_by_key.items()
        ]
        self._executor.execute(source_parts.insert(), rows)

    def delete_stats(self, source: str, keys: Collection[str] | None = None) -> None:
        """Delete the statistics of the partitions `keys`, or by default of all the source's partitions."""
        statement = source_parts.delete().filter_by(source=source)
        if keys is None:
            self._executor.execute(statement)
        else:
            statement = statement.where(source_parts.c.key == sa.bindparam("partition_key"))
            self._executor.execute(statement, [{"partition_key": key} for key in keys])
