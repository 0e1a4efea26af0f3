"""Rewrites Spark SQL expressions so that they return null where Spark would raise an error."""

from collections.abc import Mapping, Sequence

from stratagem.sql.parser import TIME_UNITS, Token, parse_sql, tokenize_sql

_OPENING_TOKENS = ("(", "[", "case")
_CLOSING_TOKENS = (")", "]", "end")
_SIGNS = ("+", "-", "~")


def wrap_divisors_in_nullif(sql: str) -> str:
    """Return `sql` with each divisor in `nullif`, so that division by zero gives null.

    The text is edited at token offsets, because SQL that sqlglot generates from a tree can have another meaning.
    So this also works on SQL that sqlglot cannot parse.
    """
    tokens = tokenize_sql(sql)
    return _wrap_divisors(sql, tokens) if tokens else sql


def replace_casts_with_try_cast(sql: str, column_types: Mapping[str, str]) -> str:
    """Return `sql` with `TRY_CAST` for each cast, and around each string column in arithmetic.

    Args:
        sql: An expression or a bare column name. It is returned unchanged if it cannot be parsed.
        column_types: The Spark SQL type name of each column.
    """
    from sqlglot import exp

    column_types = {name.lower(): data_type for name, data_type in column_types.items()}
    if sql.lower() in column_types or (expression := parse_sql(sql, resolve_functions=True)) is None:
        return sql
    tree = exp.Paren(this=expression)
    arithmetic = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod)
    is_changed = False
    # Children come before their parents, so that a parent's text includes their replacements.
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.Cast) and not node.to.is_type(*exp.DataType.TEXT_TYPES):
            operand, data_type = node.this, node.to.sql("spark")
        elif (
            isinstance(node, exp.Column)
            and isinstance(node.parent, arithmetic)
            and column_types.get(node.name.lower()) == "string"
        ):
            operand, data_type = node, "BIGINT"
        else:
            continue
        # sqlglot would print its own `TryCast` as `CAST`, which raises an error in ANSI mode.
        node.replace(exp.Var(this=f"TRY_CAST({operand.sql('spark')} AS {data_type})"))
        is_changed = True
    return tree.sql("spark") if is_changed else sql


def _wrap_divisors(sql: str, tokens: Sequence[Token]) -> str:
    """Return the part of `sql` that `tokens` span, with its divisors wrapped."""
    parts, offset, index = [], tokens[0].start, 0
    while index < len(tokens):
        end = _find_operand_end(tokens, index + 1) if _is_division(tokens, index) else None
        if end is None:
            index += 1
            continue
        divisor = _wrap_divisors(sql, tokens[index + 1 : end])
        # An interval cannot be compared with 0, and any operand of `div` may be an interval.
        may_be_interval = tokens[index].syntax == "div" or _is_interval_literal(tokens, index + 1)
        zero = f"{divisor} * 0" if may_be_interval else "0"
        parts += [sql[offset : tokens[index].end], f" nullif({divisor}, {zero})"]
        offset, index = tokens[end - 1].end, end
    return "".join([*parts, sql[offset : tokens[-1].end]])


def _is_division(tokens: Sequence[Token], index: int) -> bool:
    """Return whether the token at `index` is a division operator. `div` may also name a column or a function."""
    if tokens[index].syntax != "div":
        return tokens[index].syntax in ("/", "%")
    previous = tokens[index - 1].syntax if index else "("
    if previous in ("and", "case", "div", "else", "not", "or", "then", "when"):
        return False
    return not previous or previous[-1].isalnum() or previous[-1] in ")]_"


def _find_operand_end(tokens: Sequence[Token], start: int) -> int | None:
    """Return the index after the operand that begins at `start`, or None if it is incomplete.

    An operand has signs, then a literal, name, bracket or CASE, then any calls, subscripts, fields and casts.
    """
    index = start
    while _get_syntax(tokens, index) in (*_SIGNS, "."):
        index += 1
    if _is_interval_literal(tokens, index):
        return _find_interval_end(tokens, index)
    index = _skip_group(tokens, index)
    while index < len(tokens):
        if tokens[index].syntax in (".", ":", "::"):
            index += 2
        elif tokens[index].syntax in ("(", "[") or tokens[index].is_string:
            index = _skip_group(tokens, index)
        else:
            break
    return index if index <= len(tokens) else None


def _skip_group(tokens: Sequence[Token], start: int) -> int:
    """Return the index after the token, bracket or CASE at `start`. It exceeds the length if that is unclosed."""
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index].syntax in _OPENING_TOKENS) - (tokens[index].syntax in _CLOSING_TOKENS)
        if depth <= 0:
            return index + 1
    return len(tokens) + 1


def _is_interval_literal(tokens: Sequence[Token], index: int) -> bool:
    """Return whether an interval literal begins at `index`. `interval` may also name a column."""
    return _get_syntax(tokens, index) == "interval" and _find_interval_end(tokens, index) > index + 1


def _find_interval_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index after `INTERVAL 1 DAY 2 HOURS`, `INTERVAL '1 2' DAY TO HOUR` or `INTERVAL '1 day'`."""
    end = start + 1
    while True:
        value_index = end + (_get_syntax(tokens, end) in _SIGNS)
        if _get_syntax(tokens, value_index + 1) not in TIME_UNITS:
            break
        value = tokens[value_index]
        if not (value.is_string or value.syntax[:1].isdigit() or value.syntax == "to"):
            break
        end = value_index + 2
    return end + 1 if end == start + 1 and end < len(tokens) and tokens[end].is_string else end


def _get_syntax(tokens: Sequence[Token], index: int) -> str | None:
    return tokens[index].syntax if index < len(tokens) else None
