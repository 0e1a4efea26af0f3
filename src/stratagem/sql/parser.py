"""The one tokenizer and the one parser of Spark SQL."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import sqlglot
    from sqlglot import exp

TIME_UNITS = frozenset(
    unit + plural
    for unit in ("year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond")
    for plural in ("", "s")
)


@dataclass(frozen=True)
class Token:
    """A lexical unit of SQL. Comments are not tokens."""

    syntax: str
    """The lower-case text of a word, number or operator. Empty for a string or a quoted identifier."""
    text: str
    """The text without quotes or escapes."""
    start: int
    end: int
    """The offset after the token's last character."""
    is_string: bool = False

    @property
    def is_quoted_identifier(self) -> bool:
        return not self.syntax and not self.is_string


def tokenize_sql(sql: str) -> list[Token] | None:
    """Return the tokens of `sql`, or None after a lexical error, such as an unterminated string."""
    from sqlglot import TokenType
    from sqlglot.errors import SqlglotError

    try:
        sqlglot_tokens = _tokenize_in_parentheses(sql)[1:-1]
    except SqlglotError:
        return None
    result: list[Token] = []
    for token in sqlglot_tokens:
        # Offsets count the opening parenthesis, and sqlglot's end is inclusive.
        start, end = token.start - 1, token.end
        # sqlglot expands a literal with a type suffix, such as `2L`, into three tokens with one position.
        if result and result[-1].start == start:
            continue
        is_string = token.token_type.name.endswith("STRING") and sql[end - 1] in "'\""
        is_quoted = is_string or token.token_type == TokenType.IDENTIFIER
        text = token.text if is_quoted else sql[start:end]
        result.append(Token("" if is_quoted else text.lower(), text, start, end, is_string))
    return result


def parse_sql(sql: str, *, resolve_functions: bool = False) -> exp.Expr | None:
    """Parse a Spark SQL expression or query into a new tree.

    Args:
        sql: The text to parse.
        resolve_functions: Whether calls become sqlglot's typed nodes, so that `int(a)` equals `CAST(a AS INT)`.
            Some of those nodes lose an argument, such as the column `unit` in `trunc(day, unit)`. By default a
            call is an `Anonymous` node, which has all of its arguments.

    Returns:
        The tree, or None if sqlglot cannot parse `sql`. That includes a bare column name such as `Unit Price`.
    """
    from sqlglot import Dialect, TokenType, exp

    try:
        sqlglot_tokens = _tokenize_in_parentheses(sql.strip().rstrip(";"))
        for token in sqlglot_tokens:
            is_call_end = token.token_type == TokenType.R_PAREN and not resolve_functions
            token.comments = ["sqlglot.anonymous"] if is_call_end else []
        (root,) = Dialect.get_or_raise("spark").parser().parse(sqlglot_tokens, sql)
    except Exception:
        # Besides SqlglotError and RecursionError, the builders of typed nodes raise IndexError and others.
        return None
    if not isinstance(root, exp.Paren | exp.Subquery) or _is_misparsed(root.this):
        return None
    tree: exp.Expr = root.this.pop()
    return tree


def _tokenize_in_parentheses(sql: str) -> list[sqlglot.Token]:
    """Without the parentheses, sqlglot would take `comment LIKE 'a%'` or `show > 1` for a statement."""
    from sqlglot import tokenize

    return tokenize(f"({sql}\n)", "spark")


def _is_misparsed(tree: exp.Expr) -> bool:
    """Return whether sqlglot took a column for syntax, as in `Unit Price`, `values + 1` or `interval - 1`."""
    from sqlglot import exp

    if isinstance(tree, exp.Alias | exp.Values):
        return True
    for node in tree.find_all(exp.Interval, exp.Select, exp.Values):
        if isinstance(node, exp.Select) and not node.expressions:
            return True
        if isinstance(node, exp.Values) and not node.find_ancestor(exp.From, exp.Join, exp.CTE):
            return True
        if isinstance(node, exp.Interval):
            has_unit = isinstance(node.unit, exp.IntervalSpan) or node.text("unit").lower() in TIME_UNITS
            if node.find(exp.Column) or not (has_unit or node.name.rpartition(" ")[2].lower() in TIME_UNITS):
                return True
    return False
