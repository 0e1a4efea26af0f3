"""Schema evolution of a source: records added columns, and finds types that hold both old and new values."""

from collections.abc import Sequence
from datetime import date

from stratagem.catalog.captures import SourceColumn
from stratagem.engine.files import ORIGIN_COLUMN
from stratagem.errors import InputError
from stratagem.facts.table import to_struct_field
from stratagem.sources.formats.base import SourceRows
from stratagem.sql.types import (
    DOUBLE,
    LONG,
    STRING,
    VOID,
    DataType,
    DecimalType,
)

_WIDE_INTEGER = DecimalType(38, 0)


def merge_columns(
    known_columns: Sequence[SourceColumn], rows: SourceRows, frontier: date | None
) -> tuple[SourceColumn, ...]:
    """Return `known_columns` with their types widened for `rows`, followed by the columns that `rows` adds.

    Args:
        known_columns: The columns of the previous capture.
        rows: Newly read rows.
        frontier: The day from which an added column holds values, or None for all days.

    Raises:
        InputError: A column's name is reserved, or its new type is incompatible with the captured one.
    """
    columns = {column.name.lower(): column for column in known_columns}
    for field in rows.table.schema:
        if field.name == ORIGIN_COLUMN:
            continue
        if field.name.startswith("__"):
            if field.name.startswith("__index_level_"):
                continue
            raise InputError(f"column `{field.name}` starts with __, which is reserved. Rename it.")
        invalid_value = rows.invalid_values.get(field.name) if field.type == STRING else None
        old_column = columns.get(field.name.lower()) or SourceColumn(
            name=field.name, type="void", since=frontier
        )
        old_type = to_struct_field(old_column).type
        types = {old_type, field.type}
        if field.name.lower() == rows.id_column and STRING in types:
            # An id has the same normalised value as a number and as text.
            merged_type: DataType = STRING
        else:
            merged_type = _find_common_type(old_type, field.type, field.name)
        is_rounded = old_column.is_rounded or (merged_type == DOUBLE and _WIDE_INTEGER in types)
        columns[field.name.lower()] = old_column.model_copy(
            update={
                "type": merged_type.to_json_value(),
                "stray": old_column.stray or invalid_value,
                "is_rounded": is_rounded,
            }
        )
    return tuple(columns.values())


def get_text_column_types(columns: Sequence[SourceColumn]) -> dict[str, str]:
    """Return the types that later text files must conform to, by lower-case column name."""
    return {
        column.name.lower(): column.type
        for column in columns
        if isinstance(column.type, str) and column.type != "void"
    }


def _find_common_type(old_type: DataType, new_type: DataType, column_name: str) -> DataType:
    if old_type == VOID:
        return new_type
    if new_type == VOID or old_type == new_type:
        return old_type
    if old_type.is_numeric and new_type.is_numeric:
        return LONG if old_type.is_integral and new_type.is_integral else DOUBLE
    raise InputError(
        f"column `{column_name}` was captured as {old_type}, and is now {new_type}. "
        "Restore its type, or run `stratagem snapshot --rebuild`."
    )
