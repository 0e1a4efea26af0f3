"""Quoting of names and values for Spark SQL."""

import re


def quote_identifier(name: str) -> str:
    """Return `name` in backticks, so that dots, spaces and keywords in it have no meaning."""
    return "`" + name.replace("`", "``") + "`"


def quote_identifier_if_needed(name: str) -> str:
    """Return `name` unchanged if it is an ASCII word that starts with a letter, and in backticks otherwise."""
    return name if re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) else quote_identifier(name)


def to_sql_literal(value: str | bool | float) -> str:
    """Return a literal for `value`. Quotes, `${variables}` and control characters in a string are escaped."""
    if not isinstance(value, str):
        return str(value).lower()
    return "'" + re.sub(r"['\\$\x00-\x1f]", lambda match: f"\\u{ord(match[0]):04x}", value) + "'"
