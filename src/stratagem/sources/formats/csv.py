"""Detects the delimiter of a CSV file, and reads its rows as text."""

import csv
from collections import deque
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import islice

from stratagem.errors import InputError, SourceBehindError
from stratagem.sources.formats.header import HEAD_ROW_COUNT, Row
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec
from stratagem.storage.uris import resolve_filesystem


def detect_delimiter(file: SourceFile, format_spec: FormatSpec, delimiter_cache: dict[str, str]) -> str:
    """Return the file's delimiter. Detection is slow, so `delimiter_cache` holds it by header line."""
    head = "".join(islice(_iter_lines(file, format_spec), HEAD_ROW_COUNT))[:50_000].replace("\0", "")
    if (first_line := head.partition("\n")[0]) in delimiter_cache:
        return delimiter_cache[first_line]
    if not any(delimiter in head for delimiter in ";\t|"):
        return ","
    # The import alone takes longer than reading a small file.
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(head, list(",;\t|"))
    if (delimiter := (dialect and dialect.delimiter) or ",") in first_line:
        delimiter_cache[first_line] = delimiter
    return str(delimiter)


def _iter_lines(file: SourceFile, format_spec: FormatSpec) -> Iterator[str]:
    filesystem, path = resolve_filesystem(file.uri)
    with TextIOWrapper(
        filesystem.open_input_stream(path), encoding=format_spec.csv.encoding or "utf-8", newline=""
    ) as text:
        yield from (line.removeprefix("\ufeff") for line in text if line[0] != format_spec.csv.comment)


def iter_csv_rows(
    file: SourceFile, format_spec: FormatSpec, delimiter: str, *, strict: bool
) -> Iterator[Row]:
    """Yield the file's rows. With `strict`, an unclosed quote raises `InputError`."""
    lines = _iter_lines(file, format_spec)
    if delimiter == "whitespace":
        lines, delimiter = (line.replace("\t", " ").strip() for line in lines), " "
    reader, row_start_line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for row in reader:
            yield row
            row_start_line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"line {row_start_line} of {file.uri} has a quote that is not closed before the next delimiter. "
            "Close it, and write a quote within a quoted value twice."
        ) from None


def require_final_newline(file: SourceFile, format_spec: FormatSpec) -> None:
    """Raise `SourceBehindError` if the file, whose only short row is its last, is truncated."""
    (line,) = deque(_iter_lines(file, format_spec), maxlen=1)
    if not line.endswith(("\n", "\r")):
        raise SourceBehindError(
            f"{file.uri} stops in the middle of a row: `{line[:200]}`. If it is being written, try again once "
            "it is. If it is complete, end it with a line break."
        )
