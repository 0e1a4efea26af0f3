import pytest

from stratagem.sql.session_state import COMMON_BUILTINS, may_need_session


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("Unit Price", False),
        ("double(`unit price`) * amount > 0 AND NOT (kind IN ('my_udf(a)'))", False),
        ("extract(year FROM to_date(kind)) + device.model", False),
        ("my_udf(amount)", True),
        ("analytics.abs(amount)", True),
        ("amount > threshold", True),
        ("amount > session.amount", True),
        ("kind IN (SELECT kind FROM promotions)", True),
        ("IDENTIFIER('my_udf')(amount)", True),
    ],
)
def test_only_sql_that_names_more_than_columns_and_builtins_is_probed(sql, expected):
    assert may_need_session(sql, {"unit price", "amount", "kind", "device"}) is expected


def test_the_common_builtins_are_spark_system_functions(spark):
    assert {row.function for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()} >= COMMON_BUILTINS
