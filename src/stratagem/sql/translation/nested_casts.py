"""Casts from and to arrays, structs, maps and binary."""

from collections.abc import Callable

from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.values import Conversion, TypedSql, quote_duckdb_name
from stratagem.sql.types import BINARY, STRING, ArrayType, DataType, MapType, StructType

type Cast = Callable[[TypedSql, DataType], TypedSql]


def convert_nested(value: TypedSql, target: DataType, cast: Cast) -> Conversion | None:
    """Return the conversion of `value` to `target`, or None if the pair of types is not on the allowlist.

    Binary does not convert to text, because Spark's text can hold invalid UTF-8 and DuckDB's cannot.

    Args:
        cast: Casts an element or a field.
    """
    match value.type, target:
        case ArrayType(element_type=source_type), ArrayType(element_type=target_type):
            element = cast(TypedSql("element", source_type), target_type)
            return Conversion(f"list_transform({value}, lambda element: {element})")
        case MapType() as source, MapType() if source.key_type == target.key_type:
            entry_value = cast(get_entry_parts(source)[1], target.value_type)
            entry = f"struct_pack(key := struct_extract_at(entry, 1), value := {entry_value})"
            return Conversion(
                f"map_from_entries(list_transform(map_entries({value}), lambda entry: {entry}))"
            )
        case StructType() as source, StructType() if len(source.fields) == len(target.fields):

            def build_struct(struct: TypedSql) -> str:
                pairs = zip(get_field_values(struct), target, strict=True)
                fields = (f"{quote_duckdb_name(new.name)} := {cast(old, new.type)}" for old, new in pairs)
                return f"struct_pack({', '.join(fields)})"

            return Conversion(share_non_null_values([value], build_struct))
    if value.type.is_nested and target == STRING:
        return Conversion(share_non_null_values([value], lambda nested: _format_nested(nested, cast)))
    if (value.type, target) == (STRING, BINARY):
        return Conversion(f"encode({value})")
    return None


def get_field_values(struct: TypedSql) -> list[TypedSql]:
    assert isinstance(struct.type, StructType)
    return [
        TypedSql(f"struct_extract_at({struct}, {number})", field.type)
        for number, field in enumerate(struct.type, 1)
    ]


def get_entry_parts(map_type: MapType) -> list[TypedSql]:
    """Return the key and the value of a variable named `entry`, which ranges over `map_entries`."""
    entry_type = StructType({"key": map_type.key_type, "value": map_type.value_type})
    return get_field_values(TypedSql("entry", entry_type))


def _format_nested(value: TypedSql, cast: Cast) -> str:
    def format_item(item: TypedSql) -> str:
        return f"coalesce({cast(item, STRING)}, 'null')"

    match value.type:
        case ArrayType(element_type=element_type):
            element = format_item(TypedSql("element", element_type))
            return f"concat('[', concat_ws(', ', list_transform({value}, lambda element: {element})), ']')"
        case MapType() as map_type:
            entry = " || ' -> ' || ".join(map(format_item, get_entry_parts(map_type)))
            items = f"list_transform(map_entries({value}), lambda entry: {entry})"
        case _:
            items = ", ".join(map(format_item, get_field_values(value)))
    return f"concat('{{', concat_ws(', ', {items}), '}}')"
