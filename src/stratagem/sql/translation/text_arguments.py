"""Argument handling that the string functions share."""

from collections.abc import Callable

from stratagem.sql.translation.null_propagation import share_non_null_values
from stratagem.sql.translation.registry import Call, register
from stratagem.sql.translation.values import TypedSql, quote_duckdb_text
from stratagem.sql.types import BINARY, STRING, DataType

type BuildSql = Callable[..., str]


def coerce_text_arguments(call: Call, *types: DataType | None, optional_count: int = 0) -> list[TypedSql]:
    """Return `call.coerce_arguments(...)`.

    Raises:
        UnsupportedSqlError: The arguments do not fit, or one is binary, which Spark handles byte by byte.
    """
    if any(argument.type == BINARY for argument in call.arguments):
        raise call.reject()
    return call.coerce_arguments(*types, optional_count=optional_count)


def register_text_function(
    names: str, parameters: list[DataType], result: DataType, optional_count: int = 0
) -> Callable[[BuildSql], BuildSql]:
    """Return a decorator for a function that builds SQL from arguments that it may repeat, and that are not null.

    Args:
        names: The Spark function's names, separated by spaces.
        optional_count: How many of the last `parameters` may be omitted.
    """

    def add_function(build_sql: BuildSql) -> BuildSql:
        @register(*names.split())
        def translate_text_function(call: Call) -> TypedSql:
            arguments = coerce_text_arguments(call, *parameters, optional_count=optional_count)
            return TypedSql(share_non_null_values(arguments, build_sql), result)

        return build_sql

    return add_function


def build_text_literal(text: str) -> TypedSql:
    return TypedSql(f"CAST({quote_duckdb_text(text)} AS VARCHAR)", STRING, text)
