"""Finds the columns and tables that Spark SQL refers to. Names are compared without regard to case."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from stratagem.sql.parser import parse_sql, tokenize_sql

if TYPE_CHECKING:
    from sqlglot import exp

_CONSTANTS = frozenset(["current_date", "current_timestamp", "null"])
_AMBIGUOUS_WORDS = frozenset(
    """
    any array current_catalog current_date current_role current_timestamp current_user describe fetch list
    session_user
    """.split()  # noqa: SIM905
)
"""sqlglot may parse these as syntax where Spark resolves a column of that name."""
# With three arguments, the first is a keyword such as DAY.
_FUNCTIONS_WITH_UNIT = frozenset(
    ["date_add", "date_diff", "dateadd", "datediff", "timediff", "timestampadd", "timestampdiff"]
)
_ISO_DATE_PREFIX = re.compile(r"\d{4}-\d\d-")


def references_column(sql: str | None, name: str) -> bool:
    """Return whether the expression `sql` may read a column or struct field called `name`.

    Keywords, function names, type names, strings and comments are not columns. If `sql` cannot be parsed, every
    word in it counts as one, and so does the whole text, which may be a bare name such as `Unit Price`.
    """
    if not sql or not _contains_text(sql, name):
        return False
    return name.lower() == sql.strip().lower() or name.lower() in find_possible_columns(sql)


def contains_identifier(sql: str | None, name: str) -> bool:
    """Return whether `name` is a word of `sql`, in any role except that of a called function.

    This finds the sources that a query may read. It is wider than the query's tables on purpose: the result is part
    of a source's fingerprint, so it must not depend on what a version of sqlglot can parse.
    """
    return sql is not None and _contains_text(sql, name) and name.lower() in extract_words(sql)


@lru_cache(maxsize=4096)
def find_possible_columns(sql: str) -> frozenset[str]:
    """Return the lower-case names for which `references_column` is true."""
    from sqlglot import exp

    # What sqlglot parses as a subquery may be a column called `from` or `select`.
    if (tree := parse_sql(sql)) is None or tree.find(exp.Select):
        return extract_words(sql) | {sql.strip().lower()}
    names = {part.name for column in iter_columns(tree) for part in column.parts}
    names |= {dot.name for dot in tree.find_all(exp.Dot) if isinstance(dot.expression, exp.Identifier)}
    names |= extract_words(sql) & _AMBIGUOUS_WORDS
    return frozenset(name.lower() for name in names)


def get_column_names(sql: str | None) -> set[str]:
    """Return the lower-case names of the top-level columns that the expression `sql` reads.

    If `sql` cannot be parsed, the result is its whole text. So the result is a subset of a table's columns only if
    `sql` is known to read nothing else.
    """
    if not sql:
        return set()
    if (tree := parse_sql(sql)) is None:
        return {sql.strip().lower()}
    return {column.parts[0].name.lower() for column in iter_columns(tree)}


def get_bare_column_name(sql: str | None) -> str | None:
    """Return the unquoted name if `sql` is one identifier, and None for any other expression or a constant."""
    match tokenize_sql(sql) if sql else None:
        case [token] if token.is_quoted_identifier:
            return token.text
        case [token] if token.syntax.isidentifier() and token.syntax not in _CONSTANTS:
            return token.text
    return None


def find_passthrough_column(sql: str) -> str | None:
    """Return the column whose values `sql` returns, apart from casts and defaults for null, or None."""
    from sqlglot import exp

    node = parse_sql(sql, resolve_functions=True)
    if node is None:
        return sql if re.fullmatch(r"[\w ]+", sql) else None
    while isinstance(node, exp.Cast | exp.Coalesce | exp.Paren):
        node = node.this
    return node.name if isinstance(node, exp.Column) else None


def is_compared_with_date(sql: str | None, name: str) -> bool:
    """Return whether the condition `sql` compares the column `name` with a string such as '2024-07-01'.

    If `sql` cannot be parsed, return whether it contains both the name and such a string.
    """
    from sqlglot import exp

    if not sql or not references_column(sql, name):
        return False
    if (tree := parse_sql(sql)) is None:
        return any(
            token.is_string and _ISO_DATE_PREFIX.match(token.text) for token in tokenize_sql(sql) or ()
        )
    comparisons = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In)
    return any(
        operand.is_string and _ISO_DATE_PREFIX.match(operand.name)
        for comparison in tree.find_all(*comparisons)
        if isinstance(comparison.this, exp.Column) and comparison.this.name.lower() == name.lower()
        for operand in comparison.iter_expressions()
    )


def iter_columns(tree: exp.Expr) -> Iterator[exp.Column]:
    """Yield the column references in `tree`, without the unit of a call such as `timestampdiff(DAY, a, b)`."""
    from sqlglot import exp

    for column in tree.find_all(exp.Column):
        call = column.parent
        is_unit = (
            isinstance(call, exp.Anonymous)
            and call.name.lower() in _FUNCTIONS_WITH_UNIT
            and len(call.expressions) == 3
            and call.expressions[0] is column
        )
        if not is_unit:
            yield column


@lru_cache(maxsize=4096)
def extract_words(sql: str, *, include_functions: bool = False) -> frozenset[str]:
    """Return the lower-case words and quoted identifiers of `sql`, by default without called functions."""
    if (tokens := tokenize_sql(sql)) is None:
        return frozenset(re.findall(r"\w+", sql.lower()) + re.findall("`([^`]+)`", sql.lower()))
    words: set[str] = set()
    for token, next_token in zip(tokens, [*tokens[1:], None], strict=False):
        if include_functions or next_token is None or next_token.syntax != "(":
            # One token can have several words, as `ORDER BY` has.
            words.update([token.text.lower()] if token.is_quoted_identifier else token.syntax.split())
    return frozenset(words)


def _contains_text(sql: str, name: str) -> bool:
    """Most names do not occur in the text at all, and this check does not import sqlglot."""
    return name.lower() in sql.lower().replace("``", "`")
