"""The relational operations that every step is written in. Each engine implements the abstract ones."""

from abc import ABC, abstractmethod
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import pyarrow as pa

from stratagem.sql import functions as F
from stratagem.sql.column import Column, ColumnLike, SortKey, resolve_column, to_sort_key
from stratagem.sql.types import VOID, DataType, StructType
from stratagem.storage.store import Store, TableRef

if TYPE_CHECKING:
    from stratagem.engine.base import Engine

type BatchMapper = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]
type JoinType = Literal["inner", "left", "semi", "anti"]
type Row = Any
"""A named tuple."""


class Projection(NamedTuple):
    """Expressions that can be evaluated on Arrow data, from any thread of this process."""

    input_names: Sequence[str]
    """The columns that the expressions read. For a copy of an earlier column, this has the earlier name."""
    evaluate: Callable[[pa.Table], pa.Table]
    """Returns the expressions for each row, in order. An input column that its argument lacks is null."""


class Table(ABC):
    """A lazy, immutable table with Spark SQL's semantics. Rows have no order, except directly after `order_by`.

    Column names match in any letter case. A method that reads rows raises `InputError` if an expression fails
    on a row's value.
    """

    engine: Engine

    @property
    @abstractmethod
    def schema(self) -> StructType: ...

    @property
    def columns(self) -> list[str]:
        return self.schema.names

    @abstractmethod
    def infer_type(self, column: Column) -> DataType:
        """Return the type of an expression, without reading a row.

        Raises:
            InputError: The expression is invalid, or is not computed from a single row.
        """

    def select(self, *columns: ColumnLike) -> Table:
        """Return `columns`. At most one may be an `explode`. An expression with no alias is named `_<index>`."""
        return self._select(_name_columns(columns))

    def select_with_hash(self, columns: Sequence[str], name: str, values: Sequence[Column]) -> Table:
        """Return `columns`, and the `xxhash64` of `values` as `name`, for a caller that reads the result repeatedly.

        An engine that hashes slowly computes the rows once.
        """
        return self.select(*columns, F.xxhash64(*values).alias(name))

    def compile_projection(self, columns: Sequence[Column]) -> Projection | None:
        """Return a way for a `map_arrow` mapper to evaluate the named `columns` on rows of this table's schema.

        The result is None if the engine's mappers cannot evaluate SQL.
        """
        return None

    @abstractmethod
    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        """Replace the columns that have these names, in place, and append the others."""

    def with_column(self, name: str, column: Column) -> Table:
        return self.with_columns({name: column})

    @abstractmethod
    def drop(self, *names: str) -> Table:
        """Remove the columns that have these names. A name that no column has is ignored."""

    @abstractmethod
    def with_names(self, names: Sequence[str]) -> Table:
        """Rename every column by position. This also works where names repeat."""

    def rename(self, new_names: Mapping[str, str]) -> Table:
        """Rename the columns that are keys of `new_names`."""
        by_lower_name = {old.lower(): new for old, new in new_names.items()}
        return self.with_names([by_lower_name.get(name.lower(), name) for name in self.columns])

    def cast_to_schema(self, schema: StructType, *, match_columns: bool = True) -> Table:
        """Return exactly the columns and types of `schema`.

        A column is null if this table has none of that name, or if `match_columns` is False.
        """
        present = {field.name.lower(): field for field in self.schema if match_columns}
        columns = []
        for field in schema:
            source = None if field.type == VOID else present.get(field.name.lower())
            value = F.col(source.name) if source else F.lit(None)
            if field.type != (source.type if source else VOID):
                value = value.cast(field.type)
            columns.append(value.alias(field.name, field.metadata))
        return self._select(columns)

    @abstractmethod
    def where(self, condition: Column) -> Table: ...

    def aggregate(self, *aggregates: Column, by: Sequence[ColumnLike] = ()) -> Table:
        """Return the keys `by` and then `aggregates`, for each group; with no keys, in one row for the table."""
        columns = _name_columns([*by, *aggregates])
        return self._aggregate(columns[: len(by)], columns[len(by) :])

    def count_by(self, *keys: ColumnLike) -> Table:
        """Return `keys`, and each group's row count as `count`."""
        return self.aggregate(F.count_rows().alias("count"), by=keys)

    @abstractmethod
    def distinct(self) -> Table: ...

    @abstractmethod
    def join(self, other: Table, on: Sequence[str], how: JoinType, *, is_other_small: bool = False) -> Table:
        """Join on the equality of the columns `on`, in which null matches nothing.

        The result has `on`, this table's other columns and then, for `inner` and `left`, those of `other`.

        Args:
            is_other_small: Whether `other` fits in each executor's memory.
        """

    def with_lookup_columns(self, lookup: pa.Table) -> Table:
        """Add the other columns of the row of `lookup` that matches on its first column, or nulls if none does.

        The order of the result's columns is unspecified.

        Args:
            lookup: A small table of `int64` and `double` columns with no nulls. Its first column is unique.
        """
        return self.join(
            self.engine.create_table(lookup), lookup.column_names[:1], "left", is_other_small=True
        )

    @abstractmethod
    def union(self, *others: Table) -> Table:
        """Return the rows of all the tables. Columns match by name, widen to a common type, or are null."""

    def order_by(self, *keys: ColumnLike | SortKey, limit: int | None = None) -> Table:
        """Return the rows in order, or only the first `limit`. `select` keeps the order."""
        return self._order_by([to_sort_key(key) for key in keys], limit)

    @abstractmethod
    def limit(self, row_count: int) -> Table:
        """Return any `row_count` rows."""

    @abstractmethod
    def map_arrow(
        self,
        mapper: BatchMapper,
        schema: StructType,
        partition_count: int | None = None,
        partition_index: Column | None = None,
    ) -> Table:
        """Call `mapper` once for each partition, in a thread or on an executor, and return all that it yields.

        Args:
            mapper: It must be picklable, may be called with no batches, and may be called again after a failure.
            schema: The result's columns, to which the yielded columns correspond by position.
            partition_count: The number of partitions. By default the engine divides the rows in any way.
            partition_index: Each row's partition, an `int` below `partition_count`. Required if that exceeds 1.
        """

    @abstractmethod
    def persist(self) -> Table:
        """Return a table that computes these rows once, and gives the same rows on each read."""

    @abstractmethod
    def ensure_repeatable_reads(self) -> Table:
        """Return this table if every read gives the same rows cheaply, and otherwise `persist()`."""

    @abstractmethod
    def to_arrow(self) -> pa.Table:
        """Return all rows in memory, with the types that `to_arrow_type` gives."""

    def collect(self) -> list[Row]:
        """Return all rows in memory. A timestamp is an aware `datetime`, and a struct is a dict."""
        rows = self.to_arrow()
        make_row = namedtuple("make_row", rows.column_names, rename=True)  # type: ignore[misc]
        return list(map(make_row._make, zip(*(column.to_pylist() for column in rows.columns), strict=True)))

    def compute(self, *aggregates: Column) -> Row:
        """Return the values of `aggregates` over the whole table."""
        return self.aggregate(*aggregates).collect()[0]

    def count(self) -> int:
        return int(self.compute(F.count_rows())[0])

    def is_empty(self) -> bool:
        return not self.select(F.lit(0)).limit(1).collect()

    def write(self, store: Store, prefix: str, row_group_size: int | None = None) -> TableRef:
        """Write the rows to a new directory under `prefix` in `store`, and return a reference to it.

        Args:
            row_group_size: The most rows in a Parquet row group. Each group holds consecutive rows.
        """
        ref = TableRef(path=store.generate_path(prefix), columns=self.schema.to_json())
        # Parquet has no type for nulls alone, so only the reference records those columns.
        stored = self.drop(*(field.name for field in self.schema if field.type == VOID))
        stored._write_directory(store, ref.path, row_group_size)
        return ref

    def checkpoint(self, scratch: Store, prefix: str) -> Table:
        """Write the rows to `scratch` now, and return a table that reads them from there."""
        return self.engine.read_table(scratch, self.write(scratch, prefix))

    @abstractmethod
    def _select(self, columns: Sequence[Column]) -> Table: ...

    @abstractmethod
    def _aggregate(self, keys: Sequence[Column], aggregates: Sequence[Column]) -> Table: ...

    @abstractmethod
    def _order_by(self, keys: Sequence[SortKey], limit: int | None) -> Table: ...

    @abstractmethod
    def _write_directory(self, store: Store, path: str, row_group_size: int | None) -> None:
        """Write at least one Parquet file to the directory `path`, and then an empty `_SUCCESS` file."""


def _name_columns(columns: Sequence[ColumnLike]) -> list[Column]:
    return [
        column.alias(f"_{index}") if column.name is None else column
        for index, column in enumerate(map(resolve_column, columns))
    ]
