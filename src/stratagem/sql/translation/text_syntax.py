"""Parses the string functions whose arguments may be separated by keywords, as ordinary calls."""

from collections.abc import Callable
from typing import Any

from sqlglot import TokenType, exp

_TRIM_FUNCTIONS = {"BOTH": "trim", "LEADING": "ltrim", "TRAILING": "rtrim"}


def _parse_substring(parser: Any) -> exp.Expr:
    """Parse the arguments of `substring(text FROM position FOR length)`."""
    arguments = parser._parse_csv(parser._parse_disjunction)
    if len(arguments) == 1 and parser._match(TokenType.FROM):
        arguments.append(parser._parse_bitwise())
        if parser._match_text_seq("FOR"):
            arguments.append(parser._parse_bitwise())
    return _build_call(parser, "substring", arguments)


def _parse_position(parser: Any) -> exp.Expr:
    """Parse the arguments of `position(substring IN text)`."""
    arguments = parser._parse_csv(parser._parse_bitwise)
    if len(arguments) == 1 and parser._match(TokenType.IN):
        arguments.append(parser._parse_bitwise())
    return _build_call(parser, "position", arguments)


def _parse_trim(parser: Any) -> exp.Expr:
    """Parse the arguments of `trim(LEADING characters FROM text)`."""
    side = parser._prev.text.upper() if parser._match_texts(_TRIM_FUNCTIONS) else None
    arguments = parser._parse_csv(parser._parse_bitwise)
    if len(arguments) <= 1 and parser._match(TokenType.FROM):
        arguments.append(parser._parse_bitwise())
    elif side:
        parser.raise_error("Expected FROM")
    return _build_call(parser, _TRIM_FUNCTIONS[side or "BOTH"], arguments)


def _build_call(parser: Any, name: str, arguments: list[exp.Expr | None]) -> exp.Expr:
    if None in arguments or not parser._match(TokenType.R_PAREN, advance=False):
        parser.raise_error(f"Invalid arguments of {name}")
    return exp.Anonymous(this=name, expressions=arguments)


TEXT_FUNCTION_PARSERS: dict[str, Callable[[Any], exp.Expr]] = {
    "POSITION": _parse_position,
    "SUBSTR": _parse_substring,
    "SUBSTRING": _parse_substring,
    "TRIM": _parse_trim,
}
"""Entries for the `FUNCTION_PARSERS` of a sqlglot parser."""
