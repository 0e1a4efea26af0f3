"""The base class and field types that all YAML blocks share."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, PydanticCustomError

from stratagem.errors import format_unknown_name

T = TypeVar("T")


class Spec(BaseModel):
    """Base class of a YAML block. A validator rejects a value by raising `ValueError` with the remedy."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, block: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(block, dict) and (unknown_keys := [str(key) for key in block if key not in keys]):
            raise PydanticCustomError(
                "unknown_keys",
                "unknown keys",
                {"keys": {key: format_unknown_name("key", key, keys) for key in unknown_keys}},
            )
        return block


def with_yaml_types(title: str, *types: str) -> WithJsonSchema:
    """Return an annotation that sets a field's JSON Schema `title` and `types`.

    Use it where the Python type differs from the YAML syntax. It does not affect validation.
    """
    return WithJsonSchema({"title": title, "type": list(types)})


class _OneOrManySchema:
    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        list_schema = handler(schema)
        return {"anyOf": [list_schema["items"], list_schema]}


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _coerce_to_sql(value: Any) -> Any:
    # YAML parses `where: true` and `of: 1` as a boolean and a number, but both are valid SQL.
    return str(value) if isinstance(value, bool | int | float) else value


def check_name(text: str) -> str:
    """Return `text` if it is a valid `Name`, and raise `ValueError` otherwise."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,99}", text, re.ASCII):
        raise ValueError(
            f"`{text}` cannot be a name. Start with a letter; use up to 100 letters, digits, _ and -."
        )
    return text


# These are not `type` statements, each of which pydantic would publish as a JSON Schema definition.
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_ensure_list), _OneOrManySchema()]
"""One value, or a list of them."""

Sql = Annotated[
    str, BeforeValidator(_coerce_to_sql), with_yaml_types("Spark SQL", "string", "number", "boolean")
]
"""A Spark SQL expression."""

Name = Annotated[str, AfterValidator(check_name)]
"""An identifier that is valid in a path, a DAG id and an MLflow name."""
