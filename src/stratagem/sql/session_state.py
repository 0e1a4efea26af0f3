"""Detects Spark SQL that may depend on the state of a session: its UDFs, views and variables."""

from itertools import pairwise

from stratagem.sql.parser import parse_sql, tokenize_sql
from stratagem.sql.references import get_column_names

COMMON_BUILTINS = frozenset(
    """
    abs array array_contains array_size bigint boolean cast ceil char_length coalesce concat concat_ws contains
    date date_add date_diff date_format date_sub date_trunc datediff day dayofmonth dayofweek dayofyear decimal
    double element_at endswith exp extract float floor get_json_object greatest hash hour if ifnull instr int
    isnan isnotnull isnull lcase least left length ln log log10 log1p log2 lower map minute mod month
    months_between nanvl nullif nvl pmod pow power quarter regexp_extract regexp_like regexp_replace replace
    right round sign size split split_part sqrt startswith string substr substring timestamp to_date
    to_timestamp trim try_divide try_element_at ucase unix_timestamp upper weekday weekofyear xxhash64 year
    """.split()  # noqa: SIM905
)
"""Spark resolves a built-in function before a session's function of the same name."""

_KEYWORDS_BEFORE_PARENTHESIS = frozenset(
    ["and", "between", "case", "div", "else", "in", "not", "or", "then", "try_cast", "when"]
)


def may_need_session(sql: str, columns: set[str]) -> bool:
    """Return whether `sql` names anything but `columns` and common built-in functions, or cannot be parsed.

    Args:
        sql: An expression or a bare column name.
        columns: The lower-case names of the columns in its scope.
    """
    from sqlglot import exp

    if sql.lower() in columns:
        return False
    if (tree := parse_sql(sql)) is None or tree.find(exp.Query, exp.Table):
        return True
    # The tree does not keep the spelling of every call, and the spelling decides which function Spark resolves.
    calls = {
        token.syntax or token.text
        for token, next_token in pairwise(tokenize_sql(sql) or ())
        if next_token.syntax == "(" and (token.is_quoted_identifier or token.syntax.isidentifier())
    }
    has_qualified_call = any(isinstance(dot.expression, exp.Func) for dot in tree.find_all(exp.Dot))
    has_only_builtins = calls <= COMMON_BUILTINS | _KEYWORDS_BEFORE_PARENTHESIS and not has_qualified_call
    return not (has_only_builtins and get_column_names(sql) <= columns)
