"""Argument handling that the array and map functions share."""

from stratagem.sql.translation.registry import Call
from stratagem.sql.types import ArrayType, DataType, MapType


def get_element_type(call: Call) -> DataType:
    """Return the element type of the call's first argument.

    Raises:
        UnsupportedSqlError: That argument is not an array.
    """
    if not call.arguments or not isinstance(array_type := call.arguments[0].type, ArrayType):
        raise call.reject()
    return array_type.element_type


def get_map_type(call: Call) -> MapType:
    """Return the type of the call's first argument.

    Raises:
        UnsupportedSqlError: That argument is not a map.
    """
    if not call.arguments or not isinstance(map_type := call.arguments[0].type, MapType):
        raise call.reject()
    return map_type
