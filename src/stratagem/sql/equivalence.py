"""Compares Spark SQL by its parsed tree."""

from functools import cache
from typing import TYPE_CHECKING, Any

from stratagem.sql.parser import parse_sql

if TYPE_CHECKING:
    from sqlglot import exp


def is_equivalent_sql(first: str | None, second: str | None) -> bool:
    """Return whether two SQL texts parse to the same tree. None is equivalent only to None."""
    if first is None or second is None or first == second:
        return first == second
    return normalize_sql(first) == normalize_sql(second)


@cache
def normalize_sql(sql: str) -> str:
    """Return a key that ignores whitespace, comments, redundant parentheses, and the case and quoting of names.

    Text that cannot be parsed has the key of a bare column name, such as `Unit Price`. If it may contain a string,
    in which case matters, it is equivalent only to the same text.
    """
    from sqlglot import exp

    if (tree := parse_sql(sql, resolve_functions=True)) is not None:
        return serialize_tree(tree)
    return f"unparsed {sql.strip()}" if {"'", '"'} & set(sql) else serialize_tree(exp.column(sql.strip()))


def serialize_tree(tree: exp.Expr) -> str:
    """Return the key of `normalize_sql` for a parsed tree."""
    from sqlglot import exp

    # An explicit stack, because a long chain of `OR` exceeds the recursion limit.
    tokens: list[str] = []
    stack: list[Any] = [tree]
    while stack:
        match node := stack.pop():
            case exp.Paren():
                stack.append(node.this)
            case exp.Identifier():
                tokens.append(repr(node.name.lower()))
            case exp.Anonymous():
                tokens.append(f"{node.name.lower()}()")
                stack.append(node.expressions)
            case exp.Expr():
                arguments = {key: item for key, item in sorted(node.args.items()) if item not in (None, [])}
                tokens.append(f"{node.key}{list(arguments)}")
                stack += arguments.values()
            case list():
                tokens.append(str(len(node)))
                stack += node
            case _:
                tokens.append(repr(node))
    return " ".join(tokens)
