"""Conversions between Spark SQL's types and Arrow's."""

import pyarrow as pa

from stratagem.sql import types
from stratagem.sql.types import ArrayType, DataType, DecimalType, Field, MapType, StructType

_ARROW_TYPES = {
    types.VOID: pa.null(),
    types.BOOLEAN: pa.bool_(),
    types.BYTE: pa.int8(),
    types.SHORT: pa.int16(),
    types.INTEGER: pa.int32(),
    types.LONG: pa.int64(),
    types.FLOAT: pa.float32(),
    types.DOUBLE: pa.float64(),
    types.STRING: pa.string(),
    types.BINARY: pa.binary(),
    types.DATE: pa.date32(),
    types.TIMESTAMP: pa.timestamp("us", "UTC"),
    types.TIMESTAMP_NTZ: pa.timestamp("us"),
    DataType("interval day to second"): pa.duration("us"),
}
_SQL_TYPES = {arrow_type: data_type for data_type, arrow_type in _ARROW_TYPES.items()} | {
    pa.large_string(): types.STRING,
    pa.string_view(): types.STRING,
    pa.large_binary(): types.BINARY,
    pa.binary_view(): types.BINARY,
}


def to_arrow_type(data_type: DataType) -> pa.DataType:
    """Return the Arrow type of `data_type`.

    Raises:
        TypeError: There is none, as for a variant.
    """
    match data_type:
        case DecimalType():
            return pa.decimal128(data_type.precision, data_type.scale)
        case ArrayType():
            return pa.list_(pa.field("element", to_arrow_type(data_type.element_type)))
        case MapType():
            return pa.map_(to_arrow_type(data_type.key_type), to_arrow_type(data_type.value_type))
        case StructType():
            return pa.struct(to_arrow_schema(data_type))
    if data_type.is_day_time_interval:
        return pa.duration("us")
    if data_type not in _ARROW_TYPES:
        raise TypeError(f"Arrow has no type for Spark SQL's {data_type}.")
    return _ARROW_TYPES[data_type]


def to_arrow_schema(schema: StructType) -> pa.Schema:
    return pa.schema((field.name, to_arrow_type(field.type)) for field in schema)


def from_arrow_type(arrow_type: pa.DataType) -> DataType:
    """Return the SQL type of `arrow_type`. A timestamp with no zone is `timestamp_ntz`.

    Raises:
        TypeError: There is none, as for an unsigned integer.
    """
    if pa.types.is_timestamp(arrow_type):
        return types.TIMESTAMP if arrow_type.tz else types.TIMESTAMP_NTZ
    if pa.types.is_decimal(arrow_type) and 0 <= arrow_type.scale <= arrow_type.precision <= 38:
        return DecimalType(arrow_type.precision, arrow_type.scale)
    if pa.types.is_dictionary(arrow_type):
        return from_arrow_type(arrow_type.value_type)
    if pa.types.is_fixed_size_binary(arrow_type):
        return types.BINARY
    if pa.types.is_map(arrow_type):
        return MapType(from_arrow_type(arrow_type.key_type), from_arrow_type(arrow_type.item_type))
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return ArrayType(from_arrow_type(arrow_type.value_type))
    if pa.types.is_struct(arrow_type):
        return from_arrow_schema(pa.schema(arrow_type))
    if arrow_type not in _SQL_TYPES:
        raise TypeError(f"Spark SQL has no type for Arrow's {arrow_type}.")
    return _SQL_TYPES[arrow_type]


def from_arrow_schema(schema: pa.Schema) -> StructType:
    return StructType(Field(field.name, from_arrow_type(field.type)) for field in schema)


def cast_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return the columns of `batch`, by position, with the names and types of `schema`."""
    if batch.schema == schema:
        return batch
    if not schema:
        return batch.select([])
    columns = [_cast_array(column, field.type) for column, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _cast_array(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Return `values` as `target`. Unlike Arrow's `cast`, this can cast to the null type, at any depth."""
    if values.type == target:
        return values
    if target == pa.null():
        return pa.nulls(len(values))
    if not _contains_null_type(target):
        return values.cast(target)
    # Arrow rejects a mask together with sliced offsets.
    values, mask = pa.concat_arrays([values]), values.is_null()
    if pa.types.is_struct(target):
        children = [_cast_array(values.field(index), field.type) for index, field in enumerate(target)]
        return pa.StructArray.from_arrays(children, fields=list(target), mask=mask)
    if pa.types.is_map(target):
        keys, items = _cast_array(values.keys, target.key_type), _cast_array(values.items, target.item_type)
        return pa.MapArray.from_arrays(values.offsets, keys, items, target, mask=mask)
    values = values.cast(pa.list_(values.type.value_type))
    return pa.ListArray.from_arrays(
        values.offsets, _cast_array(values.values, target.value_type), target, mask=mask
    )


def _contains_null_type(data_type: pa.DataType) -> bool:
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return data_type == pa.null() or any(map(_contains_null_type, children))
