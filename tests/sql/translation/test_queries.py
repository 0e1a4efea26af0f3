"""The queries of `sql` sources on the local engine, compared with real Spark."""

import time

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stratagem.errors import InputError, UnsupportedByEngineError
from tests.sql.translation.differential import few_examples
from tests.sql.translation.query_differential import assert_both_fail, assert_same_results

ORDERS = pa.table(
    {
        "id": pa.array([1, 2, 3, 4, 5, 6], pa.int32()),
        "userId": pa.array([1, 1, 2, None, 9, 1], pa.int32()),
        "amount": [10, 0, 7, 3, None, 10],
        "tags": [["a", "b"], [], None, [None], ["c"], ["a"]],
        "shop": [{"name": name, "size": 1} if name else None for name in ("x", "y", "x", None, "z", "x")],
    }
)
USERS = pa.table({"userid": [1, 2, 3, None], "country": ["UK", None, "FR", "UK"]})
JOIN_TYPES = ["", "LEFT", "RIGHT OUTER", "FULL", "LEFT SEMI", "ANTI"]
QUERIES = {
    "projection": [
        """SELECT ID, o.Amount, (userid), CAST(tags AS array<string>), shop.NAME, amount * 2 AS `a.b`, `a.b` + 1 AS c,
           NULL AS nothing, transform(tags, id -> concat(id, amount)) AS marked FROM orders o WHERE id != 4 -- end""",
        "SELECT * EXCEPT (tags, SHOP), shop.*, -id AS id, id AS original, o.* EXCEPT (id) FROM orders o",
        "SELECT DISTINCT userId, amount > 5 AS large FROM orders ORDER BY large DESC, 1 NULLS LAST LIMIT 3",
        "SELECT -id AS id FROM orders ORDER BY amount DESC, id LIMIT 2 OFFSET 1",
        "SELECT amount, id FROM orders WHERE amount != 0 AND 20 / amount > 1 ORDER BY ALL LIMIT 2",
        "SELECT * FROM VALUES (1, 'a', NULL), (2.5, NULL, NULL) AS v(n, s, z) CROSS JOIN (VALUES 1, 2)",
    ],
    "joins": [
        *(f"SELECT * FROM orders {join_type} JOIN users USING (USERID)" for join_type in JOIN_TYPES),
        "SELECT u.*, o.userId AS buyer, userid AS key FROM orders o FULL JOIN users u USING (userid)",
        "SELECT *, users.userid AS known FROM orders NATURAL LEFT JOIN users",
        """SELECT a.id, b.id AS other FROM orders a LEFT JOIN orders b
           ON a.userId = string(b.userId) AND b.amount != 0 AND a.amount / b.amount < 1""",
        "SELECT * FROM (SELECT concat('0', id) AS userid FROM orders) o FULL JOIN users USING (userid)",
        "SELECT id, country FROM orders o RIGHT JOIN users u ON int(u.userid) = o.amount / 10 AND id > 1",
        "SELECT id, country FROM orders, users WHERE orders.userId < users.userid",
    ],
    "grouping": [
        "SELECT userId, count(*), sum(Amount), MAX(id), min(id) + 1 AS next FROM orders GROUP BY userid",
        """SELECT id % 2 AS parity, shop.name, (id % 2) + sum(amount) AS total, total * 2 AS twice, 'x' AS mark
           FROM orders GROUP BY parity, 2, mark HAVING twice > 0 OR count(*) > 1""",
        "SELECT shop, shop.name AS name, sum(amount) AS amount FROM orders GROUP BY shop HAVING amount > 3",
        "SELECT id % 3 AS id, sum(amount) AS amount FROM orders GROUP BY id % 3 HAVING id % 3 > 0 AND sum(amount) > 1",
        "SELECT userId, 1 AS one, count(tags) AS n FROM orders GROUP BY ALL ORDER BY max(id) DESC LIMIT 2",
        "SELECT count(*) AS n FROM orders WHERE id < 0 HAVING n = 0",
        "SELECT userId, rank() OVER (ORDER BY sum(amount)) AS r FROM orders GROUP BY 1 HAVING count(amount) > 0",
    ],
    "windows": [
        "SELECT * FROM orders QUALIFY row_number() OVER (PARTITION BY userId ORDER BY id DESC) = 1",
        "SELECT id, rank() OVER w AS r FROM orders WINDOW w AS (ORDER BY amount) QUALIFY r > 2 AND userId = 1",
        "SELECT userId, sum(amount) AS total FROM orders GROUP BY 1 QUALIFY rank() OVER (ORDER BY total) < 3",
    ],
    "set_operations": [
        "SELECT 1 AS n UNION SELECT 2 INTERSECT SELECT 2 EXCEPT SELECT 2 INTERSECT SELECT 2",
        """WITH users(n) AS (SELECT userid + 1 FROM users), more AS (SELECT n FROM users UNION ALL SELECT 2.5)
           SELECT * FROM more UNION SELECT id - 1 FROM orders ORDER BY n DESC LIMIT 5""",
        *(
            f"SELECT userId FROM orders {operator} (SELECT userid FROM users ORDER BY 1 LIMIT 2)"
            for operator in ("INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL")
        ),
    ],
    "generators": [
        "SELECT id, explode(tags) FROM orders",
        "SELECT posexplode_outer(tags) AS (p, tag), id FROM orders",
        """SELECT * FROM orders LATERAL VIEW OUTER explode(tags) t AS tag LATERAL VIEW posexplode(array(id, 0)) u
           WHERE t.tag IS NULL OR u.pos = 0""",
        "SELECT id, m.*, inline(array(shop)) FROM orders LATERAL VIEW explode_outer(map('k', id)) m",
        "SELECT id, inline_outer(filter(array(shop), item -> item.name = 'x')) FROM orders",
    ],
    "subqueries": [
        "SELECT id FROM orders WHERE userId IN (SELECT userid FROM users) OR id = 5",
        "SELECT id FROM orders WHERE id NOT IN (SELECT userid FROM users) OR id = 1",
        "SELECT id FROM orders o WHERE NOT EXISTS (SELECT 1 FROM users WHERE userid = o.userId AND amount > 0)",
        """SELECT id, (SELECT count(*) FROM users u WHERE u.userid = orders.userId) AS n,
           (SELECT country FROM users WHERE userid = 7) AS missing
           FROM orders WHERE amount > (SELECT avg(amount) - 5 FROM orders)""",
    ],
}


