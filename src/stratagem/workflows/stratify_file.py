"""Samples a data file by a rules file, without a project.

The engine selects only row positions, so the output has the input's original values.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.engine.arrow import write_arrow_table
from stratagem.engine.base import Engine
from stratagem.engine.spark.session import FAST_STARTUP_SETTINGS
from stratagem.engine.standalone import run_without_project
from stratagem.engine.table import Table
from stratagem.errors import IssueCollector, ValidationIssue, transform_issues
from stratagem.progress import report_progress
from stratagem.sampling import Report, Sample, in_memory, stratify_numbered
from stratagem.sources.formats.verbatim import VerbatimTable, read_verbatim
from stratagem.sources.listing import list_files
from stratagem.spec.document import Document
from stratagem.spec.rules import RulesFile, StratifySpec
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import to_numpy
from stratagem.sql.references import is_compared_with_date, references_column
from stratagem.sql.types import STRING
from stratagem.storage.export import ExportFile
from stratagem.storage.store import Store, TableRef

if TYPE_CHECKING:
    from stratagem.catalog.invalid_values import InvalidValue

_SMALL_INPUT_BYTES = 20_000_000

_SPARK_SETTINGS = {"spark.driver.maxResultSize": "0"}


def stratify_file(path: str, rules_path: Path, output_path: Path, key: Sequence[str] = ()) -> Report:
    """Write a stratified sample of the files at `path` to `output_path`, and return its report.

    Args:
        path: A file, directory or glob pattern.
        rules_path: The YAML file of rules.
        output_path: The CSV, TSV or Parquet file to write.
        key: The columns that determine a row's rank, or none for all columns.

    Raises:
        InputError: A file or a rule is invalid, the rules conflict, or `output_path` cannot be written.
    """
    document = Document[RulesFile].load(rules_path, RulesFile)
    spec, key_prefix = document.spec.block, ["stratify"] * bool(document.spec.stratify)
    files, export = list_files([path], Path.cwd()), ExportFile(output_path)
    with document.locate_issues(*key_prefix, "reference"):
        reference_files = list_files([spec.reference], rules_path.absolute().parent) if spec.reference else []
    export.check_writable([rules_path, *(file.uri for file in files + reference_files)])
    is_small = sum(file.size for file in files + reference_files) < _SMALL_INPUT_BYTES

    with ExitStack() as stack:
        scratch = Store(stack.enter_context(TemporaryDirectory()))
        with report_progress(f"Reading {path}"):
            table = stack.enter_context(read_verbatim(files, spec))
            stored_rows, stored_reference = _StoredRows.write(scratch, table), None
        if reference_files:
            with (
                document.locate_issues(*key_prefix, "reference"),
                read_verbatim(reference_files, spec) as reference_table,
            ):
                stored_reference = _StoredRows.write(scratch, reference_table)

        def select_positions(engine: Engine) -> Sample[pa.Table]:
            numbered = stored_rows.read(engine)
            reference = stored_reference.read(engine) if stored_reference else None
            with document.locate_issues(*key_prefix), transform_issues(_locate_key_option):
                _reject_text_comparisons(numbered, table.invalid_values, spec)
                return stratify_numbered(numbered, spec, key, reference)

        spark_settings = _SPARK_SETTINGS | (FAST_STARTUP_SETTINGS if is_small else {})
        sample = run_without_project(select_positions, spark_settings, scratch)
        with report_progress(f"Writing {output_path}"):
            decimal_mark = "." if export.is_parquet else table.decimal_mark
            export.write(
                _select_sampled_rows(table.read_original(export.is_parquet), sample.rows, decimal_mark),
                table.delimiter,
            )
    return sample.report


@dataclass(frozen=True)
class _StoredRows:
    """A file's typed values and row positions, in a store from which either engine can read them."""

    store: Store
    ref: TableRef
    column_names: Sequence[str]

    @classmethod
    def write(cls, store: Store, table: VerbatimTable) -> Self:
        ref = write_arrow_table(store, in_memory.add_row_numbers(table.typed_rows), "values")
        return cls(store, ref, table.typed_rows.schema.names)

    def read(self, engine: Engine) -> Table:
        return in_memory.restore_column_names(engine.read_table(self.store, self.ref), self.column_names)


def _locate_key_option(issue: ValidationIssue) -> ValidationIssue:
    """Attribute an issue with `key` to the `--key` option, instead of to the rules file."""
    return replace(issue, key=(), place="--key") if issue.key == ("key",) else issue


def _reject_text_comparisons(
    rows: Table, invalid_values: Mapping[str, InvalidValue], spec: StratifySpec
) -> None:
    """Raise `InputError` if a rule compares a string column that holds numbers, or dates that are not ISO 8601.

    Strings are compared lexicographically, which would order those values wrongly.
    """
    issues = IssueCollector()
    string_columns = [field.name for field in rows.schema if field.type == STRING]
    for index, rule in enumerate(spec.rules):
        for name in (name for name in string_columns if references_column(rule.where, name)):
            if name in invalid_values and invalid_values[name].surely_wrong:
                issues.add_issue(f"{invalid_values[name].format_message(name)}.", "rules", index, "where")
            elif is_compared_with_date(rule.where, name):
                values = rows.select(F.col(name).alias("value"))
                is_not_iso = F.expr("value RLIKE '[0-9]' AND NOT value RLIKE '^[0-9]{4}-[0-9]{2}-'")
                for non_iso_row in values.where(is_not_iso).limit(1).collect():
                    issues.add_issue(
                        f"`{name}` is text, and `{non_iso_row[0]}` does not compare as a date. Read it with its "
                        f"pattern, as in `to_date({name}, 'dd/MM/yyyy')`.",
                        *("rules", index, "where"),
                    )
    issues.raise_if_any()


def _select_sampled_rows(
    rows: pa.RecordBatchReader, selection: pa.Table, decimal_mark: str
) -> pa.RecordBatchReader:
    """Stream the rows at the sorted positions in `selection`, with weights formatted with `decimal_mark`."""
    positions, weights = to_numpy(selection["position"], np.int64), selection["weight"]
    if decimal_mark != ".":
        weights = pc.replace_substring(weights.cast(pa.string()), ".", decimal_mark)

    def iter_batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in rows:
            first, last = np.searchsorted(positions, [start, start + len(batch)])
            yield in_memory.select_weighted_rows(batch, positions[first:last] - start, weights[first:last])
            start += len(batch)

    schema = in_memory.select_weighted_rows(
        pa.Table.from_batches([], rows.schema), positions[:0], weights[:0]
    ).schema
    return pa.RecordBatchReader.from_batches(schema, iter_batches())
