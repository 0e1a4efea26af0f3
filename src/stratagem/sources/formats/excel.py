"""Reads the rows of a workbook as text."""

from collections.abc import Iterator
from io import BytesIO

from stratagem.errors import InputError
from stratagem.sources.formats.header import Row
from stratagem.sources.listing import SourceFile
from stratagem.storage.uris import resolve_filesystem


def iter_sheet_rows(file: SourceFile) -> Iterator[Row]:
    """Yield the rows of the only sheet that has data. Raise `InputError` if there are several."""
    from python_calamine import CalamineError, CalamineWorkbook

    filesystem, path = resolve_filesystem(file.uri)
    try:
        with filesystem.open_input_stream(path) as stream:
            workbook = CalamineWorkbook.from_filelike(BytesIO(stream.read()))
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise InputError(f"{file.uri} is not a whole workbook ({error}). Save it again.") from None
    nonempty_names = [name for name, sheet in sheets.items() if sheet.height]
    if len(nonempty_names) > 1:
        raise InputError(
            f"{file.uri} has data in several sheets: {', '.join(nonempty_names)}. Save each as a file of its own."
        )
    for name in nonempty_names:
        for row in sheets[name].iter_rows():
            # Excel stores integers as floats too.
            yield [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in row]
