"""The reader of each file format."""

from stratagem.sources.formats.base import FileReader
from stratagem.sources.formats.json_lines import JsonLinesReader
from stratagem.sources.formats.parquet import ParquetFileReader
from stratagem.sources.formats.text import TextFileReader
from stratagem.sources.listing import FileFormat

_TEXT_READER = TextFileReader()

READERS: dict[FileFormat, FileReader] = {
    "csv": _TEXT_READER,
    "excel": _TEXT_READER,
    "parquet": ParquetFileReader(),
    "json": JsonLinesReader(),
}
