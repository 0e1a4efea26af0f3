from itertools import product

import pyarrow as pa
from hypothesis import given

from tests.sql.translation.differential import NUMBERS, draw_tables, few_examples

COLUMNS = {**NUMBERS, "x": pa.float64(), "s": pa.string(), "t": pa.string(), "p": pa.bool_(), "q": pa.bool_()}


@few_examples
@given(rows=draw_tables(**COLUMNS))
def test_comparisons(engines, rows):
    operators = ["=", "!=", "<", "<=", ">", ">=", "<=>", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"]
    pairs = ["dx", "st", "pq", "ml", "fi"]
    expressions = [
        *(f"{left} {operator} {right}" for operator, (left, right) in product(operators, pairs)),
        *(
            f"p IS {value}"
            for value in ("TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "NULL", "NOT NULL", "UNKNOWN")
        ),
        *("equal_null(d, x)", "isnull(s)", "isnotnull(s)", "NULL IS NULL", "i <=> NULL"),
        *("p AND q", "p OR q", "NOT p", "p AND NULL", "NOT NULL", "d = double('NaN')", "d > 0", "d <> -0.0D"),
        *(
            "i IN (1, 7)",
            "i NOT IN (1, NULL)",
            "s IN ('', '日本', t)",
            "d IN (0, double('NaN'))",
            "m IN (0, -2.5)",
        ),
        *(
            "d BETWEEN -1 AND x",
            "s NOT BETWEEN 'a' AND t",
            "array(i, NULL) = array(1, NULL)",
            "array(d) != array(x)",
        ),
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(**COLUMNS))
def test_conditionals(engines, rows):
    expressions = [
        *("CASE WHEN p THEN i WHEN q THEN m END", "CASE i WHEN 0 THEN 'a' WHEN 1.0 THEN s ELSE t END"),
        *("if(p, f, i)", "if(p, 1, 0.5)", "if(NULL, 1, 2)", "if(p, NULL, NULL)", "if(p, '1', 2)"),
        *("coalesce(i, l, d)", "coalesce(m, 0)", "coalesce(s)", "nvl(s, t)", "ifnull(m, l)", "nvl2(s, i, d)"),
        *(
            "nullif(d, x)",
            "nullif(i, 0.0)",
            "nullif(s, '')",
            "nullifzero(m)",
            "zeroifnull(m)",
            "zeroifnull(f)",
        ),
        *("nanvl(d, x)", "nanvl(f, f)", "nanvl(f, 0)", "nanvl(f, NULL)", "nanvl(i, d)"),
        *("greatest(d, x)", "least(d, x, NULL)", "greatest(s, t)", "least(i, m, 0.125)", "greatest(p, q)"),
    ]
    engines.assert_same(expressions, rows)


@few_examples
@given(rows=draw_tables(i=pa.int32(), j=pa.int32(), s=pa.string(), p=pa.bool_()))
def test_operands_that_spark_skips_raise_no_error(engines, rows):
    expressions = [
        *("j != 0 AND i / j > 2", "j = 0 OR i % j = 0", "p AND i + j > 0", "p OR i * j > 0 OR int(s) > 0"),
        *("i < 100 AND i + 1 > 5", "i + 1 > 5", "i + 1 > 5 AND p", "i * 0", "i + j - j", "(i + j) IS NULL"),
        *(
            "if(p, i + j, 0) + if(p, i + j, 1)",
            "coalesce(i, 1 / j)",
            "if(i > 5, 1 / 0, 1)",
            "nvl2(i, 1, int(s))",
        ),
        *("if(p, 2147483647 + 1, 0)", "CASE WHEN j = 0 THEN 0 WHEN i / j > 1 THEN i / j END"),
        *(
            "i + 1 / j",
            "i > 1 / j",
            "int(s) / j",
            "try_divide(int(s), j)",
            "try_add(i, i * j)",
            "pow(i, 1 / j)",
        ),
        *("i IN (0, 1 div j)", "i BETWEEN 0 AND 1 / j", "TRY_CAST(i / j AS int)", "nullif(i, 1 / j)"),
    ]
    engines.assert_same(expressions, rows)
