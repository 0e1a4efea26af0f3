"""Lists the directories of the store that a stored record refers to.

A record is a pydantic model. It refers to a directory through a field, at any depth, whose type is `TableRef`,
`StorePath` or `ModelUri`. A path in a field of any other type is not a reference, so `prune` would delete its files.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from stratagem.storage.directories import parse_model_directory, parse_store_directory
from stratagem.storage.store import TableRef

type StorePath = str
"""A path or URI that may lead into one of the directories that Stratagem writes, such as `models/<id>`."""
type ModelUri = str
"""The URI of a logged model, whose files MLflow may keep in the store."""


class StoredRecord:
    """A mixin for a pydantic model that the catalog stores as JSON, and that may refer to directories of the store."""

    def list_directories(self) -> set[str]:
        """Return the directories of the tables and files that this record refers to, relative to the store."""
        return {
            directory
            for path in _iter_paths(self, StorePath)
            if (directory := parse_store_directory(path)) is not None
        }

    def list_model_directories(self) -> set[str]:
        """Return the directories of MLflow's logged models that this record refers to, relative to the store."""
        return {
            directory
            for uri in _iter_paths(self, ModelUri)
            if (directory := parse_model_directory(uri)) is not None
        }


def _iter_paths(value: object, path_type: Any, *, is_path: bool = False) -> Iterator[str]:
    """Yield the strings in `value`, at any depth, whose field is declared with `path_type`.

    Args:
        value: A record, or the value of one of its fields.
        path_type: `StorePath`, which includes the path of each `TableRef`, or `ModelUri`.
        is_path: Whether the field that holds `value` is declared with `path_type`.
    """
    match value:
        case TableRef():
            if path_type is StorePath:
                yield value.path
        case BaseModel():
            path_fields = _get_field_names(type(value), path_type)
            for name, field_value in value:
                yield from _iter_paths(field_value, path_type, is_path=name in path_fields)
        case Mapping() | list() | tuple() | set() | frozenset():
            for item in value.values() if isinstance(value, Mapping) else value:
                yield from _iter_paths(item, path_type, is_path=is_path)
        case str() if is_path:
            yield value


@cache
def _get_field_names(model: type[BaseModel], path_type: Any) -> frozenset[str]:
    """Return the fields of `model` whose annotation is `path_type`, or a union or collection of it."""

    def has_path_type(annotation: Any) -> bool:
        return annotation is path_type or any(map(has_path_type, get_args(annotation)))

    return frozenset(name for name, field in model.model_fields.items() if has_path_type(field.annotation))
