"""An entity key gives equal ids for equal values, whatever their column's type."""

import pyarrow as pa
import pytest

from stratagem.sources.entity_key import EntityKey
from stratagem.sql import functions as F


@pytest.mark.parametrize(
    ("literal", "expected_id"),
    [("17850", "17850"), ("17850.0D", "17850"), ("' 17850.0 '", "17850"), ("'007'", "007"), ("''", None)],
)
def test_ids_are_normalised_to_text(engine, literal, expected_id):
    table, key = engine.create_range(1).select(F.expr(literal).alias("card")), EntityKey("card")
    [row] = table.select(key.compute_ids(table), key.has_id(table)).collect()
    assert tuple(row) == (expected_id, expected_id is not None)


def test_a_lenient_id_is_null_where_a_cast_fails(engine):
    table = engine.create_table(pa.table({"customer": ["012", "A12"]}))
    ids = table.select(EntityKey("int(customer)").compute_ids_leniently(table)).collect()
    assert [row[0] for row in ids] == ["12", None]
