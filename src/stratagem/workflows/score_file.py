"""Exports a day's scores as one CSV or Parquet file."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from stratagem.catalog.scores import ScoreRecord
from stratagem.errors import InputError
from stratagem.sources.listing import list_files
from stratagem.storage.export import ExportFile
from stratagem.storage.parquet import stream_parquet
from stratagem.storage.store import Store
from stratagem.workspace import Workspace

_FORMULA_PATTERN, _NUMBER_PATTERN = r"^(\s*[=+\-@]|[\t\r])", r"^[+-]?\d+(\.\d+)?$"


def check_destination(workspace: Workspace, export: ExportFile) -> None:
    """Raise `InputError` if `export` cannot be written, or would overwrite a source's file."""
    input_uris: list[str] = []
    for source in workspace.project.spec.sources.values() if export.path.exists() else ():
        # Scoring reads the facts, so a source's files may be missing.
        with suppress(InputError):
            input_uris += [file.uri for file in list_files(source.path or (), workspace.directory)]
    export.check_writable(input_uris)


def write_scores(store: Store, score_record: ScoreRecord, export: ExportFile) -> None:
    """Write the table of `score_record` to `export`. In CSV, spreadsheet formulas are escaped."""
    rows = stream_parquet(store.resolve_path(score_record.table.path))
    batches = rows if export.is_parquet else map(_escape_formulas, rows)
    export.write(pa.RecordBatchReader.from_batches(rows.schema, batches))


def _escape_formulas(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""

    def escape_column(values: pa.Array) -> pa.Array:
        is_formula = pc.and_not(
            pc.match_substring_regex(values, _FORMULA_PATTERN),
            pc.match_substring_regex(values, _NUMBER_PATTERN),
        )
        return pc.if_else(is_formula, pc.utf8_replace_slice(values, 0, 0, "'"), values)

    columns = [
        escape_column(column) if pa.types.is_string(column.type) else column for column in batch.columns
    ]
    return pa.record_batch(columns, schema=batch.schema)
