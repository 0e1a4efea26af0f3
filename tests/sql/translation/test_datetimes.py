import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.errors import InputError
from stratagem.sql import functions as F
from tests.sql.translation.differential import draw_tables, few_examples
from tests.sql.translation.time_values import TRANSITION_DAYS, build_integer_column, build_time_columns

COUNT_COLUMN = build_integer_column(-50, 50, 0, 1, -1, 24)
TEXT_COLUMN = (
    pa.string(),
    st.datetimes().map(str),
    [None, "", "2024-03-31", "2024-10-27 01:30:00", "2024-02-30", "2024-03-31T23:30:00-05:00"],
)
EXTRACT_FIELDS = [
    "YEAR",
    "yearofweek",
    "qtr",
    "mon",
    "week",
    "day",
    "dow",
    "dow_iso",
    "doy",
    "hour",
    "min",
    "second",
]
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"]
SMALL_UNIT_MICROS = {"minute": 60_000_000, "second": 1_000_000, "millisecond": 1000, "microsecond": 1}


@pytest.mark.parametrize("timezone", TRANSITION_DAYS)
@few_examples
@given(data=st.data())
def test_clock_changes(engines, timezone, data):
    expressions = [
        *(
            "timestamp(ntz)",
            "timestamp(d)",
            "date(ts)",
            "CAST(ts AS timestamp_ntz)",
            "string(ts)",
            "hour(ts)",
        ),
        *("timestamp(string(ntz))", "timestamp(string(d))", "to_timestamp(string(d), 'yyyy-MM-dd')"),
        *(f"date_trunc('{unit}', ts)" for unit in ("week", "day", "hour", "minute")),
        *("ts + make_interval(0, 0, 0, 1)", "ts - make_interval(0, 1, 0, n, 2)", "ts - INTERVAL 1 DAY"),
        *("ts + INTERVAL 25 HOURS", "ts + INTERVAL 1 MONTH", "d + INTERVAL 90 MINUTES", "bigint(ts - ts2)"),
        *("timestampadd(HOUR, n, ts)", "timestampdiff(HOUR, ts, ts2)", "timestampdiff(MINUTE, ntz, d)"),
        *("months_between(ts, ts2)", "unix_timestamp(d)", "date_format(ts, 'd H:mm X XXX xx Z')"),
        *(f"from_utc_timestamp(ts, '{timezone}')", f"to_utc_timestamp(ts, '{timezone}')"),
    ]
    rows = data.draw(draw_tables(**build_time_columns(timezone), n=COUNT_COLUMN))
    engines.assert_same(expressions, rows, timezone)


@few_examples
@given(rows=draw_tables(**build_time_columns("Europe/London"), text=TEXT_COLUMN))
def test_fields_and_truncation(engines, rows):
    expressions = [
        *("year(d)", "quarter(d)", "month(d)", "day(d)", "dayofmonth(ts)", "dayofweek(d)", "weekday(d)"),
        *("dayofyear(d)", "weekofyear(d)", "dayname(d)", "monthname(ts)", "last_day(d)", "last_day(ts)"),
        *(
            "year(text)",
            "month(ntz)",
            "year(NULL)",
            "hour(ntz)",
            "hour(d)",
            "hour(text)",
            "minute(ts)",
            "second(ts)",
        ),
        *(f"extract({field} FROM ts)" for field in EXTRACT_FIELDS),
        *("extract(SECOND FROM d)", "date_part('doy', text)", "datepart('SECONDS', ntz)"),
        *(
            f"date_trunc('{unit}', ts)"
            for unit in ("YEAR", "quarter", "mm", "DD", "second", "millisecond", "x")
        ),
        *("date_trunc('day', d)", "date_trunc('hour', ntz)", "date_trunc('month', text)"),
        *(f"trunc(d, '{unit}')" for unit in ("yyyy", "QUARTER", "month", "week", "day")),
        "trunc(ts, 'mon')",
    ]
    engines.assert_same(expressions, rows, "Europe/London")


@few_examples
@given(rows=draw_tables(**build_time_columns("Europe/London"), n=COUNT_COLUMN, text=TEXT_COLUMN))
def test_addition_and_differences(engines, rows):
    expressions = [
        *("d + n", "n + d", "d - tinyint(n)", "date_add(d, n)", "date_sub(ts, n)", "dateadd(text, 1)"),
        *("datediff(d, d2)", "date_diff(ts, ntz)", "datediff(text, '2024-01-01')", "datediff(DAY, ts, ts2)"),
        *(
            "add_months(d, n)",
            "add_months(ts, 1)",
            "datediff(d, text)",
            "date_add(d, int(1 / n))",
            "months_between(d, text)",
            "timestampdiff(DAY, d, text)",
            "timestampadd(DAY, n, text)",
            "months_between(d, d2)",
            "months_between(ntz, text, false)",
        ),
        *(f"timestampadd({unit}, n, ts)" for unit in UNITS),
        *(f"timestampdiff({unit}, ts, ts2)" for unit in UNITS),
        *(
            *(
                f"timestampadd({unit}, 100000000000 div {size}, ts)"
                for unit, size in SMALL_UNIT_MICROS.items()
            ),
            "timestampadd(DAY, n, ntz)",
            "timestampadd(MONTH, n, d)",
            "date_add(HOUR, 1.7, text)",
        ),
        *("timestampdiff(HOUR, ntz, ntz + INTERVAL 1 DAY)", "timestampdiff(HOUR, ts, ntz)"),
        *("d < ts", "ntz = ts", "ts > '2024-03-31'", "d >= DATE '2024-03-31'"),
    ]
    engines.assert_same(expressions, rows, "Europe/London")


