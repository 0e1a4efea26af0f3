"""A history with the sources' columns and no rows, on which definitions are validated without a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from stratagem.catalog.captures import Capture, SourceCopy
from stratagem.cohorts.history import History
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.facts.columns import get_text_column_types, merge_columns
from stratagem.facts.events import count_rows, to_events
from stratagem.facts.table import Facts
from stratagem.features.compute import check_measures
from stratagem.sources.files import ORIGIN_COLUMN
from stratagem.sources.source import EMPTY_SOURCE_MESSAGE, Source
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.time import get_today
from stratagem.sql import functions as F
from stratagem.sql.types import (
    STRING,
    TIMESTAMP,
    StructType,
)
from stratagem.storage.store import Store, TableRef

_MAX_FULL_READ_BYTES = 50_000_000
"""A source up to this size is read in full. Of a larger one, only the first rows of the last files are read."""
_SAMPLE_ROW_COUNT, _SAMPLE_FILE_COUNT = 20_000, 20


@dataclass(frozen=True)
class SchemaOnlyHistory(History):
    """A `History` whose methods validate their arguments and return empty tables of the right schema."""

    @classmethod
    def from_history(cls, history: History) -> SchemaOnlyHistory:
        return cls(**vars(history))

    def add_measures(
        self,
        examples: Table,
        measures: Mapping[str, MeasureSpec],
        *,
        estimated_rows: int = 0,
        is_forward: bool = False,
    ) -> Table:
        return check_measures(examples, measures, self.facts)

    def read_source_copy(self, source: str) -> Table:
        return self.engine.create_empty_table(self.copies[source].table.get_schema())

    def get_members(self, cohort: str | None, days: Sequence[date]) -> tuple[Table, int]:
        empty_examples = self.engine.create_empty_table(StructType({"user": STRING, "time": TIMESTAMP}))
        return self.with_attributes(empty_examples).with_column("sample_weight", F.lit(1.0)), 0


def infer_source_schema(
    source: Source, previous: Capture | None, scratch: Store
) -> tuple[Facts | None, SourceCopy]:
    """Validate that `source` can be read, and return its schema.

    Args:
        source: The source to read, in full or as a sample.
        previous: Its latest capture, whose column types and time formats apply.
        scratch: A store for temporary tables.

    Returns:
        Facts with no rows, or None if the source has no `user`; and a copy that has only a schema.

    Raises:
        InputError: The source cannot be read, or its `user` or times are invalid.
    """
    spec = source.spec
    is_full_read = (
        bool(spec.path) and sum(file.size for file in source.files.values()) <= _MAX_FULL_READ_BYTES
    )
    known_columns = previous.columns if previous else ()
    partition_keys = None if is_full_read else list(source.fingerprint_partitions())[-_SAMPLE_FILE_COUNT:]
    rows = source.read(
        scratch,
        partition_keys,
        types=get_text_column_types(known_columns),
        limit=None if is_full_read else _SAMPLE_ROW_COUNT,
    )
    with source.project.locate_issues("sources", source.name):
        if rows is None:
            raise InputError(EMPTY_SOURCE_MESSAGE, key=("path",))
        copy = SourceCopy(
            table=TableRef(path="", columns=rows.table.drop(ORIGIN_COLUMN).schema.to_json()),
            strays=dict(rows.invalid_values),
        )
        if not spec.user:
            return None, copy
        time_formats = previous.time_formats if previous else {}
        to_events(rows.table, spec, time_formats)
        if is_full_read:
            count_rows(rows.table, spec, time_formats)
        columns = merge_columns(known_columns, rows, None)
    timezone = source.timezone
    capture = Capture(
        source=source.name,
        number=0,
        version="",
        frontier=get_today(timezone),
        began=datetime.now(UTC),
        meaning=spec.get_fact_semantics(timezone),
        columns=columns,
    )
    return Facts(source.engine, scratch, capture, []), copy
