import subprocess
import sys

import pytest
from sqlglot import Dialect

from stratagem.sql.references import (
    contains_identifier,
    find_passthrough_column,
    get_bare_column_name,
    get_column_names,
    is_compared_with_date,
    references_column,
)


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("CASE WHEN a THEN 1 ELSE 0 END", "end"),
        ("a > b + INTERVAL 1 DAY", "day"),
        ("a > b + INTERVAL 1 DAY", "interval"),
        ("extract(year FROM a)", "year"),
        ("timestampdiff(HOUR, a, b)", "hour"),
        ("CAST(a AS date)", "date"),
        ("a > DATE '2024-07-01'", "date"),
        ("a LIKE 'b'", "like"),
        ("month(a)", "month"),
        ("a = 'b' -- b", "b"),
        ("exists(a, item -> item > 0)", "item"),
    ],
)
def test_keywords_functions_and_strings_are_not_columns(sql, name):
    assert references_column(sql, "a")
    assert not references_column(sql, name)


@pytest.mark.parametrize(
    ("sql", "name"),
    [
        ("CASE WHEN `end` > 0 THEN 1 END", "end"),
        ("day + INTERVAL 1 DAY", "DAY"),
        ("datediff(day, a)", "day"),
        ("trunc(a, unit)", "unit"),
        ("date_trunc(lower(unit), a)", "unit"),
        ("order.quantity", "order"),
        ("items[0].price", "price"),
        ("Unit Price", "unit price"),
        ("price-usd", "price-usd"),
        ("customer's id", "customer's id"),
        ("`a``b` > 0", "a`b"),
        ("current_user = 'a'", "current_user"),
        ("(" * 500 + "a" + ")" * 500, "a"),
    ],
    ids=range(13),
)
def test_columns_are_found(sql, name):
    assert references_column(sql, name)


@pytest.mark.parametrize(
    "template",
    ["{} + 1", "{} - a", "a > {}", "abs({})", "if(a, {}, 0) > 1", "{}[0]", "{}.a", "{} IS NULL", "{} AND a"],
)
def test_a_column_that_is_named_like_a_keyword_is_found(template):
    keywords = Dialect.get_or_raise("spark").tokenizer_class.KEYWORDS
    names = {word.lower() for word in keywords if word.isidentifier()}
    names -= {"all", "as", "case", "distinct", "false", "not", "null", "true"}
    assert [name for name in sorted(names) if not references_column(template.format(name), name)] == []


def test_sql_that_cannot_be_parsed_has_conservative_references():
    sql = "interval - 1 > a AND b < '2024-07-01'"
    assert all(references_column(sql, name) for name in ("interval", "a", "b"))
    assert not get_column_names(sql) <= {"interval", "a", "b"}
    assert is_compared_with_date(sql, "b")


def test_a_query_contains_its_tables_but_not_its_functions_strings_or_comments():
    sql = "SELECT count(*), 'clicks' FROM `web-orders` JOIN db.Users -- refunds"
    names = ["count", "clicks", "web-orders", "users", "refunds", "web"]
    assert [name for name in names if contains_identifier(sql, name)] == ["web-orders", "users"]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("Id", "Id"),
        ("`a b`", "a b"),
        ("order", "order"),
        ("a.b", None),
        ("'a'", None),
        ("NULL", None),
        ("1", None),
    ],
)
def test_bare_column_name(sql, expected):
    assert get_bare_column_name(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [("Product ID", "Product ID"), ("coalesce(int(`sku`), 0)", "sku"), ("sku + 1", None), ("NOT sku", None)],
)
def test_passthrough_column(sql, expected):
    assert find_passthrough_column(sql) == expected


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("`Day` >= '2024-07-01'", True),
        ("day NOT BETWEEN '2024-07-01' AND '2024-08-01'", True),
        ("day IN ('2024-07-01')", True),
        ("to_date(day, 'dd/MM/yyyy') > '2024-07-01'", False),
        ("day = 'Monday' AND a > '2024-07-01'", False),
    ],
)
def test_comparison_with_a_date(sql, expected):
    assert is_compared_with_date(sql, "day") is expected


def test_importing_the_package_imports_neither_sqlglot_nor_spark():
    modules = "equivalence, lineage, parser, quoting, references, rewriting, session_state"
    program = (
        f"import sys; from stratagem.sql import {modules}; print({{'sqlglot', 'pyspark'}} & {{*sys.modules}})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
