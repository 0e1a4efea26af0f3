"""Spark SQL's data types, which both engines use and the store records. Does not import PySpark."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from stratagem.sql.quoting import quote_identifier

_SQL_NAMES = {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"}


@dataclass(frozen=True)
class DataType:
    """A type without parameters, and the base class of the others. Every type is nullable."""

    name: str
    """As in Spark's JSON schemas, such as `long`, `decimal` or `array`."""

    def __str__(self) -> str:
        return self.to_sql(quote_names=False)

    @property
    def is_integral(self) -> bool:
        return self.name in _SQL_NAMES

    @property
    def is_floating(self) -> bool:
        return self.name in ("float", "double")

    @property
    def is_numeric(self) -> bool:
        return self.is_integral or self.is_floating or self.name == "decimal"

    @property
    def is_temporal(self) -> bool:
        return self.name in ("date", "timestamp", "timestamp_ntz")

    @property
    def is_day_time_interval(self) -> bool:
        return self.name.startswith(("interval day", "interval hour", "interval minute", "interval second"))

    @property
    def is_nested(self) -> bool:
        return self.name in ("array", "map", "struct")

    @property
    def is_comparable(self) -> bool:
        """Whether values can be grouped, sorted and hashed."""
        return not any(data_type.name in ("map", "variant") for data_type in self.walk())

    def walk(self) -> Iterator[DataType]:
        """Yield this type and every type nested in it."""
        yield self

    def to_sql(self, *, quote_names: bool = True) -> str:
        """Return the type as `CAST` spells it, such as `array<bigint>`."""
        return _SQL_NAMES.get(self.name, self.name)

    def to_json_value(self) -> Any:
        return self.name


VOID = DataType("void")
BOOLEAN = DataType("boolean")
BYTE = DataType("byte")
SHORT = DataType("short")
INTEGER = DataType("integer")
LONG = DataType("long")
FLOAT = DataType("float")
DOUBLE = DataType("double")
STRING = DataType("string")
BINARY = DataType("binary")
DATE = DataType("date")
TIMESTAMP = DataType("timestamp")
TIMESTAMP_NTZ = DataType("timestamp_ntz")


@dataclass(frozen=True)
class DecimalType(DataType):
    precision: int
    scale: int
    name: str = field(default="decimal", init=False, repr=False)

    def to_sql(self, *, quote_names: bool = True) -> str:
        return f"decimal({self.precision},{self.scale})"

    def to_json_value(self) -> Any:
        return self.to_sql()


@dataclass(frozen=True)
class ArrayType(DataType):
    element_type: DataType
    name: str = field(default="array", init=False, repr=False)

    def walk(self) -> Iterator[DataType]:
        yield self
        yield from self.element_type.walk()

    def to_sql(self, *, quote_names: bool = True) -> str:
        return f"array<{self.element_type.to_sql(quote_names=quote_names)}>"

    def to_json_value(self) -> Any:
        return {"type": "array", "elementType": self.element_type.to_json_value(), "containsNull": True}


@dataclass(frozen=True)
class MapType(DataType):
    key_type: DataType
    value_type: DataType
    name: str = field(default="map", init=False, repr=False)

    def walk(self) -> Iterator[DataType]:
        yield self
        yield from self.key_type.walk()
        yield from self.value_type.walk()

    def to_sql(self, *, quote_names: bool = True) -> str:
        key, value = (part.to_sql(quote_names=quote_names) for part in (self.key_type, self.value_type))
        return f"map<{key},{value}>"

    def to_json_value(self) -> Any:
        return {
            "type": "map",
            "keyType": self.key_type.to_json_value(),
            "valueType": self.value_type.to_json_value(),
            "valueContainsNull": True,
        }


@dataclass(frozen=True)
class UserDefinedType(DataType):
    """A type of a Spark library, such as a vector. Only the Spark engine reads it."""

    definition: str
    """Its JSON."""
    name: str = field(default="udt", init=False, repr=False)

    def to_json_value(self) -> Any:
        return json.loads(self.definition)


@dataclass(frozen=True)
class Field:
    name: str
    type: DataType
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, init=False)
class StructType(DataType):
    """The type of a struct, and the schema of a table."""

    fields: tuple[Field, ...]

    def __init__(self, fields: Iterable[Field] | Mapping[str, DataType] = ()) -> None:
        if isinstance(fields, Mapping):
            fields = [Field(name, data_type) for name, data_type in fields.items()]
        object.__setattr__(self, "name", "struct")
        object.__setattr__(self, "fields", tuple(fields))

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __getitem__(self, key: str | int) -> Field:
        """Return the field at an index, or the first one with exactly that name."""
        return self.fields[key if isinstance(key, int) else self.names.index(key)]

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(_parse_json_fields(json.loads(text)))

    @property
    def names(self) -> list[str]:
        return [struct_field.name for struct_field in self.fields]

    def walk(self) -> Iterator[DataType]:
        yield self
        for struct_field in self.fields:
            yield from struct_field.type.walk()

    def to_sql(self, *, quote_names: bool = True) -> str:
        format_name = quote_identifier if quote_names else str
        fields = (f"{format_name(item.name)}:{item.type.to_sql(quote_names=quote_names)}" for item in self)
        return f"struct<{','.join(fields)}>"

    def to_json_value(self) -> Any:
        fields = [
            {
                "name": item.name,
                "type": item.type.to_json_value(),
                "nullable": True,
                "metadata": {**item.metadata},
            }
            for item in self.fields
        ]
        return {"type": "struct", "fields": fields}

    def to_json(self) -> str:
        """Return the text that Spark's `StructType.json` gives, which is what the store records."""
        return json.dumps(self.to_json_value(), separators=(",", ":"), sort_keys=True)


def parse_json_type(value: Any) -> DataType:
    """Return the type that `value`, a part of a Spark JSON schema, describes."""
    match value:
        case str() if value.startswith("decimal("):
            return DecimalType(*map(int, value.removeprefix("decimal(").removesuffix(")").split(",")))
        case str():
            return DataType(value)
        case {"type": "array"}:
            return ArrayType(parse_json_type(value["elementType"]))
        case {"type": "map"}:
            return MapType(parse_json_type(value["keyType"]), parse_json_type(value["valueType"]))
        case {"type": "struct"}:
            return StructType(_parse_json_fields(value))
    return UserDefinedType(json.dumps(value))


def _parse_json_fields(struct: Mapping[str, Any]) -> list[Field]:
    return [Field(item["name"], parse_json_type(item["type"]), item["metadata"]) for item in struct["fields"]]
