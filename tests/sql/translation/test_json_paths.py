import json

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.sql.translation.differential import draw_tables, few_examples

# Before version 19, Java prints some powers of two with more digits than they need.
FLOATS = st.integers(-(10**12), 10**12).map(lambda number: number / 10**4)
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | FLOATS
VALUES = st.recursive(
    SCALARS,
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.sampled_from("ab"), items),
    max_leaves=4,
)
MEMBERS = [
    *(
        "1.50",
        "1e2",
        "-5e-324",
        "-0",
        "-0.0",
        "[1.50, 1e-5, -0, 12345678901234567890123, 1e999]",
        "null",
        "[null]",
        "NaN",
    ),
    *(
        'null, "a": 2',
        '1, "a": 2',
        '{"c": 1}, "a": {"b": 2}',
        "1,",
        '1, "b": x',
        "01",
        "1.",
        "truex",
        "{}",
        '""',
    ),
    *("'b\"c'", r'"\ud83d"', r'{"b": "\ud83d\ude00 é\u001f\/"}', '"\\\'"', '"x\ny"', '"null"', '{"b": null}'),
    *(
        '[{"b": 1}, {"b": 2}]',
        '[["x"], "y"]',
        '["x"]',
        "1} x",
        '["😀\x7f"]',
        r'["\ud83d"]',
        r'"\ude00a"',
        "-12",
        "true",
    ),
]
DOCUMENTS = (
    pa.string(),
    st.builds(json.dumps, st.fixed_dictionaries({"a": VALUES}), ensure_ascii=st.booleans()),
    [
        None,
        "",
        '"a"',
        '[{"a": 1}]',
        '{"A": 1, "b c": 2}',
        '\ufeff{"a": 1}',
        *(f'{{"a": {text}}}' for text in MEMBERS),
    ],
)


@few_examples
@given(rows=draw_tables(document=DOCUMENTS))
def test_get_json_object(engines, rows):
    paths = ["$.a", "$.a[0]", "$.a.b", "$[0].a", "$.a[1].b", "$['b c']", "$.a[0][0]"]
    engines.assert_same([f'get_json_object(document, "{path}")' for path in paths], rows)
