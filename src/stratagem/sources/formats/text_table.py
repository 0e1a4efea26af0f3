"""Loads CSV and Excel files into one DuckDB table of text, whatever each file's dialect and column order."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from stratagem.engine.local.resources import get_engine_resources
from stratagem.engine.local.spill import SpillDirectory
from stratagem.errors import InputError, SettingText
from stratagem.sources.formats.csv import detect_delimiter, iter_csv_rows, require_final_newline
from stratagem.sources.formats.excel import iter_sheet_rows
from stratagem.sources.formats.header import HEAD_ROW_COUNT, Row, find_header, get_row_width
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec
from stratagem.storage.uris import escape_duckdb_glob, is_local

_MAX_ROW_BYTES = 2**24


@dataclass
class TextTable:
    """The DuckDB table `cells`: `file`, an index into `files`, then `c0`, `c1`... for `column_names`.

    Values are exactly as in the file, including padding.
    """

    database: duckdb.DuckDBPyConnection
    files: Sequence[SourceFile]
    column_names: list[str] = field(default_factory=list)
    delimiter: str = ","
    """The delimiter of the last file."""
    decimal_mark: str = "."
    """The decimal mark, which `infer_and_cast` sets."""

    def ensure_column(self, name: str) -> str:
        """Return the SQL name of column `name`, matched case-insensitively. Add the column if it is new."""
        known_names = [column_name.lower() for column_name in self.column_names]
        if name.lower() in known_names:
            return f"c{known_names.index(name.lower())}"
        self.column_names.append(name)
        self.database.execute(f"ALTER TABLE cells ADD COLUMN c{len(known_names)} VARCHAR")
        return f"c{len(known_names)}"


@dataclass(frozen=True)
class _FileLayout:
    """The delimiter and header of a file, and the number of rows before its data."""

    delimiter: str
    skip_rows: int
    column_names: tuple[str, ...]
    header: tuple[str, ...]
    is_duckdb_readable: bool
    """Whether DuckDB may be able to read the file as it is."""


@contextmanager
def read_text_table(
    files: Sequence[SourceFile],
    format_spec: FormatSpec,
    required_columns: Mapping[str, str],
    limit: int | None = None,
    spill_directory: Path | None = None,
) -> Iterator[TextTable]:
    """Yield the rows of `files` as a temporary table of text.

    Args:
        files: CSV and Excel files.
        format_spec: The source's format settings.
        required_columns: The columns that every file must have, each mapped to the key that names it.
        limit: The maximum number of rows to read from each file, or None for all.
        spill_directory: Where temporary files go. By default, the system's temporary directory.

    Raises:
        InputError: A file is unreadable or malformed, or lacks a required column.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
    delimiter_cache: dict[str, str] = {}
    layouts = [_detect_layout(file, format_spec, required_columns, delimiter_cache) for file in files]
    with (
        nullcontext(spill_directory) if spill_directory else TemporaryDirectory() as root,
        closing(SpillDirectory(Path(root))) as directory,
        _connect_database(directory) as database,
    ):
        database.execute("SET enable_progress_bar = false; CREATE TABLE cells (file INTEGER)")
        text_table = TextTable(database, files)
        for layout, file_indices in groupby(range(len(files)), layouts.__getitem__):
            if layout:
                text_table.delimiter = layout.delimiter
                _load_files(
                    text_table,
                    list(file_indices),
                    layout,
                    format_spec,
                    limit,
                    directory.path / "normalized.csv",
                )
        yield text_table


def _connect_database(directory: SpillDirectory) -> duckdb.DuckDBPyConnection:
    """Return a database with the local engine's limits, whose tables move to `directory` beyond them."""
    share = get_engine_resources().get_share(directory.count_processes(merge_own=True))
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "memory_limit": f"{share.memory_bytes // 2}B",
            "temp_directory": str(directory.path / "duckdb"),
            "threads": share.core_count,
        }
    )


