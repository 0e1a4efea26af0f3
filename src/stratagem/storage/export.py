"""Atomically writes a CSV, TSV or Parquet file that a user asked for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from stratagem.errors import InputError
from stratagem.storage.parquet import write_parquet

_PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


@dataclass(frozen=True)
class ExportFile:
    """An output file, whose format follows from the suffix of `path`."""

    path: Path

    @property
    def is_parquet(self) -> bool:
        return self.path.name.lower().endswith(_PARQUET_SUFFIXES)

    def check_writable(self, inputs: Iterable[str | Path]) -> None:
        """Check the path before any work is done.

        Raises:
            InputError: The path is one of `inputs`, has an unsupported suffix, or is not writable.
        """
        if self.path.exists() and any(Path(path).exists() and self.path.samefile(path) for path in inputs):
            raise InputError(f"{self.path} is an input, and writing would overwrite it. Give another path.")
        if self.path.is_dir() or not self.path.name.lower().endswith(_PARQUET_SUFFIXES + _TEXT_SUFFIXES):
            raise InputError(f"cannot write {self.path}. Name a file that ends in .csv, .tsv or .parquet.")
        directory = next(parent for parent in self.path.absolute().parents if parent.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise InputError(f"cannot write {self.path}, since {directory} is not a writable directory.")

    def write(self, rows: pa.RecordBatchReader, delimiter: str = ",") -> None:
        """Write `rows` to a temporary file and rename it, so that a failure leaves any existing file intact.

        Args:
            rows: The rows to write.
            delimiter: The field separator of a CSV file. A TSV file always uses tabs.

        Raises:
            InputError: The file cannot be written.
        """
        path = self.path.resolve()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=path.parent, prefix=".") as temporary_directory:
                temporary_path = Path(temporary_directory, self.path.name.lower())
                if self.is_parquet:
                    write_parquet(temporary_path, rows.schema, rows)
                else:
                    _write_text(
                        rows, temporary_path, "\t" if ".tsv" in temporary_path.suffixes[-2:] else delimiter
                    )
                with temporary_path.open("rb") as file:
                    os.fsync(file.fileno())
                temporary_path.replace(path)
        except (OSError, duckdb.IOException) as error:
            raise InputError(f"cannot write {self.path}: {error}") from None


def _write_text(rows: pa.RecordBatchReader, path: Path, delimiter: str) -> None:
    # Arrow's CSV writer quotes every string, and DuckDB's only those that need it.
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        connection.from_arrow(rows).write_csv(str(path), sep=delimiter, header=True)
