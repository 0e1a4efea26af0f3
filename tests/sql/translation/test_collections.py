import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from stratagem.sql import functions as F
from tests.sql.translation.differential import VALUES, draw_tables, few_examples
from tests.sql.translation.expression_lists import split_expressions

INTEGERS = st.none() | st.integers(-3, 3)
TEXTS = st.sampled_from([None, "", "a", "B", "é", "😀", "\uffff"])
NUMBERS = (
    pa.list_(pa.int32()),
    st.lists(INTEGERS, max_size=5),
    [None, [], [None], [1], [3, 1, 2], [2, None, 2, 0, None], [1, 0]],
)
COLUMNS = {
    "a": NUMBERS,
    "other": NUMBERS,
    "words": (
        pa.list_(pa.string()),
        st.lists(TEXTS, max_size=4),
        [None, [], [None], ["", "a"], ["b", None, "a"]],
    ),
    "doubles": (
        pa.list_(pa.float64()),
        st.lists(st.none() | st.integers(1, 10**9).map(lambda number: number / 1000), max_size=4),
        [None, [], [float("nan"), 1.0, None, float("inf")]],
    ),
    "nested": (
        pa.list_(pa.list_(pa.int32())),
        st.lists(st.none() | st.lists(INTEGERS, max_size=2), max_size=3),
        [None, [], [[]], [[1], None], [[1, 2], [None], [1], [1, None], []]],
    ),
    "records": (
        pa.list_(pa.struct({"k": pa.int32(), "v": pa.string()})),
        st.lists(st.none() | st.fixed_dictionaries({"k": INTEGERS, "v": TEXTS}), max_size=4),
        [None, [], [{"k": 1, "v": "a"}, {"k": None, "v": None}, None, {"k": 1, "v": None}]],
    ),
    "m": (
        pa.map_(pa.string(), pa.int32()),
        st.dictionaries(TEXTS.filter(lambda text: text is not None), INTEGERS).map(lambda m: [*m.items()]),
        [None, [], [("b", 1), ("a", None)], [("a", 2), ('"', 3)]],
    ),
    "i": (pa.int32(), st.integers(-6, 6), [None, 0, 1, -1, 2, -3, 5, 2**31 - 1, -(2**31)]),
    "n": (pa.int32(), st.integers(-2, 6), [None, 0, 1, -1, 2, 3]),
    "s": (pa.string(), TEXTS, [None, "", "a"]),
}
# Before version 19, Java prints some large floating-point numbers with more digits than they need.
SCALAR_COLUMNS = {
    f"v{index}": (
        arrow_type,
        st.integers(-(10**6), 10**6).map(lambda number: number / 100)
        if pa.types.is_floating(arrow_type)
        else strategy,
        edge_values,
    )
    for index, (arrow_type, (strategy, edge_values)) in enumerate(VALUES.items())
}
TABLES = draw_tables(30, **COLUMNS)


