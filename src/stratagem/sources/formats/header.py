"""Finds the header row of a text file, and the names of its columns."""

import re
import statistics
from collections.abc import Mapping, Sequence

from stratagem.errors import InputError, SettingText, format_unknown_name
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec

type Row = list[str]

HEAD_ROW_COUNT = 100
"""How many rows are searched for the delimiter and the header."""


def find_header(
    head: Sequence[Row], format_spec: FormatSpec, required_columns: Mapping[str, str], file: SourceFile
) -> tuple[int, list[str]]:
    """Return the number of rows before the data, and the column names.

    A row that is much narrower than the table is taken as a title, and skipped.

    Args:
        head: The first rows of the file.
        format_spec: The source's format settings.
        required_columns: The columns that the file must have, each mapped to the key that names it.
        file: The file, for messages.

    Raises:
        InputError: The header is missing, has a duplicate name, or lacks a required column.
    """
    median_width = statistics.median_high(filter(None, map(get_row_width, head)))
    if median_width == 1 and _is_space_aligned(head) and not format_spec.csv.delimiter:
        setting = SettingText("`csv: {delimiter: whitespace}`", "`--delimiter whitespace`")
        raise InputError(
            t"the columns of {file.uri} are separated by spaces. Add {setting}, "
            t"and put quotes around values that hold a space."
        )
    required_names = {name.lower() for name in required_columns}
    wide_row_indices = [
        row_index for row_index, row in enumerate(head) if get_row_width(row) > median_width / 2
    ]
    if format_spec.columns:
        if max(map(get_row_width, head)) > len(format_spec.columns) or 2 * median_width < len(
            format_spec.columns
        ):
            setting = SettingText("`columns`", "--columns")
            raise InputError(
                t"{setting} has {len(format_spec.columns)} names, but {file.uri} has {median_width} columns."
            )
        skip_rows, names = wide_row_indices[0], list(format_spec.columns)
        skip_rows += [name.lower() for name in _get_header_names(head[skip_rows])] == [
            name.lower() for name in names
        ]
    else:
        matching_indices = (
            row_index
            for row_index, row in enumerate(head)
            if required_names <= {name.lower() for name in _get_header_names(row)}
        )
        row_index = next(matching_indices, wide_row_indices[0]) if required_names else wide_row_indices[0]
        skip_rows, names = row_index + 1, _get_header_names(head[row_index])
        if _is_data_row(head, row_index):
            setting = SettingText("`columns: [...]`", "`--columns A,B,C`")
            raise InputError(
                t"{file.uri} seems to have no header: it starts with `{', '.join(names[:4])}`. "
                t"Add a header, or name the columns with {setting}."
            )
    lower_names = [name.lower() for name in names]
    if duplicate_name := next((name for name in names if lower_names.count(name.lower()) > 1), None):
        raise InputError(f"{file.uri} has two columns named `{duplicate_name}`. Rename one.")
    if missing_column := next((name for name in required_columns if name.lower() not in lower_names), None):
        raise InputError(
            f"{file.uri} has {format_unknown_name('column', missing_column, names)}",
            key=(required_columns[missing_column],),
        )
    return skip_rows, names


def _is_data_row(head: Sequence[Row], row_index: int) -> bool:
    """Return whether a candidate header is data: many of its cells are numeric, or recur in later rows."""
    later_rows = [row for row in head[row_index + 1 :] if row != head[row_index]]
    data_cell_count = sum(
        bool(re.fullmatch(r"[-\d: T]+[-.:,][-\d.: T]+", cell))
        or any(row[index : index + 1] == [cell] for row in later_rows)
        for index, cell in enumerate(head[row_index])
        if cell
    )
    return data_cell_count >= max(2, get_row_width(head[row_index]) / 3)


def _is_space_aligned(head: Sequence[Row]) -> bool:
    word_counts = [len(row[0].split()) for row in head if get_row_width(row) == 1]
    return statistics.median_low(word_counts) > 1


def get_row_width(row: Row) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return next((index for index in range(len(row), 0, -1) if row[index - 1].strip()), 0)


def _get_header_names(row: Row) -> list[str]:
    return [cell.strip() or f"_c{index}" for index, cell in enumerate(row[: get_row_width(row)])]
