"""Reads Parquet files with the types that Spark derives from their Parquet schema. Spark ignores their Arrow schema."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from stratagem.engine.files import FileSet
from stratagem.engine.local.files.scan import scan_files
from stratagem.engine.local.table import translate_unsupported
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sql import types
from stratagem.sql.arrow_types import to_arrow_schema
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import ArrayType, DataType, DecimalType, Field, MapType, StructType
from stratagem.storage.uris import resolve_filesystem

if TYPE_CHECKING:
    from stratagem.engine.local.engine import LocalEngine

_BATCH_ROW_COUNT = 2**16
_SPARK_SCHEMA_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_TYPE_BY_PHYSICAL_TYPE = {
    "BOOLEAN": types.BOOLEAN,
    "INT32": types.INTEGER,
    "INT64": types.LONG,
    "INT96": types.TIMESTAMP,
    "FLOAT": types.FLOAT,
    "DOUBLE": types.DOUBLE,
    "BYTE_ARRAY": types.BINARY,
    "FIXED_LEN_BYTE_ARRAY": types.BINARY,
}
_INTEGER_TYPE_BY_WIDTH = {
    8: types.BYTE,
    16: types.SHORT,
    32: types.INTEGER,
    64: types.LONG,
    128: DecimalType(20, 0),
}


def read_parquet(engine: LocalEngine, files: FileSet) -> Table:
    """Return the rows of `files`, which have the same schema. See `Engine.read_parquet`."""
    with translate_unsupported(engine), _open_file(files.uris[0]) as file:
        schema = _derive_schema(file, files.uris[0], engine.timezone)
    return scan_files(engine, files, schema, partial(_read_file, to_arrow_schema(schema)))


def _open_file(uri: str) -> pq.ParquetFile:
    filesystem, path = resolve_filesystem(uri)
    # Nanoseconds would overflow outside the years 1677 to 2262. With a buffer, a row group is not loaded whole.
    return pq.ParquetFile(
        path, filesystem=filesystem, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False
    )


def _read_file(schema: pa.Schema, uri: str) -> Iterator[pa.RecordBatch]:
    try:
        with _open_file(uri) as file:
            _require_gregorian_calendar(file, uri)
            for batch in file.iter_batches(_BATCH_ROW_COUNT):
                # The only loss that a cast can cause is that of nanoseconds, which Spark also truncates.
                columns = [
                    column if column.type == data_type else column.cast(data_type, safe=False)
                    for column, data_type in zip(batch.columns, schema.types, strict=True)
                ]
                yield _require_valid_text(pa.RecordBatch.from_arrays(columns, schema=schema), uri)
    except pa.ArrowNotImplementedError as error:
        raise UnsupportedSqlError(f"the encoding of {uri} ({error})") from None
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"cannot read {uri}: {str(error).strip()}. Write the file again.") from None


def _require_valid_text(batch: pa.RecordBatch, uri: str) -> pa.RecordBatch:
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        raise UnsupportedSqlError(f"the invalid UTF-8 text or decimals in {uri}") from None
    return batch


def _require_gregorian_calendar(file: pq.ParquetFile, uri: str) -> None:
    """Reject the dates and times that Spark wrote in the Julian calendar, which it converts when it reads them."""
    metadata = file.metadata.metadata or {}
    is_legacy = re.match(rb"[12]\.|3\.0\.", metadata.get(b"org.apache.spark.version", b"")) or any(
        key.startswith(b"org.apache.spark.legacy") for key in metadata
    )
    if is_legacy and any(
        leaf.physical_type == "INT96" or leaf.logical_type.type in ("DATE", "TIMESTAMP")
        for leaf in file.schema
    ):
        raise UnsupportedSqlError(f"the legacy calendar of {uri}")


def _derive_schema(file: pq.ParquetFile, uri: str, timezone: str) -> StructType:
    spark_schema = (file.metadata.metadata or {}).get(_SPARK_SCHEMA_KEY)
    # The Spark engine reads a time with no offset as an instant if the zone is UTC, unless Spark wrote the file.
    naive_type = types.TIMESTAMP if timezone == "UTC" and not spark_schema else types.TIMESTAMP_NTZ
    leaves, fields = iter(file.schema), []
    if "(Variant" in str(file.schema):
        raise UnsupportedSqlError(f"the variant column in {uri}")
    for field in file.schema_arrow:
        data_type = _derive_type(field.type, leaves, naive_type, uri)
        if data_type == types.LONG and pa.types.is_timestamp(field.type):
            data_type = types.TIMESTAMP if field.type.tz else types.TIMESTAMP_NTZ
        fields.append(Field(field.name, data_type))
    schema = StructType(fields)
    if spark_schema and (
        b"__COLLATIONS" in spark_schema or StructType.from_json(spark_schema.decode()) != schema
    ):
        raise UnsupportedSqlError(f"the Spark types that {uri} declares")
    return schema


def _derive_type(
    arrow_type: pa.DataType, leaves: Iterator[pq.ColumnSchema], naive_type: DataType, uri: str
) -> DataType:
    """Return the type with the nesting of `arrow_type`, and consume its Parquet columns from `leaves`."""
    derive_child = partial(_derive_type, leaves=leaves, naive_type=naive_type, uri=uri)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return derive_child(arrow_type.storage_type)
    if pa.types.is_struct(arrow_type):
        return StructType(Field(field.name, derive_child(field.type)) for field in arrow_type)
    if pa.types.is_map(arrow_type):
        return MapType(derive_child(arrow_type.key_type), derive_child(arrow_type.item_type))
    if pa.types.is_nested(arrow_type):
        return ArrayType(derive_child(arrow_type.value_type))
    leaf = next(leaves)
    match json.loads(leaf.logical_type.to_json()):
        case {"Type": "None" | "Null" | "BSON"}:
            return _TYPE_BY_PHYSICAL_TYPE[leaf.physical_type]
        case {"Type": "String" | "Enum" | "JSON"}:
            return types.STRING
        case {"Type": "Int", "bitWidth": bit_width, "isSigned": is_signed}:
            return _INTEGER_TYPE_BY_WIDTH[bit_width if is_signed else 2 * bit_width]
        case {"Type": "Decimal", "precision": precision, "scale": scale} if precision <= 38:
            return DecimalType(precision, scale)
        case {"Type": "Date"}:
            return types.DATE
        case {"Type": "Timestamp", "timeUnit": "nanoseconds"}:
            return types.LONG
        case {"Type": "Timestamp", "isAdjustedToUTC": is_instant}:
            return types.TIMESTAMP if is_instant else naive_type
    raise UnsupportedSqlError(f"the Parquet type {leaf.logical_type} of `{leaf.path}` in {uri}")