@contextmanager
def _translate_read_errors(file: SourceFile, format_spec: FormatSpec) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        cp1252, utf16 = (
            SettingText(f"`csv: {{encoding: {name}}}`", f"`--encoding {name}`")
            for name in ("cp1252", "utf-16")
        )
        raise InputError(
            t"{file.uri} is not {format_spec.csv.encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            t"encoding, as in {cp1252} or {utf16}."
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {file.uri}: {error}") from None


def _detect_layout(
    file: SourceFile,
    format_spec: FormatSpec,
    required_columns: Mapping[str, str],
    delimiter_cache: dict[str, str],
) -> _FileLayout | None:
    """Return the file's layout, or None if it is empty."""
    with _translate_read_errors(file, format_spec):
        delimiter = format_spec.csv.delimiter or (
            "," if file.format == "excel" else detect_delimiter(file, format_spec, delimiter_cache)
        )
        head = list(islice(_iter_rows(file, format_spec, delimiter, strict=False), HEAD_ROW_COUNT))
    if not any(map(get_row_width, head)):
        return None
    skip_rows, names = find_header(head, format_spec, required_columns, file)
    is_duckdb_readable = (
        file.format == "csv"
        and is_local(file.uri)
        and not (format_spec.csv.encoding or format_spec.csv.comment)
        and len(delimiter) == 1
        and not any("\n" in "".join(row) for row in head[:skip_rows])
    )
    return _FileLayout(
        delimiter,
        skip_rows,
        tuple(names),
        tuple(head[skip_rows - 1][: len(names)] if skip_rows else ()),
        is_duckdb_readable,
    )


def _load_files(
    text_table: TextTable,
    file_indices: list[int],
    layout: _FileLayout,
    format_spec: FormatSpec,
    limit: int | None,
    normalized_path: Path,
) -> None:
    """Insert the files at `file_indices`, which share `layout`, into `text_table`.

    DuckDB reads well-formed files directly, many at once. Any other file is first rewritten to `normalized_path`.
    """
    if layout.is_duckdb_readable and not limit:
        with suppress(duckdb.InvalidInputException, duckdb.IOException):
            return _insert_csv_files(
                text_table, file_indices[0], [text_table.files[index].uri for index in file_indices], layout
            )
    if len(file_indices) > 1:
        for index in file_indices:
            _load_files(text_table, [index], layout, format_spec, limit, normalized_path)
        return None
    with _translate_read_errors(file := text_table.files[file_indices[0]], format_spec):
        _write_normalized_csv(file, layout, format_spec, limit, normalized_path)
    return _insert_csv_files(
        text_table, file_indices[0], [str(normalized_path)], replace(layout, delimiter=",", skip_rows=0)
    )


def _write_normalized_csv(
    file: SourceFile, layout: _FileLayout, format_spec: FormatSpec, limit: int | None, normalized_path: Path
) -> None:
    rows, column_count = (
        enumerate(_iter_rows(file, format_spec, layout.delimiter, strict=True), 1),
        len(layout.column_names),
    )
    with normalized_path.open("w", encoding="utf-8", newline="") as output:
        writer, row, short_row_count = csv.writer(output), list(layout.column_names), 0
        for row_number, row in islice(rows, layout.skip_rows, limit):
            if len(row) > column_count and get_row_width(row) > column_count:
                raise InputError(
                    f"row {row_number} of {file.uri} has more values than its {column_count} columns: "
                    f"`{layout.delimiter.join(row)[:200]}`. Put quotes around values that hold the delimiter."
                )
            writer.writerow(row if len(row) == column_count else (row + [""] * column_count)[:column_count])
            short_row_count += len(row) < column_count
    if short_row_count == 1 and len(row) < column_count and get_row_width(row) and not limit:
        require_final_newline(file, format_spec)


def _insert_csv_files(
    text_table: TextTable, first_file_index: int, paths: Sequence[str], layout: _FileLayout
) -> None:
    columns = [text_table.ensure_column(name) for name in layout.column_names]
    header = dict(zip(columns, layout.header, strict=False))
    # Concatenated files repeat their header.
    is_header = " AND ".join(f"coalesce({name}, '') = ${name}" for name in header) or "false"
    text_table.database.execute(
        f"""INSERT INTO cells BY NAME SELECT {first_file_index} + file_index AS file, *
        FROM read_csv($paths, delim = $delimiter, columns = $columns, skip = {layout.skip_rows}, quote = '"',
            escape = '"', auto_detect = false, header = false, hive_partitioning = false,
            max_line_size = {_MAX_ROW_BYTES}, buffer_size = {_MAX_ROW_BYTES})
        WHERE ({" OR ".join(f"trim({name}) <> ''" for name in columns)}) AND NOT ({is_header})""",
        {
            "paths": [escape_duckdb_glob(path) for path in paths],
            "delimiter": layout.delimiter,
            "columns": dict.fromkeys(columns, "VARCHAR"),
            **header,
        },
    )


def _iter_rows(file: SourceFile, format_spec: FormatSpec, delimiter: str, *, strict: bool) -> Iterator[Row]:
    if file.format == "excel":
        return iter_sheet_rows(file)
    return iter_csv_rows(file, format_spec, delimiter, strict=strict)
