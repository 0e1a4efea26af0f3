"""Parses Spark SQL for translation, keeping each function call as it was written."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

from sqlglot import TokenType, exp
from sqlglot.errors import ParseError
from sqlglot.parsers.spark import SparkParser

from stratagem.sql.translation.intervals import parse_interval_literal
from stratagem.sql.translation.text_syntax import TEXT_FUNCTION_PARSERS
from stratagem.sql.translation.tokens import DIALECT, tokenize
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import (
    BINARY,
    BOOLEAN,
    BYTE,
    DATE,
    DOUBLE,
    FLOAT,
    INTEGER,
    LONG,
    SHORT,
    STRING,
    TIMESTAMP,
    TIMESTAMP_NTZ,
    VOID,
    ArrayType,
    DataType,
    DecimalType,
    Field,
    MapType,
    StructType,
)

_SCALAR_TYPES = {
    "NULL": VOID,
    "BOOLEAN": BOOLEAN,
    "TINYINT": BYTE,
    "SMALLINT": SHORT,
    "INT": INTEGER,
    "BIGINT": LONG,
    "FLOAT": FLOAT,
    "DOUBLE": DOUBLE,
    "TEXT": STRING,
    "BINARY": BINARY,
    "DATE": DATE,
    "TIMESTAMPTZ": TIMESTAMP,
    "TIMESTAMPLTZ": TIMESTAMP,
    "TIMESTAMPNTZ": TIMESTAMP_NTZ,
}

# sqlglot maps other dialects' names, such as `text` and `int8`, to the same types.
_TYPE_NAME = re.compile(
    r"void|boolean|tinyint|byte|smallint|short|int|integer|bigint|long|float|real|double|string|binary|date"
    r"|timestamp(_ltz|_ntz)?|(var)?char\(\d+\)|(decimal|dec|numeric)(\(\d+(,\d+)?\))?|(array|map|struct)<.*>",
    re.DOTALL,
)
_MAX_FRAGMENT_LENGTH = 200
_BITWISE_LEVELS: list[dict[TokenType, type[exp.Expr]]] = [
    {TokenType.PIPE: exp.BitwiseOr},
    {TokenType.CARET: exp.BitwiseXor},
    {TokenType.AMP: exp.BitwiseAnd},
]
_SHIFT_NAMES = {">>>": "shiftrightunsigned", ">>": "shiftright", "<<": "shiftleft"}


class _VerbatimParser(SparkParser):
    """sqlglot's own parser rewrites calls into a form for all dialects, which loses Spark's exact semantics."""

    FUNCTIONS: ClassVar[dict[str, Any]] = {}
    FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        name: SparkParser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST", "EXTRACT")
    } | TEXT_FUNCTION_PARSERS
    EXTRACT_FUNCTIONS: ClassVar[dict[str, Any]] = {}
    NO_PAREN_FUNCTION_PARSERS: ClassVar[dict[str, Any]] = {
        "CASE": SparkParser.NO_PAREN_FUNCTION_PARSERS["CASE"]
    }
    TERM: ClassVar[dict[TokenType, Any]] = {**SparkParser.TERM, TokenType.DPIPE: exp.DPipe}

    def _parse_bitwise(self) -> exp.Expr | None:
        """sqlglot gives all bitwise operators one precedence."""
        return self._parse_bitwise_operators(self._parse_shifts(), 0)

    def _parse_bitwise_operators(self, left: exp.Expr | None, level: int) -> exp.Expr | None:
        if level == len(_BITWISE_LEVELS):
            return left
        left = self._parse_bitwise_operators(left, level + 1)
        while self._match_set(_BITWISE_LEVELS[level]):
            node_class = _BITWISE_LEVELS[level][self._prev.token_type]
            right = self._parse_bitwise_operators(self._parse_shifts(), level + 1)
            left = self.expression(node_class(this=left, expression=right))
        return left

    def _parse_shifts(self) -> exp.Expr | None:
        left = self._parse_term()
        while left and self._curr.token_type in (TokenType.LT, TokenType.GT):
            symbol = next(
                (item for item in _SHIFT_NAMES if self.sql.startswith(item, self._curr.start)), None
            )
            if symbol is None:
                break
            self._advance(len(symbol))
            left = exp.Anonymous(
                this=_SHIFT_NAMES[symbol], expressions=[left, self._parse_operand(self._parse_term)]
            )
        return left

    def _parse_unary(self) -> exp.Expr | None:
        if self._match(TokenType.PLUS):
            return exp.Anonymous(this="positive", expressions=[self._parse_operand(self._parse_unary)])
        if self._curr.token_type == TokenType.DASH and self._next.token_type == TokenType.NUMBER:
            # The sign is part of the literal, so it binds more tightly than `::`.
            self._advance(2)
            return self._parse_column_ops(exp.Neg(this=exp.Literal(this=self._prev.text, is_string=False)))
        return super()._parse_unary()

    def _parse_bracket(self, this: exp.Expr | None = None) -> exp.Expr | None:
        """sqlglot also reads brackets as array constructors, slices and other syntax that Spark lacks."""
        while this and self._match(TokenType.L_BRACKET):
            this = exp.Bracket(this=this, expressions=[self._parse_operand(self._parse_bitwise)])
            if not self._match(TokenType.R_BRACKET):
                self.raise_error("Expected ]")
        return this

    def _parse_operand(self, parse: Callable[[], exp.Expr | None]) -> exp.Expr | None:
        if (operand := parse()) is None:
            self.raise_error("Expected an operand")
        return operand

    def _parse_interval(self, *args: Any, **kwargs: Any) -> exp.Interval | None:
        return parse_interval_literal(self)

    def _parse_types(self, *args: Any, **kwargs: Any) -> exp.Expr | None:
        start: int = self._index
        if node := super()._parse_types(*args, **kwargs):
            node.meta["spelling"] = "".join(token.text for token in self._tokens[start : self._index]).lower()
        return node


@lru_cache(maxsize=4096)
def parse_verbatim(sql: str) -> exp.Expr:
    """Return the syntax tree of `sql`, in which function calls are `Anonymous` nodes. Callers must not modify it.

    Raises:
        InputError: `sql` has an evident syntax error.
        UnsupportedSqlError: sqlglot cannot parse `sql`.
    """
    try:
        trees = _VerbatimParser(dialect=DIALECT).parse(tokenize(sql), sql)
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise UnsupportedSqlError(f"the syntax near `{near}`" if near else "this syntax") from None
    except RecursionError:
        raise UnsupportedSqlError("such deeply nested SQL") from None
    if len(trees) != 1 or trees[0] is None:
        raise UnsupportedSqlError("this syntax")
    return trees[0]


def format_fragment(node: exp.Expr) -> str:
    """Return `node` as one line of Spark SQL for a message."""
    text = node.sql(DIALECT, comments=False, normalize_functions=False).replace("\n", " ")
    return text if len(text) <= _MAX_FRAGMENT_LENGTH else f"{text[:_MAX_FRAGMENT_LENGTH]}..."


def resolve_type(node: exp.DataType) -> DataType:
    """Return the type that `node` names.

    Raises:
        UnsupportedSqlError: The local engine does not have it.
    """
    if not _TYPE_NAME.fullmatch(spelling := node.meta.get("spelling", "int")):
        raise UnsupportedSqlError(f"the type {spelling}")
    match node.this.name, node.expressions:
        case "DECIMAL", parameters:
            precision, scale, *_ = [*([int(parameter.name) for parameter in parameters] or [10]), 0]
            if max(scale, 1) <= precision <= 38:
                return DecimalType(precision, scale)
        case "ARRAY", [element]:
            return ArrayType(resolve_type(element))
        case "MAP", [key, value]:
            return MapType(resolve_type(key), resolve_type(value))
        case "STRUCT", fields if all(isinstance(field, exp.ColumnDef) for field in fields):
            return StructType(Field(field.name, resolve_type(field.args["kind"])) for field in fields)
        case name, [] if name in _SCALAR_TYPES:
            return _SCALAR_TYPES[name]
    raise UnsupportedSqlError(f"the type {format_fragment(node)}")