@few_examples
@given(
    rows=draw_tables(
        **build_time_columns("UTC"),
        n=build_integer_column(-(2**31), 2**31 - 1, 0, -1),
        x=(
            pa.float64(),
            st.floats(-1e11, 1e11),
            [None, -1.5, 1e-7, 1700000000.123456, float("nan"), float("inf")],
        ),
        amount=pa.decimal128(10, 2),
    )
)
def test_numbers_and_offsets(engines, rows):
    expressions = [
        *(
            f"CAST(ts AS {name})"
            for name in ("bigint", "int", "float", "double", "decimal(20, 6)", "decimal(11, 1)")
        ),
        *(
            "timestamp(n)",
            "timestamp(x)",
            "TRY_CAST(float(x) AS timestamp)",
            "timestamp(amount)",
            "to_timestamp(n)",
        ),
        *("try_to_timestamp(x)", "timestamp_seconds(n)", "timestamp_seconds(x)", "timestamp_seconds(amount)"),
        *(
            "timestamp_millis(n)",
            "timestamp_micros(n)",
            "unix_seconds(ts)",
            "unix_millis(ts)",
            "unix_micros(ntz)",
            "unix_seconds(ntz)",
            "unix_millis(ntz)",
        ),
        *("unix_timestamp(ts)", "to_unix_timestamp(ntz)", "unix_date(d)", "date_from_unix_date(n % 100000)"),
        *("from_unixtime(n)", "from_unixtime(n * 1000L)", "from_unixtime(amount, 'yy/M')"),
        *("string(timestamp_millis(n * 1000000L))", "string(date_from_unix_date(n % 9000000))"),
        *(
            "to_date(ts)",
            "try_to_date(ntz)",
            "to_timestamp_ntz(ts)",
            "to_timestamp_ltz(d)",
            "to_timestamp_ntz(d)",
        ),
        *(
            "from_utc_timestamp(ts, '+5:30')",
            "to_utc_timestamp(ntz, 'GMT-8')",
            "from_utc_timestamp(d, 'PST')",
        ),
    ]
    engines.assert_same(expressions, rows, "Asia/Kathmandu")


@few_examples
@given(
    rows=draw_tables(
        y=build_integer_column(-5, 2100, 2024, 2023, 1582),
        m=build_integer_column(0, 13, 2, 3, 10, 12),
        dd=build_integer_column(0, 32, 1, 27, 29, 31),
        h=build_integer_column(-1, 24, 0, 1, 23, 2, 3),
        s=(pa.float64(), st.floats(0, 61), [None, 0, 59.999999, 60, 60.5, -1, 7.25]),
    )
)
def test_construction_from_fields(engines, rows):
    expressions = [
        "make_date(y, m, dd)",
        "make_timestamp(y, m, dd, h, 30, 0)",
        "make_timestamp(2024, 3, 31, 0, 59, s)",
        "make_timestamp_ntz(y, 2, 28, 23, h + 36, s)",
    ]
    engines.assert_same(expressions, rows, "Europe/London")


@few_examples
@given(rows=draw_tables(**build_time_columns("America/Toronto")))
def test_formatting(engines, rows):
    patterns = [
        "y yy yyy yyyy yyyyy M MM MMM MMMM L LL LLL LLLL d dd D DD DDD",
        "E EE EEE EEEE Q QQ QQQ q a H HH h hh K KK k kk m mm s ss S SSS SSSSSS SSSSSSSSS",
        "yyyy-MM-dd\\'T\\'HH:mm[:ss] x xxx XX ZZZ 100% 年",
    ]
    expressions = [
        *(f"date_format(ts, '{pattern}')" for pattern in patterns),
        f"date_format(ts - INTERVAL 1000 YEARS, '{patterns[0]}')",
        *("date_format(d, 'yyyyMMdd')", "date_format(ntz, 'HH:mm')", "date_format(string(d), 'E')"),
        *("string(d)", "string(ntz)", "string(ntz - INTERVAL 101 YEARS)", "string(d + INTERVAL 8000 YEARS)"),
    ]
    engines.assert_same(expressions, rows, "America/Toronto")


@pytest.mark.parametrize(
    "sql",
    [
        *("current_date()", "current_timestamp()", "now()", "unix_timestamp()", "DATE 'today'"),
        *("CAST(' Now ' AS timestamp)", "TIMESTAMP '12:00'", "date_format(timestamp(id), 'G')"),
        *("to_timestamp('a', 'yyyy zzz')", "to_timestamp('a', string(id))", "date(timestamp(id)) + id"),
        "from_utc_timestamp(timestamp(id), 'Mars/Olympus')",
    ],
)
def test_current_time_and_inexact_calls_are_refused(local_engine, sql):
    with pytest.raises(InputError, match="the local engine does not support"):
        local_engine.create_range(1).select(F.expr(sql))
