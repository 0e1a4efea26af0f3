import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.sql.quoting import to_sql_literal
from stratagem.sql.translation.java_regex import convert_pattern, convert_replacement
from stratagem.sql.translation.values import UnsupportedSqlError
from tests.sql.translation.differential import draw_tables, few_examples
from tests.sql.translation.expression_lists import split_expressions

TEXT = (
    pa.string(),
    st.text("abAB1 .\n\r😀", max_size=7) | st.text(max_size=4),
    [
        *(
            None,
            "",
            "a",
            "ab\n",
            "a\r\n",
            "\n\n",
            "a\u2028",
            "a\x85b",
            "a\x0bb c",
            "17850.00",
            "1.0\n",
            "-0.50",
        ),
        *("aab,abab,", "K\u212ak", "É😀é", "٣a_1", "a%_\\", "2024-01-02 x\r", "a.b|c$", "a\0"),
    ],
)
LIKE_PATTERN = (
    pa.string(),
    st.text("aA%_\\😀", max_size=4),
    [None, "", "%", "_", "a%", "%\\_%", "\\a", "a\\", "%\\\\", "_😀_", "é%"],
)
PATTERNS = [
    *(r"^(-?\d+)\.0+$", r"\.?0+$", r"^(\D*)\d+$", r"^\d{4}-\d\d?-\d\d?([ T].*)?$", r'[,"]', r"(a)|b", r"\s+"),
    *(r"(?i)(k)", r"(?i:[^a-k])(.)", r"(?s)(.)\z", r"(\r)$", r"(\W)\Z", r"([^\w\s]+?)", r"(ab)+", r"^a"),
    *(r"[\p{Punct}\x{1F600}-]", r"\Q.b|\E(c\$)", r"(a|ab)(b{1,2})?", r"a(?i)b|k", r"(\S)$\n"),
]
ATOMS = st.sampled_from([*"abA1 .😀$^", r"\d", r"\s", r"\W", r"\n", r"\.", "[ab]", "[^a]", r"[\S\n]", "(?i)"])
QUANTIFIERS = st.sampled_from(["", "", "?", "*", "+", "??", "*?", "+?", "{2}", "{1,2}"])
GENERATED_PATTERNS = st.recursive(
    st.builds("{}{}".format, ATOMS, QUANTIFIERS),
    lambda parts: (
        st.builds("{}{}".format, parts, parts)
        | st.builds("{}|{}".format, parts, parts)
        | st.builds("({}{}){}".format, st.sampled_from(["", "?:"]), parts, QUANTIFIERS)
    ),
    max_leaves=6,
)


def build_regex_calls(pattern):
    """Return a call of each kind of function, with the last group of `pattern`."""
    literal, group = to_sql_literal(pattern), pattern.count("(") - pattern.count("(?")
    return [
        f"s RLIKE {literal}",
        f"regexp_extract(s, {literal}, {group})",
        f"regexp_extract_all(s, {literal}, {group})",
        f"regexp_replace(s, {literal}, '<${group}>')",
        f"split(s, {literal})",
    ]


@few_examples
@given(rows=draw_tables(s=TEXT, pattern=LIKE_PATTERN))
def test_like(engines, rows):
    expressions = r"""
        s LIKE pattern; s ILIKE pattern; s LIKE 'a%'; s NOT LIKE '_'; s LIKE '%b_'; s ILIKE '%k_'; like(s, '___')
        s LIKE '%\\%\\_\\\\'; s LIKE 'a!%!_\\' ESCAPE '!'; s NOT ILIKE 'A#%%' ESCAPE '#'; ilike(s, 'é%')
        s LIKE pattern ESCAPE '!'; s LIKE NULL
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=draw_tables(s=TEXT))
def test_regular_expressions(engines, rows):
    expressions = r"""
        rlike(s, ''); regexp(s, '^$'); regexp_like(s, 'a*'); s NOT REGEXP 'b$'; regexp_extract(s, '(b*)')
        regexp_count(s, 'a'); regexp_count(s, '.$'); regexp_substr(s, 'b*'); regexp_extract_all(s, '(\\w)')
        regexp_replace(s, '^a*', '-'); regexp_replace(s, '(.)$', '\\$1\\\\$11\\n'); regexp_replace(s, '(a)', '\\\\1$0')
        split(s, ''); split(s, ','); split(s, '\\.'); split(s, 'a', 2); split(s, 'a', 1); split(s, '[ab]', -1)
    """
    calls = [call for pattern in PATTERNS for call in build_regex_calls(pattern)]
    engines.assert_same([*split_expressions(expressions), *calls], rows)


@few_examples
@given(rows=draw_tables(s=TEXT), patterns=st.lists(GENERATED_PATTERNS, min_size=20, max_size=20))
def test_generated_regular_expressions_are_refused_or_agree(engines, rows, patterns):
    calls = [call for pattern in patterns for call in build_regex_calls(pattern)]
    engines.assert_same(calls, rows, may_be_refused=True)


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"\bword", r"\p{L}", r"(?m)^a", r"(?u)a", r"a(?=b)", r"(?<!a)b", r"(a)\1", r"a++", r"[a-z&&[^b]]"),
        *(r"(a*)*", r"(?:(a)b)*", r"(a{100}){100}", r"[\x00-\uffff]", r"(a", r"a)", r"[a", r"a{2,1}", "\\"),
    ],
)
def test_pattern_without_an_exact_equivalent_is_refused(pattern):
    with pytest.raises(UnsupportedSqlError, match="the regular expression"):
        convert_pattern(pattern)


@pytest.mark.parametrize("replacement", ["$2", "$", "${name}", "a\\", "$01"])
def test_replacement_without_an_exact_equivalent_is_refused(replacement):
    with pytest.raises(UnsupportedSqlError, match="the replacement"):
        convert_replacement(replacement, group_count=1)
