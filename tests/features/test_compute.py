"""Tests of measures computed through `Project.features`."""

from datetime import date

import pyarrow as pa
import pytest

from stratagem.errors import InputError
from stratagem.sql import functions as F
from stratagem.sql.rewriting import wrap_divisors_in_nullif

ORDERS = """\
user,time,amount,shop,card,note
a,2024-03-03 00:00:00,1,it's,x,1.5
a,2024-03-09 23:59:59,10,b,x,2.5
a,2024-03-10 00:00:00,100,b,y,oops
a,2024-03-17 00:00:00,1000,c,y,3.5
b,2024-03-09 12:00:00,0,b,x,4.5
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    from stratagem import Project

    path = tmp_path_factory.mktemp("shop")
    (path / "orders.csv").write_text(ORDERS)
    sources = "sources: {orders: {path: orders.csv, user: user, time: time}}"
    (path / "stratagem.yaml").write_text(f"name: shop\ntimezone: America/New_York\n{sources}")
    project = Project.open(path)
    project.snapshot()
    return project


@pytest.fixture
def compute_measures(project):
    def compute_measures(**measures):
        examples = pa.table({"user": ["a", "b", "nobody"], "time": ["2024-03-10"] * 3, "card": ["x"] * 3})
        definitions = {
            name: definition if "expr" in definition else {"source": "orders"} | definition
            for name, definition in measures.items()
        }
        table = project.features(examples, definitions).sort_by("user")
        return table.drop_columns(["user", "time", "card"]).to_pydict()

    return compute_measures


def test_window_is_half_open_and_users_without_facts_are_kept(compute_measures):
    assert compute_measures(
        spend={"agg": "sum", "of": "amount", "window": ["1s", "7d"]},
        shop={"agg": "last", "of": "shop"},
        large={"agg": "any", "where": "amount > 5"},
        hour={"agg": "max", "of": "hour(time)"},
        mean={"agg": "mean", "of": "amount", "window": ["7d", "1s"]},
    ) == {
        "spend_1s": [10, 0, 0],
        "spend_7d": [11, 0, 0],
        "shop": ["b", "b", None],
        "large": [True, False, False],
        "hour": [23, 12, None],
        "mean_7d": [5.5, 0, None],
        "mean_1s": [10, None, None],
    }


def test_each_key_and_expr_measures_are_combined(compute_measures):
    assert compute_measures(
        ratio={"expr": "mean / spend_b_7d"},
        mean={"expr": "card_spend / n"},
        spend={"agg": "sum", "of": "amount", "each": "shop", "window": ["7d"]},
        card_spend={"agg": "sum", "of": "amount", "key": "card"},
        n={"agg": "count"},
    ) == {
        "ratio": [0.55, None, None],
        "mean": [5.5, 11, None],
        "spend_b_7d": [10, 0, 0],
        "spend_it_s_7d": [1, 0, 0],
        "card_spend": [11, 11, 11],
        "n": [2, 1, 0],
    }


def test_operands_read_earlier_batches_that_lack_a_column_or_have_another_type(project_directory):
    project_directory.write("e/1.csv", "user,time,code\na,2024-01-01,7\na,2024-01-02,8\n")
    project_directory.write("stratagem.yaml", "name: t\nsources: {e: {path: e, user: user, time: time}}")
    project = project_directory.open()
    project.snapshot()
    project_directory.write("e/2.csv", "user,time,code,bonus\na,2024-01-03,1.5,10\na,2024-01-04,2.5,20\n")
    project.snapshot()
    examples = pa.table({"user": ["a"], "time": ["2024-01-04"]})
    for operand, expected in [("coalesce(bonus, 1)", 12), ("code * 2", 33)]:
        features = project.features(examples, {"total": {"source": "e", "agg": "sum", "of": operand}})
        assert features["total"].to_pylist() == [expected]


def test_all_invalid_measures_are_reported_before_any_scan(compute_measures):
    with pytest.raises(InputError) as error:
        compute_measures(
            a={"agg": "sum", "of": "amout"},
            b={"agg": "count", "where": "amount"},
            c={"agg": "mean", "of": "shop"},
            d={"agg": "max", "of": "note"},
        )
    unknown_column, not_boolean, not_numeric, invalid_value = map(str, error.value.mistakes)
    assert unknown_column == "measures.a.of: no column `amout`. Did you mean `amount`?"
    assert "not a condition" in not_boolean
    assert "needs numbers" in not_numeric
    assert "orders.csv has `oops`" in invalid_value


def test_an_expression_that_fails_on_a_value_names_it(compute_measures):
    with pytest.raises(InputError, match="oops"):
        compute_measures(a={"agg": "sum", "of": "double(note)"})


def test_caller_session_settings_are_restored(project, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    rows = project.facts("orders").selectExpr("min(unix_seconds(time))").collect()
    assert (rows[0][0], spark.conf.get("spark.sql.session.timeZone")) == (1709442000, "Asia/Tokyo")
    spark.conf.unset("spark.sql.session.timeZone")


def test_days_of_23_and_25_hours_count_each_row_once(project_directory):
    hours = [
        f"a,2011-{day}T{hour:02}:30:00Z" for day in ("03-26", "03-27", "10-29", "10-30") for hour in range(24)
    ]
    project_directory.write("e.csv", "user,time\n" + "\n".join(hours))
    sources = "sources: {e: {path: e.csv, user: user, time: time}}"
    attributes = "attributes: {n: {source: e, agg: count, window: [1d, 24h]}}"
    project_directory.write(
        "stratagem.yaml", f"name: t\ntimezone: Europe/London\n{sources}\n{attributes}\ncohorts: {{all: }}"
    )
    project = project_directory.open()
    assert project.snapshot() == [date(2011, 10, 31)]
    counts = [
        tuple(project.cohort("all", day, output="pandas").loc[0, ["n_1d", "n_24h"]])
        for day in ("2011-03-28", "2011-10-31")
    ]
    assert counts == [(23, 24), (25, 24)]


@pytest.mark.parametrize(
    ("sql", "value"),
    [
        ("1 / zero + 1", None),
        ("6 / 2 * 3 / -(1 + 2)", -3),
        ("8 / (4 / greatest(zero, 2))", 4),
        ("1 / (1 / zero)", None),
        ("5 % zero", None),
        ("length('1 / zero') / 2e-0", 4),
        ("4 / CASE WHEN zero = 0 THEN zero ELSE 1 END", None),
        ("4 / array(2, 0)[0]", 2),
    ],
)
def test_division_by_zero_gives_null(local_engine, sql, value):
    table = local_engine.create_range(1).with_names(["zero"])
    assert table.select(F.expr(wrap_divisors_in_nullif(sql))).collect() == [(value,)]
