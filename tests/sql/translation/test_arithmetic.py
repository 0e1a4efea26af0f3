from itertools import product

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.sql.translation.differential import NUMBERS, draw_tables, few_examples, with_decimals

INTEGERS = {
    "b": pa.int8(),
    "c": pa.int8(),
    "i": pa.int32(),
    "j": pa.int32(),
    "l": pa.int64(),
    "k": pa.int64(),
}
BINARY_TEMPLATES = [
    *(f"{{}} {operator} {{}}" for operator in ("+", "-", "*", "/", "%", "div")),
    "pmod({}, {})",
]
TRY_TEMPLATES = [
    "try_add({}, {})",
    "try_subtract({}, {})",
    "try_multiply({}, {})",
    "try_divide({}, {})",
    "try_mod({}, {})",
]


def fill_templates(templates, operand_pairs):
    return [template.format(*pair.split()) for template, pair in product(templates, operand_pairs)]


@few_examples
@given(rows=draw_tables(**INTEGERS))
def test_integer_arithmetic_and_overflow(engines, rows):
    expressions = [
        *fill_templates(BINARY_TEMPLATES, ["b c", "i j", "l k", "l -1", "b 7"]),
        *fill_templates(TRY_TEMPLATES, ["i j", "l k"]),
        *fill_templates(["-{}", "+{}", "abs({})"], ["b", "i", "l"]),
        "negative(i) + positive(j)",
        "mod(i, j)",
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(**NUMBERS, x=pa.float64(), g=pa.float32()))
def test_floating_arithmetic(engines, rows):
    templates = [template for template in BINARY_TEMPLATES if "div" not in template]
    expressions = [
        *fill_templates(templates, ["d x", "f g", "f i", "d 1.5", "m d"]),
        *fill_templates(TRY_TEMPLATES, ["d x"]),
        *fill_templates(["-{}", "abs({})"], ["d", "f", "m"]),
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(**NUMBERS, n=with_decimals(5, 3), w=with_decimals(38, 18), z=with_decimals(38, 0)))
def test_decimal_arithmetic_has_sparks_precision_scale_and_rounding(engines, rows):
    pairs = ["i 0.5", "l 2.0", "m n", "m 3", "n l", "w m", "w w", "z n", "z z", "m int(3)"]
    expressions = [
        *fill_templates(BINARY_TEMPLATES[:4], pairs),
        *fill_templates(BINARY_TEMPLATES[4:], ["m n", "i 0.5", "m 3"]),
        *fill_templates(TRY_TEMPLATES, ["m n"]),
        *fill_templates(TRY_TEMPLATES[:4], ["z w"]),
        "(m * 1.1 + 2) / 3 - n",
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(**INTEGERS))
def test_bitwise_operators(engines, rows):
    shifts = ["shiftleft({}, {})", "shiftright({}, {})", "shiftrightunsigned({}, {})"]
    expressions = [
        *fill_templates(["{} & {}", "{} | {}", "{} ^ {}"], ["b c", "i l"]),
        *fill_templates(shifts, ["i b", "l b", "b 3", "i 31", "l 63"]),
        "~b",
        "~l",
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(i=pa.int32(), j=pa.int32(), b=pa.int8(), p=pa.bool_()))
def test_operator_precedence(engines, rows):
    expressions = [
        "i | j & b ^ 5",
        "i ^ j | b & 5",
        "i & j << 2",
        "b + 1 << 2 >> 1 >>> 3",
        "i < j << 1",
        "b + 1 || 2",
        "1 || 2 + b",
        "b || 2 * 3",
        "- b * 2 % 3 div 2",
        "~b + 1",
        "i = j IS NULL",
        "i < j = p",
        "i < j = p IS NOT NULL",
        "NOT i = j",
        "NOT i IS NULL AND p OR i > j",
        "!p",
        "! i = j",
        "i > j IN (true)",
        "i BETWEEN b AND j AND p",
        "i + 0 NOT BETWEEN -5 AND 5",
        "i == j",
        "-5::string",
        "array(2, 0)[0]",
    ]
    engines.assert_same(expressions, rows)


TEXTS = (pa.string(), st.integers(-50, 50).map(str), [None, "7", " 007 ", "1.5", "0", "", "é"])


@few_examples
@given(rows=draw_tables(**NUMBERS, t=TEXTS, p=pa.bool_()))
def test_operands_of_different_types_are_coerced(engines, rows):
    engines.assert_same(
        [
            *fill_templates(
                ["{} + {}", "{} / {}", "{} = {}"], ["t i", "f t", "t m", "NULL i", "m NULL", "NULL NULL"]
            ),
            "t div 2",
            "t % 2",
            "-t",
            "+t",
            "abs(t)",
            "-NULL",
            "m * 10Y",
            "m * 10S",
            "m * (10L)",
            "m * -(10)",
            "'007' > 5",
            "p = 'true'",
            "i IN ('1', 2.5)",
            "t IN (7, 0)",
            "f IN (0.5, 2.7)",
            "f = 2.7",
            "f = 16777217",
            "l = 9223372036854775807.0",
            "l > 0.5",
        ],
        rows,
    )
    templates = [
        "{} - {}",
        "{} / {}",
        "{} div {}",
        "{} & {}",
        "{} AND {}",
        "try_add({}, {})",
        "greatest({}, {})",
    ]
    pairs = ["t t", "t NULL", "NULL t", "NULL NULL", "p i", "t i", "p t", "d i", "NULL m", "NULL p"]
    engines.assert_same(fill_templates(templates, pairs), rows, may_be_refused=True)