@st.composite
def draw_orders(draw):
    """Draw `ORDERS` with more rows, in which keys and amounts repeat and may be null."""
    values = st.lists(st.none() | st.integers(0, 4), min_size=12, max_size=12)
    extra = {"id": range(7, 19), "userId": draw(values), "amount": draw(values)}
    extra |= {name: ORDERS[name].to_pylist() * 2 for name in ("tags", "shop")}
    return pa.concat_tables([ORDERS, pa.table(extra, ORDERS.schema)])


@pytest.fixture
def tables(local_engine):
    return {"orders": local_engine.create_table(ORDERS), "users": local_engine.create_table(USERS)}


@pytest.mark.parametrize("category", QUERIES)
def test_queries_agree_with_spark(engines, category):
    assert_same_results(engines, QUERIES[category], {"orders": ORDERS, "users": USERS})


@settings(few_examples, max_examples=5)
@given(orders=draw_orders(), data=st.data())
def test_composed_queries_agree_with_spark(engines, orders, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    query = f"""
        SELECT {draw("", "DISTINCT")} {draw("userid", "o.userid", "amount % 2")} AS key,
            {draw("count(*)", "sum(amount)", "count(DISTINCT amount)", "max_by(amount, id)")} AS value
        FROM orders o {draw(*JOIN_TYPES)} JOIN users u USING (userid)
        WHERE {draw("amount > 1", "amount IS NULL OR id > 3", "amount IN (SELECT userid FROM users)")}
        GROUP BY {draw("1", "key", "ALL")} {draw("", "HAVING value > 1", "HAVING min(id) < 9")}
        {draw("", "ORDER BY value DESC, key LIMIT 2", "EXCEPT ALL SELECT userid, 1 FROM users")}"""
    assert_same_results(engines, [query], {"orders": orders, "users": USERS})


def test_invalid_queries_fail_on_both_engines(engines):
    queries = [
        "SELECT userid FROM orders JOIN users ON true",
        "SELECT amount, count(*) FROM orders GROUP BY id",
        "SELECT id FROM orders WHERE count(*) > 1",
        "SELECT id AS n FROM orders WHERE n > 1",
        "SELECT id FROM orders ORDER BY 2",
        "SELECT id FROM orders QUALIFY id > 1",
        "SELECT id FROM orders UNION SELECT * FROM users",
        "SELECT country FROM orders SEMI JOIN users USING (userid)",
        "SELECT * FROM orders o(a, b)",
        "SELECT id, FROM orders",
        "SELECT id FROM orders ORDER BY rank() OVER (ORDER BY id)",
        "SELECT id FROM orders GROUP BY 1 QUALIFY rank() OVER (ORDER BY sum(amount)) = 2",
        "SELECT (SELECT id FROM orders) AS n",
    ]
    assert_both_fail(engines, queries, {"orders": ORDERS, "users": USERS})


@pytest.mark.parametrize(
    "sql", ["SELECT contry FROM users", "SELECT * FROM users a JOIN users b USING (contry)"]
)
def test_unknown_column_gets_a_suggestion(local_engine, tables, sql):
    with pytest.raises(InputError, match=r"no column `contry`\. Did you mean `country`\?") as raised:
        local_engine.run_query(sql, tables)
    assert not isinstance(raised.value, UnsupportedByEngineError)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM warehouse",
        "SELECT * FROM sales.users",
        "SELECT id + 1 FROM orders",
        "SELECT id FROM orders, users WHERE id = country",
        "SELECT id FROM orders WHERE EXISTS (SELECT 1 FROM users WHERE id = country)",
        "SELECT user FROM orders",
        "SELECT collect_set(id) AS ids FROM orders",
        "SELECT first(id) AS id FROM orders",
        "SELECT id IN (SELECT userid FROM users) AS known FROM orders",
        "SELECT id FROM orders GROUP BY ROLLUP (id)",
        "SELECT id FROM orders GROUP BY id WITH CUBE",
        "SELECT * FROM orders TABLESAMPLE (50 PERCENT)",
        "SELECT * FROM orders PIVOT (sum(amount) FOR id IN (1))",
        "WITH RECURSIVE r AS (SELECT 1 AS n) SELECT * FROM r",
        "SELECT transform(tags, tag -> (SELECT 1)) AS ones FROM orders",
    ],
)
def test_query_that_may_differ_is_left_to_spark(local_engine, tables, sql):
    with pytest.raises(UnsupportedByEngineError):
        local_engine.run_query(sql, tables)


