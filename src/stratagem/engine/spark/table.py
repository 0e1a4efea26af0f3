"""A Spark DataFrame behind the `Table` interface."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING

import pyarrow as pa
import pyspark.sql
from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as spark_functions

from stratagem.engine.spark.code_shipping import serialize_with_source
from stratagem.engine.spark.errors import describe_analysis_error, translate_job_errors
from stratagem.engine.spark.plans import is_repeatable
from stratagem.engine.spark.session import is_cluster
from stratagem.engine.spark.types import from_spark_schema, to_spark_schema
from stratagem.engine.table import BatchMapper, JoinType, Table
from stratagem.errors import InputError
from stratagem.sql.column import Column, SortKey, to_column
from stratagem.sql.quoting import quote_identifier
from stratagem.sql.types import DOUBLE, DataType, StructType
from stratagem.storage.parquet import count_parquet_rows
from stratagem.storage.store import Store
from stratagem.storage.uris import is_local, to_spark_uri

if TYPE_CHECKING:
    from stratagem.engine.spark.engine import SparkEngine

_MAX_INLINE_ROWS = 48


@dataclass(frozen=True, eq=False)
class SparkTable(Table):
    """Uses only the DataFrame API that Spark Connect also has."""

    engine: SparkEngine
    frame: DataFrame

    @cached_property
    def schema(self) -> StructType:
        return from_spark_schema(self.frame.schema)

    def infer_type(self, column: Column) -> DataType:
        try:
            value = _to_spark_column(column)
            # Spark refuses aggregates, windows and generators in a filter, and a row's value can be none of them.
            return self._wrap(self.frame.where(value.isNull()).select(value)).schema[0].type
        except AnalysisException as error:
            raise InputError(
                describe_analysis_error(error, f"`{column.sql.strip()}`", self.columns)
            ) from None

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        if not columns:
            return self
        return self._wrap(
            self.frame.withColumns({name: _to_spark_column(value) for name, value in columns.items()})
        )

    def drop(self, *names: str) -> Table:
        return self._wrap(self.frame.drop(*names)) if names else self

    def with_names(self, names: Sequence[str]) -> Table:
        return self._wrap(self.frame.toDF(*names))

    def where(self, condition: Column) -> Table:
        return self._wrap(self.frame.where(_to_spark_column(condition)))

    def distinct(self) -> Table:
        return self._wrap(self.frame.distinct())

    def join(self, other: Table, on: Sequence[str], how: JoinType, *, is_other_small: bool = False) -> Table:
        frame = spark_functions.broadcast(get_frame(other)) if is_other_small else get_frame(other)
        return self._wrap(self.frame.join(frame, list(on), how))

    def with_lookup_columns(self, lookup: pa.Table) -> Table:
        if not 0 < len(lookup) <= _MAX_INLINE_ROWS:
            return super().with_lookup_columns(lookup)
        # Inlining a short list in the query saves the broadcast job.
        (key_name, keys), *columns = (
            (
                name,
                ", ".join(
                    f"{value}L" if isinstance(value, int) else to_column(value).sql for value in values
                ),
            )
            for name, values in lookup.to_pydict().items()
        )
        position = f"int(array_position(array({keys}), {quote_identifier(key_name)}))"
        return self.with_columns(
            {name: Column(f"array(NULL, {values})[{position}]") for name, values in columns}
        )

    def union(self, *others: Table) -> Table:
        frames = map(get_frame, others)
        return self._wrap(reduce(lambda left, right: left.unionByName(right, True), frames, self.frame))

    def limit(self, row_count: int) -> Table:
        return self._wrap(self.frame.limit(row_count))

    def map_arrow(
        self,
        mapper: BatchMapper,
        schema: StructType,
        partition_count: int | None = None,
        partition_index: Column | None = None,
    ) -> Table:
        frame = self.frame
        if partition_count and partition_index is not None:
            frame = frame.repartitionById(partition_count, _to_spark_column(partition_index))
        elif partition_count:
            frame = frame.repartition(partition_count)
        # `mapInArrow` fails on a name that contains a dot or a backtick.
        frame = frame.toDF(*(f"c{index}" for index in range(len(self.columns))))
        function = serialize_with_source(partial(_map_with_column_names, mapper, self.columns))
        return self._wrap(frame.mapInArrow(function, to_spark_schema(schema)))

    def persist(self) -> Table:
        # The rows cannot be computed again, so on a cluster two executors hold each.
        level = StorageLevel.MEMORY_AND_DISK_2 if is_cluster(self.frame.sparkSession) else None
        return self._wrap(self.frame.localCheckpoint(eager=False, storageLevel=level))

    def ensure_repeatable_reads(self) -> Table:
        return self if is_repeatable(self.frame) else self.persist()

    def to_arrow(self) -> pa.Table:
        with translate_job_errors():
            return self.frame.toArrow()

    def _select(self, columns: Sequence[Column]) -> Table:
        return self._wrap(self.frame.select(*map(_to_named_column, columns)))

    def _aggregate(self, keys: Sequence[Column], aggregates: Sequence[Column]) -> Table:
        return self._wrap(
            self.frame.groupBy(*map(_to_named_column, keys)).agg(*map(_to_named_column, aggregates))
        )

    def _order_by(self, keys: Sequence[SortKey], limit: int | None) -> Table:
        frame = self.frame.orderBy(*map(_to_spark_sort_key, keys))
        return self._wrap(frame if limit is None else frame.limit(limit))

    def _write_directory(self, store: Store, path: str, row_group_size: int | None) -> None:
        # The writer would spend a third of its time building dictionaries for doubles, and then discard them.
        options = {
            f"parquet.enable.dictionary#{field.name}": "false"
            for field in self.schema
            if field.type == DOUBLE
        }
        if row_group_size:
            options["parquet.block.row.count.limit"] = str(row_group_size)
        frame, observation = self.frame, None
        if is_local(store.root) and is_cluster(frame.sparkSession):
            # An executor that lacks the mount would write to its own disk, and Spark would not notice.
            frame = frame.observe(observation := Observation(), spark_functions.expr("count(1) AS rows"))
        with translate_job_errors():
            frame.write.options(**options).parquet(to_spark_uri(store.get_uri(path)))
        if (
            observation
            and (stored_count := count_parquet_rows(store.resolve_path(path))) != observation.get["rows"]
        ):
            raise InputError(
                f"Spark wrote {observation.get['rows']:,} rows, but {stored_count:,} reached the store, {store.root}. "
                "Mount it at that path on every machine of the cluster, or set `store` to a URI."
            )

    def _wrap(self, frame: DataFrame) -> SparkTable:
        return SparkTable(self.engine, frame)


def get_frame(table: Table) -> DataFrame:
    """Return the DataFrame of a table that a `SparkEngine` created."""
    assert isinstance(table, SparkTable)
    return table.frame


def _to_spark_column(column: Column) -> pyspark.sql.Column:
    return spark_functions.expr(column.sql) if column.source_name is None else spark_functions.col(column.sql)


def _to_named_column(column: Column) -> pyspark.sql.Column:
    assert column.name is not None
    if column.metadata:
        return _to_spark_column(column).alias(column.name, metadata=dict(column.metadata))
    return (
        _to_spark_column(column)
        if column.name == column.source_name
        else _to_spark_column(column).alias(column.name)
    )


def _to_spark_sort_key(key: SortKey) -> pyspark.sql.Column:
    value = _to_spark_column(key.column)
    if key.is_descending:
        return value.desc_nulls_first() if key.nulls_first else value.desc_nulls_last()
    return value.asc_nulls_first() if key.nulls_first else value.asc_nulls_last()


def _map_with_column_names(
    mapper: BatchMapper, column_names: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    return mapper(batch.rename_columns(column_names) for batch in batches)