@few_examples
@given(rows=TABLES)
def test_construction_and_access(engines, rows):
    expressions = """
        array(i, n, NULL); array(i, 1L, 2.5); array(a, array(n)); map('x', i, 'y', 2L); map(1, s)[n]
        named_struct('x', i, 'y z', a); struct(i, S, n + 0, a AS b); struct(records.k, 1).k; struct(i)['i']
        a[i]; a[0]; words[n]; records[0].v; records['k']; m[s]; m['a']; m.a; get(a, i); get(nested, 1)
        element_at(a, i); element_at(words, -1); element_at(m, s); try_element_at(a, i); try_element_at(m, 'a')
        size(a); size(m); cardinality(nested); array_size(words); size(array())
        map_keys(m); map_values(m); map_entries(m); map_contains_key(m, s)
        string(a); string(words); string(doubles); string(nested); string(records); string(m); string(struct(m, s))
        CAST(a AS array<string>); CAST(words AS array<int>); TRY_CAST(words AS array<int>)
        CAST(m AS map<string, double>); CAST(records AS array<struct<x: bigint, y: string>>)
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=TABLES)
def test_array_functions(engines, rows):
    expressions = """
        array_contains(a, n); array_contains(words, s); array_contains(a, 1.0); array_contains(doubles, double('nan'))
        array_position(a, n); array_position(words, s); array_position(a, 2L); array_remove(a, n)
        array_compact(records)
        array_distinct(a); array_distinct(words); array_union(a, other); array_intersect(a, other)
        array_except(a, other); arrays_overlap(a, other); concat(a, other); a || array(1L); reverse(a); reverse(records)
        array_join(words, s); array_join(words, ',', s); array_join(a, '-'); concat_ws(s, words, 'x')
        array_min(a); array_max(words); array_max(doubles); array_min(doubles); array_min(records); array_max(nested)
        sort_array(a); sort_array(words, false); sort_array(doubles); sort_array(records); sort_array(nested, false)
        slice(a, i, n); slice(words, 1, 3); slice(a, -2, 5); flatten(nested); flatten(array(a, other))
        sequence(n, 3); sequence(1L, n, 2); sequence(n, 2, i % 7)
        sequence(DATE '2024-02-28', date_add(DATE '2024-02-28', n))
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=TABLES)
def test_lambdas(engines, rows):
    expressions = """
        transform(a, x -> x + n); transform(words, (s, i) -> concat(S, i)); transform(records, r -> r.v)
        transform(nested, x -> transform(x, y -> y + size(x))); transform(nested, x -> filter(x, x -> x > n))
        transform(a, x -> struct(x, n)); transform(a, x -> 6 / x); transform(words, w -> upper(trim(w || s)))
        filter(a, x -> x > n); filter(words, (w, index) -> index > 0); filter(a, x -> x IS NULL)
        exists(a, x -> x > n); forall(a, x -> x > n); exists(a, x -> 1 / x > 0); forall(words, w -> w = s)
        aggregate(a, 0, (total, x) -> total + x); reduce(a, n, (total, x) -> coalesce(total, x))
        aggregate(a, '', (text, x) -> concat_ws('-', text, x)); aggregate(a, 0D, (total, x) -> total + x)
    """
    engines.assert_same(split_expressions(expressions), rows)


@few_examples
@given(rows=TABLES)
def test_unusual_arguments_are_refused_or_agree(engines, rows):
    expressions = """
        a[1L]; a['0']; a[1.5]; a[NULL]; get(a, 1L); element_at(a, 1L); m[1]; m[NULL]; size(NULL); array(s, i)
        array_contains(a, NULL); array_contains(a, '1'); array_contains(array(), 1); array_position(nested, a)
        map('a', 1, 'a', 2); map(s, 1); map(); struct(i, i); struct(); struct(m['a']); struct((i)); struct(m.a)
        array_distinct(doubles); sort_array(array(m)); sequence(1, 2.5); transform(a, 1); filter(a, x -> x)
        aggregate(a, 0, (total, x) -> total + 0.5); transform(a, (x, x) -> x); concat(a, words); concat(a, NULL)
        array_remove(a, 1.0); array_join(array(), ','); slice(a, 1L, 1); map_contains_key(map(1, 2), 1L)
    """
    engines.assert_same(split_expressions(expressions), rows, may_be_refused=True)


@few_examples
@given(rows=TABLES)
def test_explode(engines, rows):
    for sql in ("explode(a)", "explode_outer(a)", "explode_outer(slice(records, 1, 2))"):
        local, spark = (
            engine.create_table(rows).select("n", F.expr(sql).alias("element"))
            for engine in (engines.local, engines.spark)
        )
        assert local.schema == spark.schema
        assert sorted(map(repr, local.to_arrow().to_pylist())) == sorted(
            map(repr, spark.to_arrow().to_pylist())
        )


@few_examples
@given(rows=draw_tables(8, **COLUMNS, **SCALAR_COLUMNS))
def test_to_json(engines, rows):
    expressions = [
        *(f"to_json(array({name}))" for name in SCALAR_COLUMNS),
        *(f"to_json({name})" for name in ("words", "doubles", "nested", "records", "m", "map(1, a)")),
        "to_json(named_struct('a\"', s, 'b', NULL, 'c', m, 'd', '\\u0001\\u001f\\u007f\\b\\t/\\\\'))",
        "to_json(array(CAST(n AS decimal(20, 10)) * 0.00000013, CAST(n AS decimal(20, 10))))",
    ]
    engines.assert_same(expressions, rows, timezone="Europe/London")