@pytest.mark.parametrize(
    "template",
    [
        "SELECT * FROM '{}'",
        "SELECT * FROM `{}`",
        "SELECT * FROM csv.`{}`",
        "SELECT * FROM read_csv('{}')",
        "SELECT * FROM users, LATERAL read_text('{}')",
        "SELECT * FROM users LATERAL VIEW read_csv('{}') t",
        "SELECT (SELECT count(*) FROM glob('{}')) AS n",
        "SELECT * FROM input_0",
        "SELECT current_setting('threads') AS n",
        "SELECT 1 AS n; COPY users TO '{}'",
        "COPY users TO '{}'",
    ],
)
def test_query_cannot_reach_duckdb_files_or_functions(local_engine, tables, tmp_path, template):
    (path := tmp_path / "other.csv").write_text("n\n1\n")
    with pytest.raises(UnsupportedByEngineError):
        local_engine.run_query(template.format(path), tables)
    assert path.read_text() == "n\n1\n"


@pytest.mark.parametrize("condition", ["USING (id)", "ON b.id = a.id AND a.id / b.id > 0"])
def test_join_on_a_key_that_needs_a_cast_does_not_compare_every_pair(local_engine, condition):
    ids = pa.arange(1, 10_001)
    tables = {"a": pa.table({"id": ids}), "b": pa.table({"id": ids.cast(pa.string())})}
    tables = {name: local_engine.create_table(rows) for name, rows in tables.items()}
    start_time = time.process_time()
    assert local_engine.run_query(f"SELECT a.id FROM a LEFT JOIN b {condition}", tables).count() == len(ids)
    assert time.process_time() - start_time < 3


def test_query_can_read_the_result_of_another(local_engine, tables):
    renamed = local_engine.run_query('SELECT country AS `c"0`, userid FROM users WHERE userid < 3', tables)
    result = local_engine.run_query("SELECT * FROM a JOIN a b USING (userid)", {"a": renamed})
    assert result.columns == ["userid", 'c"0', 'c"0']
    assert sorted(map(tuple, result.collect())) == [(1, "UK", "UK"), (2, None, None)]
