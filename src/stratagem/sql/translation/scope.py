"""Resolves the names in an expression to columns and to the fields of structs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stratagem.errors import InputError, format_unknown_name
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, quote_duckdb_text
from stratagem.sql.types import ArrayType, DataType, MapType, StructType

# Spark gives these a meaning if no column has the name.
_BUILT_IN_NAMES = frozenset(
    {
        "current_date",
        "current_path",
        "current_time",
        "current_timestamp",
        "current_user",
        "grouping__id",
        "session_user",
        "user",
    }
)


@dataclass(frozen=True)
class Binding:
    name: str
    value: TypedSql
    qualifier: str | None = None
    """The name of the column's table in a query."""


class Scope:
    """The columns that an expression can refer to, in any letter case."""

    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.bindings = list(bindings)
        self._bindings_by_name: dict[str, list[Binding]] = defaultdict(list)
        for binding in self.bindings:
            self._bindings_by_name[binding.name.lower()].append(binding)

    def resolve(self, parts: Sequence[str]) -> TypedSql:
        """Return the value of a dotted name, given as its `parts`.

        Raises:
            InputError: No column, or more than one, has the name.
        """
        matches, field_names = [], parts[2:]
        if len(parts) > 1:
            candidates = self._bindings_by_name.get(parts[1].lower(), [])
            matches = [
                binding for binding in candidates if (binding.qualifier or "").lower() == parts[0].lower()
            ]
        if not matches:
            matches, field_names = self._bindings_by_name.get(parts[0].lower(), []), parts[1:]
        if not matches and parts[0].lower() in _BUILT_IN_NAMES:
            raise UnsupportedSqlError(f"`{parts[0]}`")
        if not matches:
            public_names = (binding.name for binding in self.bindings if not binding.name.startswith("_"))
            raise InputError(format_unknown_name("column", ".".join(parts), public_names))
        if len({binding.value.sql for binding in matches}) > 1:
            raise InputError(f"more than one column is named `{parts[0]}`. Rename or qualify it.")
        value = matches[0].value
        for name in field_names:
            value = extract_field(value, name)
        return value


def extract_field(value: TypedSql, name: str) -> TypedSql:
    """Return `value.name`: a struct's field, that field of each struct in an array, or a map's entry.

    Raises:
        InputError: The struct has no such field.
    """
    match value.type:
        case StructType() as struct:
            for number, field in enumerate(struct, 1):
                if field.name.lower() == name.lower():
                    return TypedSql(f"struct_extract_at({value}, {number})", field.type)
            raise InputError(format_unknown_name("field", name, struct.names))
        case ArrayType(element_type=StructType() as struct):
            element = extract_field(TypedSql("element", struct), name)
            return TypedSql(f"list_transform({value}, lambda element: {element})", ArrayType(element.type))
        case MapType(key_type=DataType(name="string"), value_type=value_type):
            return TypedSql(f"map_extract_value({value}, {quote_duckdb_text(name)})", value_type)
    raise UnsupportedSqlError(f"the field `{name}` of {value.type}")
