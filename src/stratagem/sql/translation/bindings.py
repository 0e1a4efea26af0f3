"""Let-bindings, with which translated SQL evaluates an operand once however often it uses it."""

from stratagem.sql.translation.values import TypedSql


def bind_values(body_sql: str, **values: str | TypedSql) -> str:
    """Return SQL for `body_sql`, in which each keyword of `values` is a variable that holds its value.

    DuckDB does not share repeated subexpressions inside a `CASE`. `body_sql` must not contain SQL from the caller's
    own operands, in which these names could be shadowed. DuckDB's binding time doubles with each level of
    bindings in `body_sql`.
    """
    values = {name: value for name, value in values.items() if str(value) != name}
    if not values:
        return f"({body_sql})"
    return f"invoke(lambda {', '.join(values)}: {body_sql}, {', '.join(map(str, values.values()))})"
