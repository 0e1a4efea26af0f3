"""Reads the current rows of a source: files, a PostgreSQL table, a Spark catalog table or a query."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

from stratagem.catalog.captures import Origin
from stratagem.engine.base import Engine
from stratagem.engine.files import FILE_COLUMN, ORIGIN_COLUMN
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.sources.entity_key import EntityKey
from stratagem.sources.files import get_file_origin, read_files
from stratagem.sources.formats.base import ReadOptions, SourceRows
from stratagem.sources.listing import SourceFile, list_files
from stratagem.sources.origins import describe_origin
from stratagem.spec.document import Document
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.project import ProjectSpec
from stratagem.spec.source import SourceSpec
from stratagem.spec.time import DayRange
from stratagem.sql import functions as F
from stratagem.sql.references import contains_identifier, get_bare_column_name
from stratagem.storage.store import Store

WHOLE_SOURCE_KEY = "/"
"""The key of the only partition of a source that has no files."""

EMPTY_SOURCE_MESSAGE = "its files are empty. Give them a header and rows."


@dataclass(frozen=True)
class Source:
    """One of a project's sources. A partition of it is one file, or the whole source if it has no `path`."""

    name: str
    project: Document[ProjectSpec]
    project_directory: Path
    engine: Engine
    dependents: tuple[str, ...] = ()
    """The `sql` sources through which this one is being read."""

    @property
    def spec(self) -> SourceSpec:
        return self.project.spec.sources[self.name]

    @property
    def timezone(self) -> str:
        return self.project.spec.timezone

    @property
    def user_key(self) -> EntityKey:
        """The key that the source's `user` defines."""
        return EntityKey(self.spec.user or "")

    @cached_property
    def files(self) -> dict[str, SourceFile]:
        """The files that `path` matches, by partition key."""
        with self.project.locate_issues("sources", self.name, "path"):
            files = list_files(self.spec.path or (), self.project_directory)
        return {get_file_origin(file): file for file in files}

    @cached_property
    def inputs(self) -> list[Source]:
        """The other sources that its query names."""
        names = [name for name in self.project.spec.sources if contains_identifier(self.spec.sql, name)]
        # A query may use its own name, or that of a query built on it, for a column or an alias.
        chain = (*self.dependents, self.name)
        return [replace(self, name=name, dependents=chain) for name in names if name not in chain]

    def fingerprint_partitions(self) -> dict[str, str | None]:
        """Return, by partition key, a fingerprint that changes whenever the rows may have changed.

        The fingerprint is None for a table, or a query that reads one, because its changes cannot be detected.
        """
        definition = self.spec.model_dump(exclude={"path", "late", "quiet", "closed"})
        if self.spec.path:
            return {
                key: compute_fingerprint(file.size, file.modified_ns, definition)
                for key, file in self.files.items()
            }
        input_fingerprints = [source.fingerprint_partitions() for source in self.inputs]
        is_fingerprinted = input_fingerprints and all(
            all(fingerprints.values()) for fingerprints in input_fingerprints
        )
        return {
            WHOLE_SOURCE_KEY: compute_fingerprint(input_fingerprints, definition)
            if is_fingerprinted
            else None
        }

    def describe_origins(self) -> dict[str, Origin]:
        """Return the origins of this source and of those that it queries, by name."""
        origins = {
            name: origin for source in self.inputs for name, origin in source.describe_origins().items()
        }
        return origins | {
            self.name: describe_origin(self.project, self.project_directory, self.name, self.files.values())
        }

    def compute_digests_in_database(self) -> dict[date, str] | None:
        """Return a digest of each day's rows, or None unless PostgreSQL can evaluate the source's times."""
        if not (self.spec.url and self.spec.table):
            return None
        from stratagem.sources.postgres import compute_day_digests

        return compute_day_digests(
            self.spec.url,
            self.spec.table,
            self._get_time_columns(),
            self.timezone,
            hash_rows=self.spec.late is None,
        )

    def read(
        self,
        scratch: Store,
        partition_keys: Collection[str] | None = None,
        *,
        types: Mapping[str, str] | None = None,
        day_ranges: Collection[DayRange] | None = None,
        limit: int | None = None,
    ) -> SourceRows | None:
        """Return the source's rows with `ORIGIN_COLUMN`, or None if no file has even a header.

        Args:
            scratch: A store for temporary tables, which the result may depend on.
            partition_keys: The files to read, or None for all.
            types: The Spark types that columns of text files must have, by lower-case name.
            day_ranges: The due days that are required. Rows of other days may be returned too.
            limit: The number of rows of each file or table that is required. More may be returned.

        Raises:
            InputError: The source cannot be read.
        """
        spec = self.spec
        id_column = spec.user.strip("`").lower() if spec.user else None
        with self.project.locate_issues("sources", self.name):
            if spec.path:
                files = [
                    self.files[key] for key in (self.files if partition_keys is None else partition_keys)
                ]
                id_types = {id_column: "id"} if id_column else {}
                options = ReadOptions(
                    spec, self._get_required_columns(), {**(types or {}), **id_types}, limit
                )
                rows = read_files(self.engine, scratch, files, options)
                return rows and replace(rows, id_column=id_column)
            if spec.url and spec.table:
                from stratagem.sources.postgres import DayFilter, copy_table

                day_filter = (
                    DayFilter(self._get_time_columns(), day_ranges, self.timezone) if day_ranges else None
                )
                copy = copy_table(
                    scratch, spec.url, spec.table, id_column=id_column, day_filter=day_filter, limit=limit
                )
                rows = SourceRows(self.engine.read_table(scratch, copy))
            else:
                with prefix_issue_keys("table" if spec.table else "sql"):
                    rows = (
                        SourceRows(self.engine.read_catalog_table(spec.table))
                        if spec.table
                        else self._run_query(scratch, limit)
                    )
            return replace(
                rows,
                table=rows.table.with_column(ORIGIN_COLUMN, F.lit(WHOLE_SOURCE_KEY)),
                id_column=id_column,
            )

    def read_all(self, scratch: Store, limit: int | None = None) -> SourceRows:
        """Return all rows, without `ORIGIN_COLUMN`. Raise `InputError` if the files are empty."""
        rows = self.read(scratch, limit=limit)
        if rows is None:
            with self.project.locate_issues("sources", self.name, "path"):
                raise InputError(EMPTY_SOURCE_MESSAGE)
        return replace(rows, table=rows.table.drop(ORIGIN_COLUMN))

    def _get_time_columns(self) -> list[str]:
        return [sql.strip("`") for sql in (self.spec.time, self.spec.known_at) if sql]

    def _get_required_columns(self) -> dict[str, str]:
        """Return the columns that `user` and `time` name directly, each mapped to that key."""
        keys = {"user": self.spec.user, "time": self.spec.time}
        return {name: key for key, sql in keys.items() if (name := get_bare_column_name(sql))}

    def _run_query(self, scratch: Store, limit: int | None) -> SourceRows:
        inputs = {source.name: source.read_all(scratch, limit) for source in self.inputs}
        body = (self.spec.sql or "").strip().rstrip(";")
        dropped_columns = [] if FILE_COLUMN in body else [FILE_COLUMN]
        tables = {name: rows.table.drop(*dropped_columns) for name, rows in inputs.items()}
        table = self.engine.run_query(body, tables)
        names = [name.lower() for name in table.columns]
        if duplicate_name := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"the query has two columns named `{duplicate_name}`. Rename one with AS.")
        return SourceRows(
            table,
            {
                name: invalid_value
                for rows in inputs.values()
                for name, invalid_value in rows.invalid_values.items()
            },
        )
