"""Spark's rules for the types of JSON values."""

from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stratagem.sql.types import (
    BOOLEAN,
    DOUBLE,
    LONG,
    STRING,
    VOID,
    ArrayType,
    DataType,
    DecimalType,
    StructType,
)

_LONG_DIGITS = 20
_MAX_DECIMAL_DIGITS = 38


def infer_value_type(value: Any) -> DataType:
    """Return the type of one decoded JSON value. Empty text is `void`, like null."""
    match value:
        case None | "":
            return VOID
        case str():
            return STRING
        case bool():
            return BOOLEAN
        case int() if -(2**63) <= value < 2**63:
            return LONG
        case int() if abs(value) < 10**_MAX_DECIMAL_DIGITS:
            return DecimalType(len(str(abs(value))), 0)
        case list():
            return ArrayType(reduce(merge_types, set(map(infer_value_type, value)), VOID))
        case dict():
            return StructType({name: infer_value_type(item) for name, item in value.items()})
    return DOUBLE


def infer_array_type(values: pa.Array) -> DataType:
    """Return the type of JSON values that Arrow has parsed.

    Raises:
        OverflowError: A double is large enough to have been an integer that Spark reads as a decimal.
    """
    if pa.types.is_struct(values.type):
        return StructType({field.name: infer_array_type(values.field(field.name)) for field in values.type})
    if pa.types.is_list(values.type):
        return ArrayType(infer_array_type(values.values))
    if pa.types.is_floating(values.type):
        if pc.max(pc.abs(values)).as_py() >= 2**63:
            raise OverflowError
        return DOUBLE
    if pa.types.is_string(values.type):
        return STRING if pc.max(pc.binary_length(values)).as_py() else VOID
    # Arrow parses some text as timestamps.
    return {pa.null(): VOID, pa.bool_(): BOOLEAN, pa.int64(): LONG}.get(values.type, STRING)


def merge_types(left: DataType, right: DataType) -> DataType:
    """Return the narrowest type that holds values of both types. Text holds any value, as it is written."""
    if right in (left, VOID):
        return left
    if left == VOID:
        return right
    if isinstance(left, StructType) and isinstance(right, StructType):
        field_types = {field.name: field.type for field in left}
        for field in right:
            field_types[field.name] = merge_types(field_types.get(field.name, VOID), field.type)
        return StructType(field_types)
    if isinstance(left, ArrayType) and isinstance(right, ArrayType):
        return ArrayType(merge_types(left.element_type, right.element_type))
    if not (left.is_numeric and right.is_numeric):
        return STRING
    if DOUBLE in (left, right):
        return DOUBLE
    return DecimalType(max(getattr(side, "precision", _LONG_DIGITS) for side in (left, right)), 0)


def finalize_type(data_type: DataType) -> DataType | None:
    """Return `data_type` with sorted fields and with text for `void`, or None if it holds only empty objects."""
    if isinstance(data_type, StructType):
        # Java compares text by UTF-16 code unit.
        fields = sorted(data_type, key=lambda field: field.name.encode("utf-16-be", "surrogatepass"))
        field_types = {
            field.name: field_type
            for field in fields
            if field.name and (field_type := finalize_type(field.type))
        }
        return StructType(field_types) if field_types else None
    if isinstance(data_type, ArrayType):
        element_type = finalize_type(data_type.element_type)
        return element_type and ArrayType(element_type)
    return STRING if data_type == VOID else data_type
