"""Groups the user's files into tables, and reads a bounded sample of each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stratagem.catalog.invalid_values import InvalidValue
from stratagem.errors import InputError
from stratagem.scaffold.paths import get_series_key, infer_source_name, infer_source_paths
from stratagem.sources.formats.verbatim import read_column_names, read_verbatim
from stratagem.sources.listing import SourceFile, list_files
from stratagem.spec.settings import resolve_path
from stratagem.spec.source import FormatSpec

_MAX_SAMPLE_BYTES, _MAX_SAMPLE_FILES = 32_000_000, 400
"""A table's latest files are read in full, up to these limits. Of a larger file, only the first rows are read."""
_MAX_SAMPLE_ROWS = 400_000
_MAX_INSPECTED_SERIES_FILES = 12
"""A longer series of files is assumed to be one table, without reading every header."""
_MAX_TABLES = 30


@dataclass(frozen=True)
class TableSample:
    """The sampled rows of one table."""

    name: str
    path: list[str]
    """The source's `path` setting."""
    files: list[SourceFile]
    rows: pa.Table
    """The sampled rows. Struct fields are flattened to columns with names such as `user.id`."""
    top_level_columns: list[str]
    invalid_values: dict[str, InvalidValue]
    sampled_fraction: float
    """The approximate fraction of the table that `rows` holds. It is 1 only if all rows were read."""
    _codes: dict[str, NDArray[np.int64]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.rows.schema if not pa.types.is_nested(column.type)]

    @property
    def display_path(self) -> str:
        return self.path[0] + " and others" * (len(self.path) > 1)

    def find_column(self, *names: str) -> str | None:
        """Return the first of `names` that is a column, ignoring case, as the table spells it."""
        columns_by_lowercase = {name.lower(): name for name in self.columns}
        return next(
            (columns_by_lowercase[name.lower()] for name in names if name.lower() in columns_by_lowercase),
            None,
        )

    def get_codes(self, name: str) -> NDArray[np.int64]:
        """Return the cached `encode_as_codes` result for the column `name`."""
        if name not in self._codes:
            self._codes[name] = encode_as_codes(self.rows[name])
        return self._codes[name]

    def count_distinct(self, name: str) -> int:
        return int(self.get_codes(name).max()) + 1

    def count_non_null(self, name: str) -> int:
        return int(len(self.rows) - self.rows[name].null_count)


def is_number(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type))


def encode_as_codes(values: pa.ChunkedArray) -> NDArray[np.int64]:
    """Return a zero-based integer code for each distinct value, and -1 for null."""
    return np.asarray(values.combine_chunks().dictionary_encode().indices.fill_null(-1), np.int64)


def read_tables(paths: Sequence[str], format_spec: FormatSpec, project_directory: Path) -> list[TableSample]:
    """Return a sample of each table in `paths`.

    Args:
        paths: Files, directories or globs, relative to the working directory.
        format_spec: Format options for all the files.
        project_directory: The directory that each sample's `path` is relative to.

    Raises:
        InputError: A file cannot be read, a table is empty, or there are too many tables.
    """
    files_by_path = {path: list_files([path], Path.cwd()) for path in paths}
    groups = _group_files(files_by_path, format_spec, project_directory)
    if len(groups) > _MAX_TABLES:
        raise InputError(
            f"These files hold {len(groups)} different tables. Name those of up to {_MAX_TABLES}."
        )
    tables: list[TableSample] = []
    for files in groups:
        name = infer_source_name(files, [table.name for table in tables])
        tables.append(
            _read_table_sample(
                name, infer_source_paths(files, files_by_path, project_directory), files, format_spec
            )
        )
    return tables


def _group_files(
    files_by_path: Mapping[str, Sequence[SourceFile]], format_spec: FormatSpec, project_directory: Path
) -> list[list[SourceFile]]:
    """Group files into tables.

    Files with the same columns form one table if they are a series or were matched by the same path. Files of
    a series may also differ by added columns.
    """
    series: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    group_keys: dict[str, tuple[str, str]] = {}
    for path, files in files_by_path.items():
        location = resolve_path(path, Path.cwd())
        for file in files:
            series_key = get_series_key(file.uri)
            series[series_key][file.uri] = file
            # A directory that contains the project is not a table, and each subdirectory may be a separate one.
            if len(files) > 1 and not project_directory.is_relative_to(location):
                group_keys.setdefault(
                    series_key, (path, series_key.rpartition("/")[0] if file.root == location else "")
                )
    groups: dict[tuple[object, frozenset[str]], list[SourceFile]] = defaultdict(list)
    for series_key, files_by_uri in series.items():
        series_files, group_key = list(files_by_uri.values()), group_keys.get(series_key, series_key)
        if len(series_files) > _MAX_INSPECTED_SERIES_FILES:
            groups[group_key, _read_header(max(series_files, key=lambda file: file.size), format_spec)] += (
                series_files
            )
            continue
        headers = [_read_header(file, format_spec) for file in series_files]
        for file, header in zip(series_files, headers, strict=True):
            groups[group_key, max((other for other in headers if header <= other), key=len)].append(file)
    return [sorted(group, key=lambda file: file.uri) for group in groups.values()]


def _read_header(file: SourceFile, format_spec: FormatSpec) -> frozenset[str]:
    return frozenset(name.lower() for name in read_column_names(file, format_spec))


def _read_table_sample(
    name: str, path: list[str], files: list[SourceFile], format_spec: FormatSpec
) -> TableSample:
    latest_files = [file for file in reversed(files) if file.format == files[-1].format][:_MAX_SAMPLE_FILES]
    file_count = int(
        np.searchsorted(np.cumsum([file.size for file in latest_files]), _MAX_SAMPLE_BYTES, side="right")
    )
    sampled_files, row_limit = (
        (latest_files[:file_count][::-1], None) if file_count else (latest_files[:1], _MAX_SAMPLE_ROWS)
    )
    with read_verbatim(sampled_files, format_spec, row_limit) as reader:
        rows = reader.typed_rows.read_all()
    if not len(rows):
        raise InputError(f"{files[-1].uri} has no rows. Check the path.")
    sampled_bytes = sum(file.size for file in sampled_files)
    sampled_fraction = min(sampled_bytes, rows.nbytes if row_limit else sampled_bytes) / sum(
        file.size for file in files
    )
    top_level_columns = rows.column_names
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    rows = pa.table(list(map(_normalize_type, rows.columns)), rows.column_names)
    return TableSample(
        name,
        path,
        files,
        rows,
        top_level_columns,
        dict(reader.invalid_values),
        min(sampled_fraction, 0.99 if row_limit else 1),
    )


def _normalize_type(values: pa.ChunkedArray) -> pa.ChunkedArray:
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        return _normalize_type(values.cast(data_type.value_type))
    if (
        pa.types.is_null(data_type)
        or pa.types.is_large_string(data_type)
        or pa.types.is_string_view(data_type)
    ):
        return values.cast(pa.string())
    return values.cast(pa.float64(), safe=False) if pa.types.is_decimal(data_type) else values
