"""Reads files in row order without an engine, both as typed values and exactly as they are written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stratagem.errors import InputError
from stratagem.sources.formats.base import VerbatimTable
from stratagem.sources.formats.registry import READERS
from stratagem.sources.formats.text_table import read_text_table
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec

__all__ = ["VerbatimTable", "read_column_names", "read_verbatim"]

_HEAD_ROW_COUNT = 1000


@contextmanager
def read_verbatim(
    files: Sequence[SourceFile], format_spec: FormatSpec, limit: int | None = None
) -> Iterator[VerbatimTable]:
    """Yield the table in `files`, or at least its first `limit` rows.

    Raises:
        InputError: The files are unreadable, have no rows, or have different formats.
    """
    formats = {"csv" if file.format == "excel" else file.format for file in files}
    if len(formats) > 1:
        raise InputError(f"{files[0].root} holds {' and '.join(sorted(formats))} files. Name one kind.")
    with READERS[files[0].format].read_verbatim(files, format_spec, limit) as table:
        yield table


def read_column_names(file: SourceFile, format_spec: FormatSpec) -> list[str]:
    """Return the names of the file's columns, or an empty list if it has no header."""
    if file.format in ("csv", "excel"):
        with read_text_table([file], format_spec, {}, _HEAD_ROW_COUNT) as text_table:
            return text_table.column_names
    with read_verbatim([file], format_spec, _HEAD_ROW_COUNT) as table:
        return list(table.typed_rows.schema.names)
