"""Compares definitions by meaning: durations by length, and SQL by its parsed tree."""

from typing import Any

from pydantic import BaseModel

from stratagem.spec.time import Duration
from stratagem.sql.equivalence import normalize_sql

# The fields of any spec whose text is Spark SQL or a column name.
_SQL_FIELDS = frozenset(
    [
        "context",
        "each",
        "expr",
        "key",
        "known_at",
        "of",
        "slices",
        "sql",
        "test",
        "time",
        "user",
        "value",
        "where",
    ]
)


def is_equivalent(first: Any, second: Any) -> bool:
    """Return whether two specs, durations, or mappings or sequences of them, have the same meaning."""
    return bool(first == second or normalize_definition(first) == normalize_definition(second))


def normalize_definition(value: Any, *, is_sql: bool = False) -> Any:
    """Return `value` in the shape of its JSON dump, with one representation for each meaning.

    Args:
        value: A spec, a duration, a plain value, or a mapping or sequence of them.
        is_sql: Whether the strings in `value` are SQL.
    """
    match value:
        case BaseModel():
            return {
                field.alias or name: normalize_definition(getattr(value, name), is_sql=name in _SQL_FIELDS)
                for name, field in type(value).model_fields.items()
                if not field.exclude
            } | normalize_definition(value.model_extra or {})
        case dict():
            return {key: normalize_definition(item) for key, item in value.items()}
        case list() | tuple():
            return [normalize_definition(item, is_sql=is_sql) for item in value]
        case Duration():
            return f"{value.seconds}s"
        case str() if is_sql:
            return normalize_sql(value)
    return value
