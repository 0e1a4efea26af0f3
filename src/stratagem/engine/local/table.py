"""A local table: a DuckDB query, built one operation at a time."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, count, takewhile
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from stratagem.engine.local.columns import format_select, to_physical_schema
from stratagem.engine.local.database import ViewFactory
from stratagem.engine.local.mapping import MappedRows, append_hash
from stratagem.engine.local.writer import write_directory
from stratagem.engine.table import BatchMapper, JoinType, Projection, Table
from stratagem.sql import functions as F
from stratagem.sql.arrow_types import cast_batch, to_arrow_schema
from stratagem.sql.column import Column, SortKey
from stratagem.sql.hashing import hash_integers
from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.coercion import find_common_type
from stratagem.sql.translation.expressions import ExpressionTranslator
from stratagem.sql.translation.registry import FunctionKind
from stratagem.sql.translation.scope import Binding, Scope
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, build_null
from stratagem.sql.types import INTEGER, LONG, VOID, DataType, Field, StructType
from stratagem.storage.store import Store

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine

_view_numbers = count()
_COLUMN_REFERENCE = re.compile(r"\bt\.(c\d+)")
_UNREPEATABLE_CLAUSE = re.compile(r"\b(JOIN|GROUP BY|DISTINCT|LIMIT|OVER)\b", re.IGNORECASE)
"""These are costly to repeat, and their results can depend on the scheduling of threads."""


@dataclass(frozen=True, eq=False)
class LocalTable(Table):
    """A query's columns are named `c0`, `c1` and so on, so that users' names never appear in the SQL.

    Attributes:
        query: A DuckDB `SELECT`.
        physical_names: The column of `query` for each of `fields`. Dropping and renaming change only these.
        views: The inputs that `query` names, other than files.
        range_partition_count: The `partition_count` of `Engine.create_range`, if this table is that range.
    """

    engine: LocalEngine
    fields: StructType
    query: str
    physical_names: Sequence[str]
    views: Mapping[str, ViewFactory] = field(default_factory=dict)
    range_partition_count: int | None = None

    @classmethod
    def from_query(
        cls,
        engine: LocalEngine,
        schema: StructType,
        query: str,
        views: Mapping[str, ViewFactory] | None = None,
    ) -> Self:
        return cls(engine, schema, query, [f"c{index}" for index in range(len(schema.fields))], views or {})

    @classmethod
    def from_select(
        cls,
        engine: LocalEngine,
        schema: StructType,
        expressions: Sequence[str],
        clauses: str,
        views: Mapping[str, ViewFactory],
    ) -> Self:
        """Return the table `SELECT expressions clauses`."""
        return cls.from_query(engine, schema, f"{format_select(expressions)} {clauses}", views)

    @classmethod
    def from_view(cls, engine: LocalEngine, schema: StructType, create_view: ViewFactory) -> Self:
        """Return the rows of a view that has the columns `to_physical_schema(schema)`."""
        name = cls.generate_view_name()
        return cls.from_query(engine, schema, f"FROM {name}", {name: create_view})

    @staticmethod
    def generate_view_name() -> str:
        return f"view{next(_view_numbers)}"

    @property
    def schema(self) -> StructType:
        return self.fields

    def infer_type(self, column: Column) -> DataType:
        return self._translate(column).type

    def select_with_hash(self, columns: Sequence[str], name: str, values: Sequence[Column]) -> Table:
        """DuckDB would call the hash function for every 2,048 rows of every read."""
        self.infer_type(F.xxhash64(*values))
        constants = list(takewhile(_is_integer_literal, map(self._translate, values)))
        seed = hash_integers([(value.constant, value.type) for value in constants])
        arguments = self.select(*columns, *values[len(constants) :])
        schema = StructType([*arguments.schema.fields[: len(columns)], Field(name, LONG)])
        return arguments.map_arrow(partial(append_hash, len(columns), seed), schema)

    def compile_projection(self, columns: Sequence[Column]) -> Projection:
        items = [self._translate_item(column, ()) for column in columns]
        used_names = {name for _, value in items for name in _COLUMN_REFERENCE.findall(value.sql)}
        inputs: dict[str, Field] = {}
        for name, item in zip(self.physical_names, self.fields, strict=True):
            if name in used_names:
                inputs.setdefault(name, item)
        input_types = to_physical_schema(StructType(inputs.values())).types
        view_name = self.generate_view_name()
        result = self._build_select(items, f"FROM {view_name} t", {})

        def evaluate(rows: pa.Table) -> pa.Table:
            # The first column keeps the row count if the expressions read no column.
            view_columns = {"unused": pa.nulls(len(rows))}
            for (name, item), data_type in zip(inputs.items(), input_types, strict=True):
                is_present = item.name in rows.column_names
                view_columns[name] = (
                    rows[item.name].cast(data_type) if is_present else pa.nulls(len(rows), data_type)
                )
            view = pa.Table.from_arrays(list(view_columns.values()), list(view_columns))
            return replace(
                result, views={view_name: lambda cursor, name: cursor.register(name, view)}
            ).to_arrow()

        return Projection([item.name for item in inputs.values()], evaluate)

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        items = list(zip(self.fields, self._values, strict=True))
        for name, column in columns.items():
            item = self._translate_item(column.alias(name, column.metadata), ("window", "generator"))
            indexes = [index for index, old in enumerate(self.fields) if old.name.lower() == name.lower()]
            for index in indexes:
                items[index] = item
            items += [] if indexes else [item]
        return self._project(items)

    def drop(self, *names: str) -> Table:
        dropped = {name.lower() for name in names}
        items = zip(self.fields, self._values, strict=True)
        return self._project([item for item in items if item[0].name.lower() not in dropped])

    def with_names(self, names: Sequence[str]) -> Table:
        fields = (replace(old, name=name) for old, name in zip(self.fields, names, strict=True))
        return replace(self, fields=StructType(fields))

    def where(self, condition: Column) -> Table:
        return self._append_clause(f"WHERE {self._translate(condition)}")

    def distinct(self) -> Table:
        return self._aggregate([F.col(name) for name in self.columns], [])

    def join(self, other: Table, on: Sequence[str], how: JoinType, *, is_other_small: bool = False) -> Table:
        assert isinstance(other, LocalTable)
        left, right = self._qualify("l"), other._qualify("r")
        conditions, key_items = [], []
        for name in on:
            [left_key], [right_key] = (
                [item for item in side if item[0].name.lower() == name.lower()] for side in (left, right)
            )
            key_type = self._find_common_type([left_key[1].type, right_key[1].type])
            conditions.append(f"{self._cast(left_key[1], key_type)} = {self._cast(right_key[1], key_type)}")
            key_items.append(left_key)
        key_names = {name.lower() for name in on}
        items = left + right if how in ("inner", "left") else left
        items = key_items + [item for item in items if item[0].name.lower() not in key_names]
        clauses = f"FROM ({self.query}) t_l {how} JOIN ({other.query}) t_r ON {' AND '.join(conditions)}"
        return self._build_select(items, clauses, {**self.views, **other.views})

    def union(self, *others: Table) -> Table:
        if not others:
            return self
        tables = [table for table in (self, *others) if isinstance(table, LocalTable)]
        values = [
            {item.name.lower(): value for item, value in zip(table.fields, table._values, strict=True)}
            for table in tables
        ]
        fields: dict[str, Field] = {}
        for item in chain.from_iterable(table.fields for table in tables):
            if (key := item.name.lower()) not in fields:
                common_type = self._find_common_type(
                    [columns[key].type for columns in values if key in columns]
                )
                fields[key] = replace(item, type=common_type)
        selects = [
            format_select(
                [
                    self._cast(columns.get(key, build_null(VOID)), item.type).sql
                    for key, item in fields.items()
                ]
            )
            + f" FROM ({table.query}) t"
            for table, columns in zip(tables, values, strict=True)
        ]
        views = {name: view for table in tables for name, view in table.views.items()}
        return self.from_query(self.engine, StructType(fields.values()), " UNION ALL ".join(selects), views)

    def limit(self, row_count: int) -> Table:
        return self._append_clause(f"LIMIT {row_count:d}")

    def map_arrow(
        self,
        mapper: BatchMapper,
        schema: StructType,
        partition_count: int | None = None,
        partition_index: Column | None = None,
    ) -> Table:
        if partition_count is None and self.range_partition_count:
            partition_count = self.range_partition_count
            partition_index = (F.col("id") % partition_count).cast(INTEGER)

        source: LocalTable = self
        if partition_index is not None and partition_count and partition_count > 1:
            index_item = Field("partition", INTEGER), self._cast(self._translate(partition_index), INTEGER)
            source = self._project([*zip(self.fields, self._values, strict=True), index_item])
        with translate_unsupported(self.engine):
            physical_schema = to_physical_schema(schema)
        rows = MappedRows(source, mapper, physical_schema, partition_count, is_indexed=source is not self)
        return self.from_view(self.engine, schema, rows.create_view)

    def persist(self) -> Table:
        is_in_memory = self.query.removeprefix("FROM ") in self.views
        return self if is_in_memory else self.map_arrow(iter, self.fields, 1)

    def ensure_repeatable_reads(self) -> Table:
        """The allowlist has no nondeterministic function, so only the query's clauses matter."""
        return self.persist() if _UNREPEATABLE_CLAUSE.search(self.query) else self

    def to_arrow(self) -> pa.Table:
        with self.stream_batches() as batches:
            return pa.Table.from_batches(batches, to_arrow_schema(self.fields))

    @contextmanager
    def stream_batches(self) -> Iterator[Iterator[pa.RecordBatch]]:
        """Run the query, and yield an iterator over its rows."""
        with translate_unsupported(self.engine):
            to_physical_schema(self.fields)
        schema = to_arrow_schema(self.fields)
        # Copies of a column share their Arrow buffers.
        index_by_name = {name: index for index, name in enumerate(dict.fromkeys(self.physical_names))}
        indexes = [index_by_name[name] for name in self.physical_names]
        query = f"{format_select(list(index_by_name))} FROM ({self.query})"
        with self.engine.database.stream_query(query, self.views) as batches:
            yield (cast_batch(batch.select(indexes), schema) for batch in batches)

    def _select(self, columns: Sequence[Column]) -> Table:
        return self._project([self._translate_item(column, ("window", "generator")) for column in columns])

    def _aggregate(self, keys: Sequence[Column], aggregates: Sequence[Column]) -> Table:
        items = [self._translate_item(key, ()) for key in keys]
        kinds: list[FunctionKind] = ["aggregate"]
        items += [self._translate_item(column, kinds) for column in aggregates]
        positions = ", ".join(str(position) for position in range(1, len(keys) + 1))
        return self._build_select(items, f"FROM ({self.query}) t GROUP BY {positions or '()'}", self.views)

    def _order_by(self, keys: Sequence[SortKey], limit: int | None) -> Table:
        order = ", ".join(f"{self._translate(key.column)} {key.modifiers}" for key in keys)
        return self._append_clause(f"ORDER BY {order}{'' if limit is None else f' LIMIT {limit:d}'}")

    def _write_directory(self, store: Store, path: str, row_group_size: int | None) -> None:
        with self.stream_batches() as batches:
            schema, thread_count = to_arrow_schema(self.fields), self.engine.database.thread_count
            write_directory(store, path, schema, batches, row_group_size, thread_count)
        store.create_file(f"{path}/_SUCCESS").close()

    @cached_property
    def _values(self) -> list[TypedSql]:
        # Qualified, because DuckDB would otherwise resolve `c1` to an earlier alias of the same `SELECT`.
        return [
            TypedSql(f"t.{name}", item.type)
            for name, item in zip(self.physical_names, self.fields, strict=True)
        ]

    @cached_property
    def _scope(self) -> Scope:
        return Scope(map(Binding, self.columns, self._values, strict=True))

    @cached_property
    def _fields_by_name(self) -> dict[str, Field]:
        return {item.name.lower(): item for item in self.fields}

    def _qualify(self, side: str) -> list[tuple[Field, TypedSql]]:
        pairs = zip(self.fields, self.physical_names, strict=True)
        return [(item, TypedSql(f"t_{side}.{name}", item.type)) for item, name in pairs]

    def _translate(self, column: Column, allowed_kinds: Collection[FunctionKind] = ()) -> TypedSql:
        if column.source_name is not None:
            return self._scope.resolve([column.source_name])
        with translate_unsupported(self.engine):
            return ExpressionTranslator(self._scope, self.engine.timezone, allowed_kinds).translate_text(
                column.sql
            )

    def _translate_item(
        self, column: Column, allowed_kinds: Collection[FunctionKind]
    ) -> tuple[Field, TypedSql]:
        value = self._translate(column, allowed_kinds)
        # As in Spark, a column that is selected unchanged keeps its metadata.
        source = self._fields_by_name[column.source_name.lower()] if column.source_name is not None else None
        return Field(
            column.name or "", value.type, column.metadata or (source.metadata if source else {})
        ), value

    def _cast(self, value: TypedSql, target: DataType) -> TypedSql:
        with translate_unsupported(self.engine):
            return cast_value(value, target, self.engine.timezone, f"CAST(... AS {target})")

    def _find_common_type(self, data_types: Sequence[DataType]) -> DataType:
        with translate_unsupported(self.engine):
            return find_common_type(data_types)

    def _project(self, items: Sequence[tuple[Field, TypedSql]]) -> Self:
        if {value.sql for _, value in items} <= {value.sql for value in self._values}:
            names = [value.sql.removeprefix("t.") for _, value in items]
            return type(self)(
                self.engine, StructType(item for item, _ in items), self.query, names, self.views
            )
        return self._build_select(items, f"FROM ({self.query}) t", self.views)

    def _append_clause(self, clause: str) -> Self:
        return replace(self, query=f"FROM ({self.query}) t {clause}", range_partition_count=None)

    def _build_select(
        self, items: Sequence[tuple[Field, TypedSql]], clauses: str, views: Mapping[str, ViewFactory]
    ) -> Self:
        schema = StructType(item for item, _ in items)
        table = self.from_select(self.engine, schema, [value.sql for _, value in items], clauses, views)
        # The copies of a column refer to the first, so that it is converted to Arrow only once.
        first_names: dict[str, str] = {}
        names = [
            first_names.setdefault(value.sql, name) if _COLUMN_REFERENCE.fullmatch(value.sql) else name
            for (_, value), name in zip(items, table.physical_names, strict=True)
        ]
        return replace(table, physical_names=names)


def _is_integer_literal(value: TypedSql) -> bool:
    return value.type.is_integral and isinstance(value.constant, int)


@contextmanager
def translate_unsupported(engine: LocalEngine) -> Iterator[None]:
    """Replace an `UnsupportedSqlError` from the block by the error that the `engine` setting calls for."""
    try:
        yield
    except UnsupportedSqlError as error:
        raise engine.build_unsupported_error(str(error)) from None
