import pyarrow as pa
from hypothesis import given

from tests.sql.translation.differential import draw_tables, few_examples
from tests.sql.translation.time_values import build_integer_column, build_time_columns

LITERALS = [
    *(
        "1 DAY",
        "-2 days",
        "'3' DAY",
        "'-3' HOUR",
        "2 WEEKS",
        "1.5 SECONDS",
        "7 MILLISECONDS",
        "1 MICROSECOND",
    ),
    *("1 DAY 2 HOURS", "1 DAY - 2 HOURS + 5 MINUTES", "24 HOURS", "1 YEAR 2 MONTHS", "-1 YEAR", "'1 day'"),
    *(
        "'interval 2 Weeks -1 day'",
        "'1 year'",
        "'-1-2' YEAR TO MONTH",
        "'1 2' DAY TO HOUR",
        "'1 02:03' DAY TO MINUTE",
    ),
    *("'-1 02:03:04.123456789' DAY TO SECOND", "'25:30' HOUR TO MINUTE", "'1:2:3' HOUR TO SECOND"),
    "'90:05.5' MINUTE TO SECOND",
]


@few_examples
@given(rows=draw_tables(**build_time_columns("UTC"), n=build_integer_column(-50, 50, 0, 1, -1, 2)))
def test_literals_and_arithmetic(engines, rows):
    expressions = [
        *(
            f"concat_ws(' ', string(d + INTERVAL {literal}), string(bigint(INTERVAL {literal})))"
            for literal in LITERALS
        ),
        *("INTERVAL 1 DAY + ts", "ntz - INTERVAL 36 HOURS", "ntz + INTERVAL 1 MONTH", "d - INTERVAL 1 YEAR"),
        *(
            "ts + n * INTERVAL 1 HOUR",
            "d + INTERVAL 1 DAY * n",
            "d + INTERVAL 5 MONTHS / n",
            "ts + (ts - ts2) / n",
        ),
        *(
            "int(d - d2)",
            "tinyint(d - d2)",
            "d + (d - d2)",
            "bigint(ts - d)",
            "bigint(ntz - ts)",
            "bigint(ntz - d)",
        ),
        *("bigint(ts - '2024-01-01')", "int(d - '2024-01-01')", "bigint(-(ts - ts2))", "bigint(abs(d - d2))"),
        *("ts - ts2 > INTERVAL 1 DAY", "d - d2 <= INTERVAL 36 HOURS", "(ts - ts2) div INTERVAL 1 DAY"),
        *("INTERVAL 7 YEARS div (INTERVAL 1 MONTH * n)", "bigint(INTERVAL 1 DAY - INTERVAL 1 HOUR)"),
        *(f"extract({field} FROM ts - ts2)" for field in ("DAY", "HOUR", "MINUTE", "SECOND")),
        *(
            "d + make_interval(0, n, 1, 2)",
            "d - make_interval(0, 0, 0, 0, n)",
            "ntz + make_interval(1, n, 0, 1, 2, 3, 4)",
        ),
    ]
    engines.assert_same(expressions, rows)


def test_invalid_intervals_are_refused(engines):
    expressions = [
        *(
            "d + INTERVAL 1 MONTH 1 DAY",
            "d + INTERVAL 1.5 DAYS",
            "d + INTERVAL '1 25' DAY TO HOUR",
            "d + INTERVAL '1'",
        ),
        *(
            "d + INTERVAL '1-12' YEAR TO MONTH",
            "d + INTERVAL '1 fortnight'",
            "d + INTERVAL n DAY",
            "d + d",
            "n - d",
        ),
        *("(d - d) / INTERVAL 1 DAY", "n / INTERVAL 1 DAY", "extract(DAY FROM INTERVAL 50 HOURS)", "d * 2"),
        *(
            "d + INTERVAL 1 QUARTER",
            "d + INTERVAL 1 DAY + 1",
            "d + INTERVAL 1 DAY + '1' DAY",
            "d - d",
            "d + 1.5",
        ),
        *(
            "make_interval(1) < make_interval(2)",
            "string(d - d)",
            "xxhash64(d - d)",
            "d + INTERVAL - '1' DAY",
        ),
    ]
    rows = pa.table({"d": pa.array([0], pa.date32()), "n": pa.array([1], pa.int32())})
    engines.assert_same(expressions, rows, may_be_refused=True)
