"""Makes DuckDB sort and group values as Spark does."""

from sqlglot import exp

from stratagem.sql.translation.scope import extract_field
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError, to_duckdb_type
from stratagem.sql.types import ArrayType, StructType


def build_sort_value(value: TypedSql) -> str:
    """Return SQL that sorts as `value` does in Spark, which puts a null field or element first.

    Raises:
        UnsupportedSqlError: Values of the type have no order.
    """
    if not value.type.is_comparable:
        raise UnsupportedSqlError(f"sorting by {value.type}")
    match value.type:
        case StructType(names=names):
            fields = ", ".join(_format_flagged_value(extract_field(value, name)) for name in names)
            return f"CASE WHEN {value} IS NOT NULL THEN row({fields}) END"
        case ArrayType(element_type=element_type):
            element = TypedSql("element", element_type)
            return f"list_transform({value}, lambda element: row({_format_flagged_value(element)}))"
    return value.sql


def format_sort_key(value: TypedSql, node: exp.Ordered) -> str:
    """Return an item of a DuckDB `ORDER BY`, with the direction and the null order of `node`."""
    direction = "DESC" if node.args.get("desc") else "ASC"
    return (
        f"{build_sort_value(value)} {direction} NULLS {'FIRST' if node.args.get('nulls_first') else 'LAST'}"
    )


def normalize_group_key(value: TypedSql) -> TypedSql:
    """Return `value` as Spark returns it from a grouping, in which -0.0 becomes 0.0.

    Raises:
        UnsupportedSqlError: The type contains a map, or is nested and contains a floating-point type.
    """
    if value.type.is_floating:
        zero = f"CAST(0 AS {to_duckdb_type(value.type)})"
        return TypedSql(f"CASE WHEN {value} = 0 THEN {zero} ELSE {value} END", value.type)
    if not value.type.is_comparable or any(part.is_floating for part in value.type.walk()):
        raise UnsupportedSqlError(f"grouping by {value.type}")
    return value


def _format_flagged_value(value: TypedSql) -> str:
    return f"{value} IS NOT NULL, {build_sort_value(value)}"
