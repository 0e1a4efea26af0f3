import pyarrow as pa
from hypothesis import given

from tests.sql.translation.differential import VALUES, draw_tables, few_examples

COLUMNS = {f"v{index}": arrow_type for index, arrow_type in enumerate(VALUES)}


@few_examples
@given(rows=draw_tables(**COLUMNS, text=pa.string(), amount=pa.decimal128(10, 2)))
def test_xxhash64_of_every_type(engines, rows):
    expressions = [
        *(f"xxhash64({name})" for name in COLUMNS),
        f"xxhash64({', '.join(COLUMNS)})",
        "xxhash64('salt', 7, 7L, text, text IS NULL)",
        "xxhash64(CAST(amount AS decimal(38, 20)))",
        "xxhash64(array(text, 'a'), named_struct('a', amount, 'b', array(1, 2)), NULL)",
    ]
    engines.assert_same(expressions, rows)
