"""Splits Spark SQL into tokens, correcting sqlglot where it reads them differently from Spark."""

import re
from itertools import pairwise

from sqlglot import Token, TokenType
from sqlglot.dialects.spark import Spark
from sqlglot.errors import TokenError

from stratagem.errors import InputError
from stratagem.sql.translation.values import UnsupportedSqlError

DIALECT = Spark()

_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([01][0-7]{2})|(.))", re.DOTALL)
_ESCAPED_CHARACTERS = {
    "0": "\0",
    "b": "\b",
    "n": "\n",
    "r": "\r",
    "t": "\t",
    "Z": "\x1a",
    "%": "\\%",
    "_": "\\_",
}
_VARIABLE = re.compile(r"\$\{\S+?\}")
_STRING_TYPES = (TokenType.STRING, TokenType.RAW_STRING)
# Spark resolves these to a column if there is one.
_SESSION_VALUE_TYPES = (
    TokenType.CURRENT_DATE,
    TokenType.CURRENT_DATETIME,
    TokenType.CURRENT_ROLE,
    TokenType.CURRENT_TIME,
    TokenType.CURRENT_TIMESTAMP,
    TokenType.CURRENT_USER,
    TokenType.SESSION_USER,
    TokenType.ISNULL,
    TokenType.NOTNULL,
)
_BINARY_OPERATORS = frozenset(
    {"=", "==", "!=", "<>", "<=>", "<", "<=", ">=", "+", "-", "/", "%", "||", "&", "^"}
)
# sqlglot accepts these sequences, which Spark refuses or groups differently.
_UNSUPPORTED_SEQUENCES = (
    (TokenType.COMMA, TokenType.R_PAREN),
    (TokenType.COMMA, TokenType.COMMA),
    (TokenType.L_PAREN, TokenType.COMMA),
    (TokenType.IN, TokenType.L_BRACKET),
)


def tokenize(sql: str) -> list[Token]:
    """Return the tokens of `sql`. A number includes its suffix, and adjacent strings are one token.

    Raises:
        InputError: `sql` has an evident syntax error.
        UnsupportedSqlError: sqlglot cannot read `sql`, or Spark would substitute a variable in it.
    """
    try:
        raw_tokens = DIALECT.tokenize(sql)
    except TokenError as error:
        if str(error.__cause__).startswith("Missing ") and not re.search(r"""/\*|\b[rR]['"]""", sql):
            raise _build_syntax_error(sql, "A quote is not closed.") from None
        raise UnsupportedSqlError("this syntax") from None
    tokens: list[Token] = []
    for token in raw_tokens:
        source = sql[token.start : token.end + 1]
        if token.token_type in _STRING_TYPES:
            token.token_type, token.text = TokenType.STRING, _decode_string(source)
        elif token.token_type in _SESSION_VALUE_TYPES:
            token.token_type = TokenType.VAR
        elif token.token_type == TokenType.HEX_STRING and source.startswith("0"):
            raise UnsupportedSqlError(f"the number {source}")
        previous = tokens[-1] if tokens else None
        if previous and previous.token_type == TokenType.NUMBER and previous.start == token.start:
            # sqlglot turns a suffix into the tokens of a cast, at the number's position.
            previous.text = source
        elif previous and previous.token_type == token.token_type == TokenType.STRING:
            # A doubled quote is part of the text.
            quote = source[0] if previous.end + 1 == token.start and sql[previous.end] == source[0] else ""
            if quote and sql[previous.start] in "rR":
                raise UnsupportedSqlError("a doubled quote after a raw string")
            previous.text, previous.end = previous.text + quote + token.text, token.end
        else:
            tokens.append(token)
    _check_tokens(sql, tokens)
    return tokens


def _decode_string(source: str) -> str:
    if _VARIABLE.search(source):
        raise UnsupportedSqlError("a `${...}` variable")
    if source[0] in "rR":
        if source[1] in source[2:-1]:
            raise UnsupportedSqlError("an escaped quote in a raw string")
        return source[2:-1]

    def decode_escape(match: re.Match[str]) -> str:
        if match[4] is not None:
            return _ESCAPED_CHARACTERS.get(match[4], match[4])
        return chr(int(match[3], 8) if match[3] else int(match[1] or match[2], 16))

    try:
        return _ESCAPE.sub(decode_escape, source[1:-1]).encode("utf-16", "surrogatepass").decode("utf-16")
    except ValueError:
        raise UnsupportedSqlError("an escape sequence that is not a character") from None


def _check_tokens(sql: str, tokens: list[Token]) -> None:
    depth = 0
    for token in tokens:
        depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
        if depth < 0:
            raise _build_syntax_error(sql, "A `)` has no matching `(`.")
    if depth:
        raise _build_syntax_error(sql, "A `(` is not closed.")
    last = sql[tokens[-1].start : tokens[-1].end + 1] if tokens else ""
    # A `>` can also close a type, as in `x::array<int>`.
    if last in _BINARY_OPERATORS or (last == ">" and "::" not in sql):
        raise _build_syntax_error(sql, f"The last `{last}` has no operand after it.")
    types = [token.token_type for token in tokens]
    if types.count(TokenType.WHEN) > types.count(TokenType.THEN):
        raise UnsupportedSqlError("`WHEN` without `THEN`")
    if types.count(TokenType.BETWEEN) > types.count(TokenType.AND):
        raise UnsupportedSqlError("`BETWEEN` without `AND`")
    for before, *following in zip(types, types[1:], types[2:], strict=False):
        if following == [TokenType.NOT, TokenType.NULL] and before != TokenType.IS:
            raise UnsupportedSqlError("`NOT NULL` without `IS`")
    for first, second in pairwise(tokens):
        if (first.token_type, second.token_type) in _UNSUPPORTED_SEQUENCES:
            raise UnsupportedSqlError(f"`{first.text}` followed by `{second.text}`")


def _build_syntax_error(sql: str, explanation: str) -> InputError:
    text = " ".join(sql.split())
    return InputError(f"Spark SQL cannot use `{text[:200]}{'...' * (len(text) > 200)}`. {explanation}")
