"""Every name on the allowlist must appear in a differential test."""

import ast
import re
from pathlib import Path

from sqlglot import exp

from stratagem.sql.translation import functions  # noqa: F401  (fills the allowlist)
from stratagem.sql.translation.registry import FUNCTIONS, SPECIAL_FORMS

# The syntax of the entries that are not written as `name(...)`.
PATTERNS = {
    "[]": r"\w\[\d",
    "case": r"case when",
    exp.Escape: r" escape ",
    exp.Extract: r"extract\(\w+ from",
    exp.Filter: r"filter \(where",
    exp.Identifier: r"\w -> ",
    exp.IgnoreNulls: r"ignore nulls",
    exp.Interval: r"interval ['\d]",
    exp.RespectNulls: r"respect nulls",
    exp.Window: r" over \(",
}
OPERATOR_WORDS = {"and", "between", "div", "ilike", "in", "is", "like", "not", "or", "rlike"}


def read_tested_strings():
    """Return the string constants of the modules that compare the engines."""
    sources = [path.read_text() for path in Path(__file__).parent.glob("test_*.py") if path != Path(__file__)]
    nodes = (node for source in sources if "assert_same" in source for node in ast.walk(ast.parse(source)))
    return [
        node.value.lower() for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]


def test_every_allowlisted_name_has_a_differential_test():
    strings = read_tested_strings()
    text = "\n".join(strings)

    def is_tested(key):
        if key in PATTERNS:
            return re.search(PATTERNS[key], text)
        if not isinstance(key, str):
            return False
        if key in OPERATOR_WORDS or not key.isidentifier():
            return key in text.split() or f"\n{key}" in text
        # A name that is a whole string is formatted into a call.
        return key in strings or re.search(rf"\b{key}\(", text)

    assert [key for key in (*FUNCTIONS, *SPECIAL_FORMS) if not is_tested(key)] == []
