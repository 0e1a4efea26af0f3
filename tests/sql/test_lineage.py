import pytest

from stratagem.sql.lineage import QueryLineage


@pytest.mark.parametrize(
    ("sql", "expected_inputs", "expected_filter_columns"),
    [
        ("SELECT *, b + 1 AS c, if(d, e, 2) f, 'g' AS `H i` FROM t", {"c": "b", "f": "de", "h i": ""}, ""),
        ("SELECT r.a FROM t r JOIN u ON r.k = u.k AND b > 0 WHERE c", {"a": "a"}, "bc"),
        ("SELECT s.a AS b FROM t WHERE s IS NOT NULL AND t.t = 1", {"b": "sa"}, "st"),
        ("SELECT a AS b FROM (SELECT c AS a FROM t) GROUP BY a", {"b": "a", "a": "c"}, "a"),
        ("SELECT a FROM t UNION ALL SELECT b FROM u", {"a": "ab", "b": "b"}, ""),
        ("WITH w(a) AS (SELECT b FROM t) SELECT * FROM w", {"a": "b", "b": "b"}, ""),
        ("SELECT struct(*) a, count(*) b FROM t", {"a": "*", "b": ""}, ""),
        ("SELECT trunc(a, b) c, timestampdiff(DAY, d, e) f FROM t;", {"c": "ab", "f": "de"}, ""),
        ("a b c (", {"*": "abc("}, "*"),
    ],
)
def test_lineage_has_the_inputs_of_each_column_and_the_filter_columns(
    sql, expected_inputs, expected_filter_columns
):
    query, inputs_by_column = QueryLineage.from_sql(sql), {}
    for name, inputs in query.projections:
        inputs_by_column[name] = inputs_by_column.get(name, set()) | inputs
    assert (inputs_by_column, query.filter_columns) == (
        {name: set(inputs) for name, inputs in expected_inputs.items()},
        set(expected_filter_columns),
    )
