import re
import string
from datetime import datetime
from itertools import compress

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st
from pyspark.errors import PySparkException

from stratagem.facts.times import _CANDIDATE_FORMATS
from stratagem.sql.datetime_patterns import (
    MONTH_NAMES,
    InvalidPatternError,
    PatternField,
    build_approximate_regex,
    parse_pattern,
)
from stratagem.sql.quoting import to_sql_literal
from stratagem.sql.translation.pattern_parser import parse_by_pattern
from tests.sql.translation.differential import few_examples

DATES = [
    *(
        "2024-03-31",
        "2024-10-27",
        "2024-2-9",
        "2023-02-29",
        "2024-13-01",
        "2024-00-10",
        "1582-10-10",
        "0000-01-01",
    ),
    *("0099-1-1", "-0044-03-15", "+12345-06-07", "999999-01-01", "1234567-01-01", "999-01-01", "2024-001-01"),
    *(
        "2024",
        "2024-03",
        "2024-",
        "2024/03/31",
        "20240331",
        "",
        "\uff12024-01-01",
        " \t2024-03-31",
        "epoch",
        "infinity",
    ),
]
TIMES = [
    *(
        "",
        " ",
        "T",
        "x",
        "\n",
        " 1",
        "T01:30",
        " 1:3",
        " 01:30:00",
        "T1:2:3",
        " 23:59:59.9999999",
        " 01:30:00.",
    ),
    *(" 24:00:00", " 23:60:00", " 23:59:60", " 01:30:", "  01:30", "t01:30", " 01:30:00.5", " 001:30:00"),
]
ZONES = [
    *(
        "Z",
        "z",
        " Z",
        " UTC",
        "UTC+1",
        " GMT-03:30",
        "UT",
        "+01",
        "-0530",
        " +0100",
        "+05:45",
        "+1:5",
        "-1",
        "+18:00",
    ),
    *(
        "+18:01",
        "+01:60",
        "+010203",
        "+01:02:03",
        "+01:0203",
        " Europe/Paris",
        " europe/paris",
        " PST",
        "EST",
        " CET",
    ),
    *(" AM", ".", " \x7f", " GMT+0", "+"),
]
USER_PATTERNS = [
    *("yyyy-MM-dd HH:mm:ss", "dd/MM/yyyy HH:mm", "yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "dd/MMM/yyyy:HH:mm:ss Z"),
    *(
        "MM/dd/yy hh:mm:ss a",
        "yyMMdd",
        "ddMMyyyy",
        "dMMyy",
        "yMd",
        "yyyyMM",
        "yyyy[MM]",
        "yyyyDDD",
        "yy-D",
        "DD",
    ),
    *(
        "yyyyMMddHHmmssSSS",
        "yyyyMMddHHmmssS",
        "yyyy-MM-dd H:m:s.SSSSSSSSS",
        "yyy.L.d k",
        "LLL d K a",
        "h:mm",
        "a",
    ),
    *(
        "d/M/yyyy H a",
        "H:ss a",
        "yyyy年M月d日",
        "d 'o''clock' M%yyyy",
        "[d/M/yyyy][yyyy-M-d]",
        "d[/M][/yyyy]",
        "d/M/d",
    ),
    *(f"yyyy {letter * count}" for letter in "Xx" for count in range(1, 6)),
    *("yyyy ZZZZZ", "yyyyy-MM-dd", "d  MMMM yyyy[ HH", "yyyy-MM-dd' '", "ddMMMyyyy"),
]
PATTERNS = [pattern for pattern in _CANDIDATE_FORMATS if not pattern.startswith("epoch")] + USER_PATTERNS


def generate_text(items, random):
    """Return a text for the pattern `items`, in which a few fields are out of range or have the wrong width."""
    time = datetime(
        *random.choice([(2024, 3, 31), (2024, 10, 27), (2068, 2, 29), (1969, 5, 7), (1500, 12, 1)])
    )
    hour, parts = random.choice([0, 1, 12, 13, 23]), []
    numbers = {"y": time.year, "M": time.month, "L": time.month, "d": time.day, "D": time.timetuple().tm_yday}
    numbers |= {"H": hour, "k": hour or 24, "K": hour % 12, "h": hour % 12 or 12, "m": 30, "s": 7}
    for item in items:
        if isinstance(item, tuple):
            parts.append(generate_text(item, random) * (random.random() < 0.7))
        elif not isinstance(item, PatternField):
            parts.append(item)
        elif item.letter == "S":
            parts.append("0123456789"[: random.randint(1, item.count + 1)])
        elif item.is_numeric and random.random() < 0.07:
            parts.append(
                random.choice(
                    ["0", "00", "13", "24", "31", "60", "366", "007", "-1", "+1", "+12345", "-0044"]
                )
            )
        elif item.is_numeric:
            number = numbers[item.letter] % (100 if item.count == 2 and item.letter == "y" else 10_000)
            parts.append(str(number).zfill(max(item.count, random.choice([1, 2]))))
        elif item.letter in "ML":
            name = MONTH_NAMES[time.month - 1][: 3 if item.count == 3 else None]
            parts.append(random.choice([name, name, name.upper(), "Sept", "Sep"]))
        elif item.letter == "a":
            parts.append(random.choice(["AM", "PM", "pm", "Am"]))
        else:
            offsets = [
                "Z",
                "z",
                "+01",
                "-0530",
                "+05:45",
                "+0030",
                "-00:00",
                "+18:01",
                "+010203",
                "+01:02:03",
                "+0160",
            ]
            parts.append(random.choice(offsets))
    return "".join(parts)


def mutate_text(text, random):
    """Return `text` with one character inserted, replaced or removed."""
    index = random.randint(0, len(text))
    return text[:index] + random.choice(["", *"0 9-:.,+Té"]) + text[index + random.randint(0, 1) :]


@few_examples
@given(random=st.randoms(use_true_random=True))
def test_casts_of_text(engines, random):
    texts = [date + time for date in DATES for time in TIMES]
    texts += [
        f"2024-10-27{time}{zone}"
        for time in ("", " 1", " 01:30", "T01:30:00", " 1:30:00.25")
        for zone in ZONES
    ]
    texts += [mutate_text(text, random) for text in texts]
    # A time with no date is on the current day, which could change between the two engines.
    texts = [text for text in texts if ":" not in text.strip()[:3] and not text.startswith("T")]
    expressions = [
        *(f"TRY_CAST(text AS {name})" for name in ("date", "timestamp", "timestamp_ntz")),
        *("date(text)", "timestamp(text)", "to_date(text)", "to_timestamp(text)", "to_timestamp_ntz(text)"),
        *("try_to_date(text)", "try_to_timestamp(text)", "unix_timestamp(text)"),
        *("DATE '2024-3-31'", "TIMESTAMP '2024-10-27 01:30:00'", "TIMESTAMP_NTZ '2024-03-31 01:30:00'"),
        *(
            "TIMESTAMP '2024-10-27 01:30:00+02:00'",
            "TIMESTAMP_LTZ '2024-10-27 01:30:00 PST'",
            "TRY_CAST('x' AS date)",
        ),
    ]
    engines.assert_same(expressions, pa.table({"text": [None, *texts]}), "Europe/London")


def test_time_with_no_date(engines):
    rows = pa.table({"text": ["12:30", "T7", " T7", "1:2:3.5+14:00", "25:00", "7", "+1:30"]})
    engines.assert_same(["minute(TRY_CAST(text AS timestamp))", "TRY_CAST(text AS timestamp_ntz)"], rows)


@few_examples
@given(random=st.randoms(use_true_random=True))
def test_patterns(engines, random):
    columns = {}
    for index, pattern in enumerate(PATTERNS):
        texts = [generate_text(parse_pattern(pattern, "parsing"), random) for _ in range(60)]
        columns[f"text{index}"] = [None, "", *texts, *(mutate_text(text, random) for text in texts[:30])]
    expressions = [
        f"try_to_timestamp({name}, {to_sql_literal(pattern)})"
        for name, pattern in zip(columns, PATTERNS, strict=True)
    ]
    pattern = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"
    arguments = f"text{PATTERNS.index(pattern)}, {to_sql_literal(pattern)}"
    functions = ("to_timestamp", "to_timestamp_ntz", "to_date", "try_to_date", "unix_timestamp")
    expressions += [f"{function}({arguments})" for function in functions]
    expressions += ["try_to_timestamp('7/3/11', 'd/M/yy')", "try_to_timestamp('+999999', 'yyyy')"]
    engines.assert_same(expressions, pa.table(columns), "Europe/London")


@few_examples
@given(random=st.randoms(use_true_random=True))
def test_approximate_regex_matches_every_valid_text(random):
    for pattern in PATTERNS:
        section = parse_pattern(pattern, "parsing")
        texts = [generate_text(section, random) for _ in range(100)]
        # A signed year of six digits may overflow, which fails the whole batch.
        texts = [text for text in texts if not re.search(r"[+-]\d{6}", text)]
        parsed = parse_by_pattern(pa.chunked_array([texts]), pa.chunked_array([[pattern]]))
        regex = re.compile(build_approximate_regex(section), re.IGNORECASE)
        valid_texts = compress(texts, parsed.field("local_us").is_valid().to_pylist())
        assert [text for text in valid_texts if not regex.fullmatch(text)] == [], pattern


def is_valid_pattern(pattern):
    try:
        parse_pattern(pattern, "parsing")
    except InvalidPatternError:
        return False
    return True


def test_pattern_validity_agrees_with_spark(spark):
    # Each letter is tried with up to one repetition more than is valid.
    patterns = [
        letter * count
        for letter in string.ascii_letters
        for count in range(1, 11)
        if count == 1 or is_valid_pattern(letter * count) or is_valid_pattern(letter * (count - 1))
    ]
    patterns += [
        "",
        "'",
        "d'",
        "'b",
        "d]",
        "[d",
        "[[d]]]",
        "{",
        "d#",
        "'#'",
        "''b",
        "%Y-%m-%d",
        "yyyy-MM-ddTHH",
    ]
    formatter = getattr(spark._jvm, "org.apache.spark.sql.catalyst.util.TimestampFormatter")
    utc = spark._jvm.java.time.ZoneId.of("UTC")
    spark_patterns = []
    for pattern in patterns:
        try:
            formatter.apply(pattern, utc, True)
        except PySparkException:
            continue
        spark_patterns.append(pattern)
    assert list(filter(is_valid_pattern, patterns)) == spark_patterns
