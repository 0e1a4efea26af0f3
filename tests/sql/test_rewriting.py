import pytest

from stratagem.sql.rewriting import wrap_divisors_in_nullif


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("x / INTERVAL 1 DAY", "x / nullif(INTERVAL 1 DAY, INTERVAL 1 DAY * 0)"),
        ("x / interval - 1", "x / nullif(interval, 0) - 1"),
        ("x / `a b`.c[0]::int + 1", "x / nullif(`a b`.c[0]::int, 0) + 1"),
        ("x / 2L % .5", "x / nullif(2L, 0) % nullif(.5, 0)"),
        ("x / /* a / b */ y -- c / d", "x / nullif(y, 0)"),
        ("div(a, b) + div - 1", "div(a, b) + div - 1"),
        ("x / (y", "x / (y"),
        ("x / 'y", "x / 'y"),
    ],
)
def test_only_whole_divisors_are_wrapped(sql, expected):
    assert wrap_divisors_in_nullif(sql) == expected


@pytest.mark.parametrize(
    ("divisor", "expected"),
    [
        ("INTERVAL 1 DAY", 6),
        ("INTERVAL 1 DAY 12 HOURS + 1", 5),
        ("INTERVAL '1 12' DAY TO HOUR", 4),
        ("INTERVAL '2 days'", 3),
        ("-INTERVAL -2 DAYS", 3),
        ("(INTERVAL 1 DAY * 3)", 2),
        ("INTERVAL 0 DAYS", None),
        ("(elapsed - elapsed)", None),
    ],
)
def test_an_interval_can_be_a_divisor(spark, divisor, expected):
    table = spark.sql("SELECT INTERVAL 6 DAYS AS elapsed")
    assert table.selectExpr(wrap_divisors_in_nullif(f"elapsed div {divisor}")).first()[0] == expected
