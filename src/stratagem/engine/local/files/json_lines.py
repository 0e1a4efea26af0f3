"""Reads JSON Lines files in two passes over chunks of lines: one infers the types, and one converts the values.

Arrow parses each chunk if it can, and `json_values` parses the others.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.json

from stratagem.engine.files import FileSet
from stratagem.engine.local.files.json_types import (
    finalize_type,
    infer_array_type,
    infer_value_type,
    merge_types,
)
from stratagem.engine.local.files.json_values import EmptyTextError, convert_value, iter_records
from stratagem.engine.local.files.scan import scan_files
from stratagem.engine.local.table import translate_unsupported
from stratagem.engine.local.threads import consume_in_threads
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sql.arrow_types import to_arrow_schema
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import VOID, ArrayType, DataType, StructType
from stratagem.storage.uris import resolve_filesystem

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine

_CHUNK_BYTES = 2**23
_MAX_DEPTH = 40
"""Arrow's C interface and Parquet's readers limit how deeply types are nested."""
_NON_BRACKET_BYTES = bytes(set(range(256)) - set(b"[]{}"))
_COMPRESSION_BY_SUFFIX = {"gz": "gzip", "zst": "zstd"}


def read_json(engine: LocalEngine, files: FileSet) -> Table:
    """Return the rows of `files`. See `Engine.read_json`."""
    chunk_types: list[DataType] = []

    def infer_types(chunks: Iterator[tuple[str, bytes]]) -> None:
        merged_type = VOID
        for uri, lines in chunks:
            with _translate_parse_errors(uri):
                merged_type = merge_types(merged_type, _infer_chunk_type(lines))
        chunk_types.append(merged_type)

    with translate_unsupported(engine):
        chunks = ((uri, lines) for uri in files.uris for lines in _iter_chunks(uri))
        consume_in_threads(chunks, infer_types, engine.database.thread_count)
    record_type = finalize_type(reduce(merge_types, chunk_types))
    schema = record_type if isinstance(record_type, StructType) else StructType()
    return scan_files(engine, files, schema, partial(_read_file, schema))


def _iter_chunks(uri: str) -> Iterator[bytes]:
    """Yield the file's lines in chunks, without blank lines or padding, and joined by line feeds."""
    filesystem, path = resolve_filesystem(uri)
    compression = _COMPRESSION_BY_SUFFIX.get(path.rpartition(".")[2].lower())
    with _translate_parse_errors(uri), filesystem.open_input_stream(path, compression=compression) as stream:
        pending = [stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)]
        while pending:
            block = stream.read(_CHUNK_BYTES)
            end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            if block and end < 0:
                pending.append(block)
                continue
            lines = b"".join([*pending, block[:end]])
            pending = [block[end + 1 :]] if block else []
            if b"\r" in lines or not _has_object_per_line(lines):
                lines = b"\n".join(filter(None, (line.strip(b" \t") for line in lines.splitlines())))
            if lines:
                yield lines


def _has_object_per_line(lines: bytes) -> bool:
    return lines.startswith(b"{") and lines.endswith(b"}") and lines.count(b"}\n{") == lines.count(b"\n")


def _parse_with_arrow(lines: bytes, schema: pa.Schema | None) -> pa.RecordBatch:
    """Return `lines` with the columns of `schema`, or by default with inferred ones.

    Raises:
        ValueError: Arrow rejects the lines, or might read them differently from Spark.
    """
    # `[` and `{` have their second bit set, and `]` and `}` do not.
    brackets = np.frombuffer(lines.translate(None, _NON_BRACKET_BYTES), np.int8)
    if not _has_object_per_line(lines) or ((brackets & 2) - 1).cumsum().max() > _MAX_DEPTH:
        raise ValueError("The lines are not all plain objects.")
    if schema is not None and re.search(rb"-0[,}\] \t]", lines):
        raise ValueError("Arrow would read the integer -0 as the double -0.0.")
    rows = pyarrow.json.read_json(
        pa.BufferReader(lines),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )
    rows.validate(full=True)
    if len(rows) != lines.count(b"\n") + 1 or not rows.num_columns:
        raise ValueError("The lines and the rows differ in number.")
    return pa.concat_batches(rows.to_batches())


def _infer_chunk_type(lines: bytes) -> DataType:
    with suppress(ValueError, OverflowError):
        return infer_array_type(_parse_with_arrow(lines, None).to_struct_array())
    record_type = reduce(merge_types, (infer_value_type(record) for record, _ in iter_records(lines)), VOID)
    if _measure_depth(record_type) > _MAX_DEPTH:
        raise RecursionError
    return record_type


def _measure_depth(data_type: DataType) -> int:
    if isinstance(data_type, StructType):
        return 1 + max((_measure_depth(field.type) for field in data_type), default=0)
    return 1 + _measure_depth(data_type.element_type) if isinstance(data_type, ArrayType) else 0


def _read_file(schema: StructType, uri: str) -> Iterator[pa.RecordBatch]:
    arrow_schema = to_arrow_schema(schema)
    for lines in _iter_chunks(uri):
        try:
            batch = _parse_with_arrow(lines, arrow_schema)
        except ValueError:
            with _translate_parse_errors(uri):
                records = [convert_value(text, schema) for _, text in iter_records(lines)]
                batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(arrow_schema)))
        yield batch


@contextmanager
def _translate_parse_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedSqlError as error:
        raise UnsupportedSqlError(f"{error} in {uri}") from None
    except RecursionError:
        raise UnsupportedSqlError(f"JSON that is nested over {_MAX_DEPTH} levels deep, as in {uri}") from None
    except EmptyTextError:
        raise InputError(
            f'cannot read {uri}: a field that is not text has the value "". Write null instead.'
        ) from None
    except (ValueError, OSError) as error:
        files = FileSet([uri], "")
        # A truncated compressed stream is an OSError with no error number.
        if isinstance(error, OSError) and error.errno:
            raise files.build_read_error(str(error)) from None
        raise files.build_malformed_json_error() from None
