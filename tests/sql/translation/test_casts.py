from itertools import product

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.sql.translation.differential import NUMBERS, draw_tables, few_examples, with_decimals

TARGETS = ["boolean", "tinyint", "int", "bigint", "float", "double", "decimal(5, 1)", "decimal(38, 10)"]
NUMBER_TEXTS = [
    *(None, "", " ", "0", "-0", "+5", "007", " 12\n", "\x0012\x7f", "\u00a012", "1 2", "128", "-2147483649"),
    *(
        "9223372036854775807",
        "9223372036854775808",
        "1.0",
        "1.",
        ".5",
        ".",
        "-",
        "2.55",
        "-0.04",
        "9999.95",
        "1e3",
    ),
    *(
        "1E-400",
        "1e400",
        "1e",
        "0e50",
        "1.5d",
        "1F",
        "1L",
        "1_000",
        "1,000",
        "0x10",
        "0x1.8p1",
        "0b1",
        "١٢",
        "\uff11.\uff15",
        "é",
    ),
    *(
        "NaN",
        "nan",
        "-NaN",
        "-nan",
        "+Infinity",
        " -inf",
        "INF",
        "infinit",
        "16777217",
        "0.1000000014901161193847656",
    ),
    *(
        "true",
        " T ",
        "Yes",
        "n",
        "FALSE",
        "on",
        "ye\u017f",
        "\x7ftrue",
        "0.04999999999999999999999999999999999999999",
    ),
]


@few_examples
@given(rows=draw_tables(**NUMBERS, p=pa.bool_(), w=with_decimals(38, 18), u=with_decimals(3, 3)))
def test_casts_among_numbers_and_booleans(engines, rows):
    expressions = [
        *(
            f"TRY_CAST({name} AS {target})"
            for name, target in product(rows.column_names, TARGETS)
            # Above 2^53, the digits of a double depend on the version of Java.
            if name not in "fd" or target != "decimal(38, 10)"
        ),
        "CAST(CASE WHEN abs(d) < 1e15 THEN d END AS decimal(38, 10))",
        *(f"CAST({name} AS {target})" for name, target in product("ldm", ["int", "bigint", "decimal(5, 1)"])),
        *(f"string({name})" for name in "ilmpwu"),
        "CAST(p AS decimal(1, 1))",
        "bigint(9223372036854775807D)",
        "int(2147483647F)",
        "array(boolean(i), tinyint(p) = smallint(p), float(i) = double(i), decimal(m) = int(m))",
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(
    rows=draw_tables(
        text=(pa.string(), st.text("0123456789.-e", max_size=6) | st.floats().map(repr), NUMBER_TEXTS),
    )
)
def test_casts_from_text(engines, rows):
    expressions = [
        f"{function}(text AS {target})" for function, target in product(["CAST", "TRY_CAST"], TARGETS)
    ]
    engines.assert_same([*expressions, "binary(text)"], rows)


SPECIAL_FLOATS = [
    None,
    0.0,
    -0.0,
    1e7,
    9999999.0,
    1e-3,
    9.99e-4,
    -1.5e-5,
    float("nan"),
    float("-inf"),
    float("inf"),
]


# Before Java 19, some larger integers and some powers of two are printed with more digits than they need.
@few_examples
@given(
    rows=draw_tables(
        d=(
            pa.float64(),
            st.floats(-1e15, 1e15),
            [*SPECIAL_FLOATS, 5e-324, 1.7976931348623157e308, 1e16, 1234567890.0],
        ),
        f=(pa.float32(), st.floats(-1e7, 1e7, width=32), [*SPECIAL_FLOATS, 1e-45, 2571100.75, 1e10, 0.1]),
    )
)
def test_floats_are_printed_as_in_java(engines, rows):
    engines.assert_same(["string(d)", "string(f)", "d || ''"], rows)


def test_literals_and_type_names(engines):
    rows = pa.table({"i": [12345], "current_date": [1], "text": [2]})
    numbers = [
        *(
            "1",
            "-1",
            "2147483647",
            "2147483648",
            "-2147483648",
            "-9223372036854775808",
            "9223372036854775808",
        ),
        *(
            "1L",
            "-128Y",
            "1s",
            "1D",
            "-0.0D",
            "1.5F",
            "1e2",
            "1E-2F",
            "1.",
            ".5",
            ".5D",
            "0.00",
            "-0.0",
            "007.10",
        ),
        *("1BD", "1.50bd", "1e2BD", "1.5e-3BD", "0.1234567890123456789012345678901234567"),
    ]
    strings = [
        r"'a\'b'",
        r'"a\"b"',
        "'a''b'",
        '"a""b"',
        """'a' "b" r'\\n'""",
        r"'\n\t\0\b\Z\%\_\\\d\f'",
        r"'\u00e9\ud83d\ude00\U0001F600\101\400\u12'",
        "'日本' /* comment */ '😀'",
        r"r'\d+'",
        "'''a'''",
        "''",
        "X'0aFF'",
    ]
    types = [
        "byte",
        "short",
        "long",
        "integer",
        "real",
        "dec",
        "numeric(7)",
        "decimal(7,2)",
        "varchar(2)",
        "char(9)",
        "STRING",
    ]
    engines.assert_same(
        [
            *numbers,
            *strings,
            *(f"CAST(i AS {name})" for name in types),
            "i::double",
            "current_date + text",
            "true",
        ],
        rows,
    )
    unusual = [
        *(
            f"CAST(i AS {name})"
            for name in [
                "text",
                "varchar",
                "int8",
                "bool",
                "float8",
                "int(5)",
                "decimal(0)",
                "datetime",
                "void",
            ]
        ),
        *(
            "128Y",
            "1.5L",
            "1e999",
            "1e39F",
            "0x10",
            "INT '1'",
            "X'1'",
            r"r'a\'",
            r"'\ud83d'",
            "i ISNULL",
            "i IN [1]",
        ),
        *(
            "coalesce(i,)",
            "i = NOT true",
            "i IS NULL IS NULL",
            "i BETWEEN 1 2",
            "i IS TRUE",
            "i IS UNKNOWN",
            "i IS 1",
        ),
        *(
            "CASE WHEN true 1 END",
            "i NOT NULL",
            "if(true, 1)",
            "i !> 1",
            "1 + NOT true",
            "CASE i END",
            "+true",
            "'${HOME}'",
        ),
    ]
    engines.assert_same(unusual, rows, may_be_refused=True)
