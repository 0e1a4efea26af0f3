"""The allowlisted functions and operators, one module for each category. Importing this registers them all."""

from stratagem.sql.translation.functions import (
    aggregates,
    arithmetic,
    collections,
    conditionals,
    conversions,
    datetimes,
    math,
    predicates,
    strings,
)

__all__ = [
    "aggregates",
    "arithmetic",
    "collections",
    "conditionals",
    "conversions",
    "datetimes",
    "math",
    "predicates",
    "strings",
]
