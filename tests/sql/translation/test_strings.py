import unicodedata

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.sql.translation.differential import draw_tables, few_examples
from tests.sql.translation.expression_lists import split_expressions

TEXT = (
    pa.string(),
    st.text(max_size=8) | st.text("abAB ,-é😀", max_size=10),
    [
        *(None, "", " ", "  a b  ", "\ta\u00a0", "a,b,,c,", "a-b--c", "Straße ﬁn", "İ😀", "ΔΩΣ ΩΣ'Ω Σ"),
        *("e\u0301x", "ǆa ǄB", "a\r\nb", "a\0b", "o'nEIL mc-x", "日本語", "a" * 57, "ab" * 57),
    ],
)
SHORT_TEXT = (
    pa.string(),
    st.text("ab,-é😀 ", max_size=2),
    [None, "", "a", ",", "--", "😀", "b ", "\u0301", "ab"],
)
POSITION = (pa.int32(), st.integers(-12, 12), [None, 0, 1, -1, 2, 3, -4, 9, -20, 2**31 - 1, -(2**31)])
LENGTH = (pa.int32(), st.integers(-3, 12), [None, 0, 1, -1, 2, 5, 30])
TABLES = draw_tables(s=TEXT, part=SHORT_TEXT, i=POSITION, n=LENGTH, b=pa.binary(), number=pa.int64())


@few_examples
@given(rows=TABLES)
def test_string_functions(engines, rows):
    expressions = """
        lower(s); lcase(s); upper(s); ucase(s); initcap(s); upper(lower(trim(s))); lower(NULL)
        length(s); len(s); char_length(s); character_length(s); octet_length(s); length(b); length(number)
        trim(s); ltrim(s); rtrim(s); btrim(s); btrim(s, part); trim(part, s); ltrim(part, s); rtrim(part, s)
        substring(s, i); substring(s, i, n); substr(s, n, i); substring(s, 0, 2); substring(s, 2, n)
        substring(s, -3); substring(number, 1, 2); substring(upper(s), length(part), 3); substring(s, NULL)
        left(s, i); right(s, i); right(s, n); left(s, 2)
        lpad(s, n); rpad(s, n); lpad(s, n, part); rpad(s, n, part); lpad(number, 5, '0')
        concat(); concat(s); concat(s, part, 'x'); concat(s, NULL); concat(number, '-', i); s || part; concat(b, b)
        concat_ws(part, s, NULL, number); concat_ws('-', array(s, part, NULL), s); concat_ws(' ', i)
        replace(s, part); replace(s, part, 'é'); replace(s, 'a', part)
        translate(s, 'aba😀,', 'xéz'); translate(s, part, '1'); translate(s, '', '')
        instr(s, part); locate(part, s); locate(part, s, i); position(part, s, n); locate('a', s, NULL)
        split_part(s, part, i); split_part(s, ',', 2); split_part(s, '-', -1)
        substring_index(s, ',', i); substring_index(s, '-', n); substring_index(s, 'ab', -2)
        repeat(s, n); reverse(s); reverse(number); ascii(s); chr(number); char(i)
        contains(s, part); startswith(s, part); endswith(s, part); contains(number, 1)
        md5(s); md5(b); sha(s); sha1(b); sha2(s, 256); sha2(b, 0); sha2(s, 224); sha2(b, 384); sha2(s, 512)
        hex(s); hex(b); hex(number); hex(i); base64(s); base64(b); CAST(s AS binary)
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=TABLES)
def test_arguments_separated_by_keywords(engines, rows):
    expressions = """
        substring(s FROM i); substring(s FROM i FOR n); substr(s FROM 2 FOR 1); position(part IN s)
        trim(BOTH FROM s); trim(part FROM s); trim(LEADING 'a ' FROM s); trim(TRAILING part FROM s)
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=TABLES)
def test_unusual_arguments_are_refused_or_agree(engines, rows):
    expressions = """
        substring(b, 2); lpad(b, 3); concat(b, s); string(b); reverse(b); contains(b, b); md5(number); sha2(s, 1)
        substring_index(s, '--', 2); substring_index(s, '', 1); translate(s, 'a', '\\u0000'); concat_ws(',')
        concat(NULL); concat(NULL, NULL); left(s, '2'); substring(s, 1.9); hex(1.5); hex(NULL); reverse(NULL)
    """
    engines.assert_same(split_expressions(expressions), rows, may_be_refused=True)


def test_case_mapping_of_every_character_that_may_have_case(engines):
    # Spark's Unicode version assigns some of the code points that Python's does not.
    categories = {"Lu", "Ll", "Lt", "Lm", "Mn", "Nl", "So", "Cn"}
    characters = [chr(code) for code in range(0x1F000) if unicodedata.category(chr(code)) in categories]
    characters = [c for c in characters if c < "\U00011000" or "\U00016e00" < c < "\U00016f00" or c.isalpha()]
    engines.assert_same(["lower(s)", "upper(s)", "initcap(s || s)"], pa.table({"s": characters}))
