"""Controls how often, and for which rows, DuckDB evaluates an operand."""

import re
from collections.abc import Callable, Sequence
from hashlib import blake2b

from stratagem.sql.translation.values import NOT_CONSTANT, TypedSql, build_null

_SIMPLE_SQL = re.compile(r"[\w.]+|CAST\('[\w.+-]*' AS [\w(,)]+\)")
_MAX_REPEATED_LENGTH = 1000
_AGGREGATE_MARKER = "/* aggregate */"


def share_values(values: Sequence[TypedSql], build_body: Callable[..., str]) -> str:
    """Return the SQL `build_body(*values)`, in which each value is evaluated once however often it appears.

    Each argument of `build_body` is a name or a literal, so it may also appear inside DuckDB's `try`.
    DuckDB's binding time doubles with each level of lambdas inside `build_body`.
    """
    sql_by_name: dict[str, str] = {}
    arguments = []
    for value in values:
        if value.constant is NOT_CONSTANT and not _SIMPLE_SQL.fullmatch(value.sql):
            # Equal expressions must stay equal for `GROUP BY`, and an inner name must not shadow an outer one.
            name = f"v{blake2b(value.sql.encode(), digest_size=6).hexdigest()}"
            sql_by_name[name] = value.sql
            arguments.append(TypedSql(name, value.type))
        else:
            arguments.append(value)
    body = build_body(*arguments)
    if not sql_by_name:
        return body
    return f"invoke(lambda {', '.join(sql_by_name)}: {body}, {', '.join(sql_by_name.values())})"


def share_first_value(
    first: TypedSql, others: Sequence[TypedSql], build_body: Callable[[TypedSql], str]
) -> str:
    """Like `share_values` for `first` alone, where `build_body` evaluates `others` for only some rows."""
    if any(_AGGREGATE_MARKER in value.sql for value in others):
        return build_body(first)
    return share_values([first], build_body)


def mark_aggregate(value: TypedSql) -> TypedSql:
    """Mark the result of an aggregate or a window, which DuckDB cannot always bind inside a lambda's body."""
    return TypedSql(f"{value} {_AGGREGATE_MARKER}", value.type)


def share_operands(first: TypedSql, second: TypedSql, build_body: Callable[..., str]) -> str:
    """Like `share_values`, but as in Spark `second` raises no error for a row in which `first` is null."""
    if first.constant is None or second.constant is None:
        return share_values([build_null(first.type), build_null(second.type)], build_body)
    if not second.can_fail or first.constant is not NOT_CONSTANT:
        return share_values([first, second], build_body)

    def build_guarded_body(first: TypedSql) -> str:
        guarded = TypedSql(f"CASE WHEN {first} IS NOT NULL THEN {second} END", second.type)
        return share_values([first, guarded], build_body)

    if len(first.sql) <= _MAX_REPEATED_LENGTH:
        return build_guarded_body(first)
    return share_first_value(first, [second], build_guarded_body)


def require_result(result_sql: str, operands: Sequence[TypedSql], error_sql: str) -> str:
    """Return SQL that evaluates `error_sql` where `result_sql` is null although none of `operands` is."""
    condition = " AND ".join(f"{operand} IS NOT NULL" for operand in operands)
    return f"coalesce({result_sql}, CASE WHEN {condition} THEN {error_sql} END)"
