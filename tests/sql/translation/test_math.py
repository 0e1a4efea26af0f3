from itertools import product

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tests.sql.translation.differential import NUMBERS, draw_tables, few_examples, with_decimals

TIES = (
    pa.float64(),
    st.integers(-(10**6), 10**6).map(lambda thousandths: thousandths / 1000),
    [
        None,
        1.005,
        2.675,
        -0.5,
        1.5,
        2.5,
        -0.001,
        0.49999999999999994,
        250.0,
        1234567890123.455,
        2.0**52 - 0.5,
    ],
)


@few_examples
@given(rows=draw_tables(**NUMBERS, x=TIES, w=with_decimals(38, 18)))
def test_rounding(engines, rows):
    templates = [
        "round({})",
        "round({}, 2)",
        "round({}, -2)",
        "bround({})",
        "bround({}, 1)",
        "bround({}, -1)",
    ]
    expressions = [
        *(template.format(name) for template, name in product(templates, "xdfilmw")),
        *(template.format(name) for template, name in product(["floor({})", "ceil({})"], "dfilmw")),
        *(
            "ceiling(0.5)",
            "floor(9223372036854775807D)",
            "ceil(-9223372036854775808D)",
            "floor('1.5')",
            "round('2.5')",
            "round(x, 15)",
            "round(i / 3.0, 1)",
            "round(NULL)",
        ),
    ]
    engines.assert_same(expressions, rows)


STRICT_EXPRESSIONS = [
    *("ln(x)", "log(x)", "log2(x)", "log10(x)", "log1p(x)", "exp(x)", "log(y, x)", "pow(x, y)", "sqrt(x)"),
    *("power(x, 2)", "pow(x, 0.5)", "pow(x, 3)", "pow(10, y)", "pow(1 + y / 1e11, 1e10)"),
]


@few_examples
@given(rows=draw_tables(x=pa.float64(), y=pa.float64(), i=pa.int32()))
def test_logarithms_and_powers_of_special_values(engines, rows):
    engines.assert_same(
        [*STRICT_EXPRESSIONS, "ln(i)", "pow(i, -1)", "pow(-1, y)", "pow(1, y)", "exp(ln('2'))"], rows
    )


def test_logarithms_and_powers_agree_in_the_last_bit(engines):
    generator, size = np.random.default_rng(0), 300
    samples = [
        generator.uniform(-2, 2, size),
        generator.uniform(-750, 750, size),
        10 ** generator.uniform(-323, 308, size),
        generator.choice([0, 0.5, 1, 2], size)
        + generator.normal(size=size) * 10 ** generator.uniform(-17, -3, size),
        np.arange(size),
    ]
    x = np.concatenate(samples)
    engines.assert_same(STRICT_EXPRESSIONS, pa.table({"x": x, "y": generator.uniform(-30, 30, len(x))}))


@few_examples
@given(rows=draw_tables(x=pa.float64(), y=pa.float64(), b=pa.int8()))
def test_other_functions_of_doubles(engines, rows):
    engines.assert_same(
        [
            *("sign(x)", "signum(b)", "radians(x)", "degrees(x)", "pi()", "e()", "isnan(x)", "isnan(b)"),
            *("width_bucket(x, -3, 3, b)", "width_bucket(x, 10, -2.5, 5)", "width_bucket(b, x, y, 7)"),
        ],
        rows,
    )
    # Java does not specify the last bit of these.
    approximate_expressions = [
        *("sin(x)", "cos(x)", "tan(x)", "asin(x)", "acos(x)", "atan(x)", "atan2(x, y)"),
        *("sinh(x)", "cosh(x)", "tanh(x)", "cbrt(x)"),
    ]
    engines.assert_same(approximate_expressions, rows, digits=11)
