"""The behaviour that both engines give to `Table`."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from stratagem.engine.frames import to_table
from stratagem.errors import InputError
from stratagem.sql import functions as F
from stratagem.sql.types import DOUBLE, INTEGER, LONG, STRING, VOID, StructType
from stratagem.storage.store import Store


@pytest.fixture
def orders(engine):
    return engine.create_table(pa.table({"user": ["a", "a", "b", None], "Unit.`Price`": [1, 2, 5, 7]}))


def collect_sorted(table):
    return sorted(map(tuple, table.collect()), key=repr)


def test_names_are_not_parsed_and_match_in_any_case(orders):
    table = orders.with_columns({"USER": F.coalesce("user", F.lit("c")), "double": F.col("unit.`price`") * 2})
    assert table.columns == ["USER", "Unit.`Price`", "double"]
    assert collect_sorted(table.drop("unit.`price`", "absent")) == [("a", 2), ("a", 4), ("b", 10), ("c", 14)]


def test_new_columns_read_the_values_from_before_the_replacement(engine):
    table = engine.create_table(pa.table({"c1": [1], "c0": [2]}))
    assert table.with_columns({"c1": F.col("c0") + 10, "c0": F.col("c1") + 20}).collect() == [(12, 21)]


def test_null_is_a_group(orders):
    totals = orders.aggregate(F.sum("Unit.`Price`").alias("total"), F.count_rows(), by=["user"])
    assert totals.schema == StructType({"user": STRING, "total": LONG, "_2": LONG})
    assert collect_sorted(totals) == [("a", 3, 2), ("b", 5, 1), (None, 7, 1)]


def test_an_empty_table_aggregates_to_one_row(orders):
    empty = orders.where(F.lit(False))
    assert (empty.is_empty(), orders.is_empty(), orders.count()) == (True, False, 4)
    assert empty.compute(F.count_rows(), F.max("user"), F.collect_set("user")) == (0, None, [])


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("inner", [("a", 1, "x"), ("a", 2, "x")]),
        ("left", [("a", 1, "x"), ("a", 2, "x"), ("b", 5, None), (None, 7, None)]),
        ("semi", [("a", 1), ("a", 2)]),
        ("anti", [("b", 5), (None, 7)]),
    ],
)
def test_a_null_key_matches_nothing(engine, orders, how, expected):
    plans = engine.create_table(pa.table({"plan": ["x", "y"], "user": ["a", None]}))
    assert collect_sorted(orders.join(plans, ["user"], how)) == expected


def test_union_matches_names_and_widens_types(engine):
    first = engine.create_table(pa.table({"a": pa.array([1], pa.int32()), "b": ["x"]}))
    second = engine.create_table(pa.table({"c": [True], "A": [2.5]}))
    assert first.union(second).schema["a"].type == DOUBLE
    assert collect_sorted(first.union(second)) == [(1.0, "x", None), (2.5, None, True)]


def test_nulls_sort_first_ascending_and_last_descending(orders):
    assert orders.select("user").distinct().order_by("user").collect() == [(None,), ("a",), ("b",)]
    assert orders.order_by(F.col("user").desc(), limit=2).select("user").collect() == [("b",), ("a",)]


def test_window_and_explode(orders):
    number = F.row_number().over(["user"], [F.col("Unit.`Price`").desc()])
    latest = orders.with_column("number", number).where((F.col("number") == 1) & (F.col("user") == "a"))
    assert collect_sorted(latest.select(F.explode(F.array("Unit.`Price`", 9)))) == [(2,), (9,)]


def test_map_arrow_gets_whole_partitions(engine):
    def sum_partition(batches):
        if values := [value for batch in batches for value in batch["id"].to_pylist()]:
            yield pa.record_batch({"total": [sum(values)]})

    index = (F.col("id") % 2).cast(INTEGER)
    totals = engine.create_range(10).map_arrow(sum_partition, StructType({"total": LONG}), 4, index)
    assert collect_sorted(totals) == [(20,), (25,)]


@pytest.mark.parametrize("row_count", [0, 1])
def test_every_type_survives_the_store(engine, tmp_path, row_count):
    values = {
        "text": "é\0'${x}",
        "nothing": None,
        "number": float("inf"),
        "decimal": Decimal("-1.50"),
        "bytes": b"\xff",
        "day": date(2024, 2, 29),
        "instant": datetime(2024, 3, 1, 2, 3, 4, 5, UTC),
        "local": datetime(2024, 3, 1, 2, 3),
        "list": [1, None],
    }
    store = Store(str(tmp_path / "a=1 [*]"))
    columns = [F.lit(value).alias(name, {"name": name}) for name, value in values.items()]
    ref = engine.create_range(row_count).select(*columns).write(store, "examples")
    table = engine.read_table(store, ref).select(*values)
    assert table.collect() == [tuple(values.values())] * row_count
    assert (table.schema["nothing"].type, table.schema["day"].metadata) == (VOID, {"name": "day"})


def test_a_store_path_may_have_a_backslash_and_brackets(local_engine, tmp_path):
    assert local_engine.create_range(2).checkpoint(Store(str(tmp_path / "a\\b[1]")), "examples").count() == 2


def test_an_unknown_column_gets_a_suggestion(orders):
    with pytest.raises(InputError, match=r"no column `usr`\. Did you mean `user`\?"):
        orders.infer_type(F.expr("usr = 'a'"))


def test_a_bad_value_is_an_input_error(orders):
    with pytest.raises(InputError, match=r"`int\(user\)` fails on the data. The value 'a'"):
        orders.where(F.col("user") == "a").select(F.expr("int(user)")).collect()


def test_nested_void_and_interval_values_pass_through_a_mapper(engine):
    values = {
        "nothing": None,
        "nothings": [None],
        "record": {"a.b": [{"c": 1}], "nothing": None},
        "duration": timedelta(-400, 2, 3),
        "map": [("k", [1.5])],
    }
    schema = pa.Table.from_pylist([values | {"map": None}]).schema
    schema = schema.set(4, pa.field("map", pa.map_(pa.string(), pa.list_(pa.float64()))))
    rows = pa.Table.from_pylist([values, {}, values], schema)[1:]
    table = to_table(engine, rows)
    assert table.map_arrow(iter, table.schema, 1).to_arrow().to_pylist() in (
        rows.to_pylist(),
        rows.to_pylist()[::-1],
    )


def test_repeated_names_can_be_kept_and_renamed_but_not_referenced(engine):
    table = engine.create_table(pa.table({"a": [1], "b": [2]})).with_names(["x", "X"])
    with pytest.raises(InputError, match=r"ambiguous|more than one column"):
        table.infer_type(F.col("x"))
    renamed = table.with_column("y", F.lit(3)).with_names(["a", "b", "c"])
    assert renamed.select("c", "b", "a").collect() == [(3, 2, 1)]


def test_an_empty_table_keeps_its_schema_through_every_operation(orders):
    empty = orders.engine.create_empty_table(orders.schema)
    mapped = empty.map_arrow(iter, empty.schema, 2, F.lit(0)).persist()
    result = mapped.union(empty).join(orders, ["user"], "semi").distinct().order_by("user").to_arrow()
    assert (len(result), result.schema) == (0, orders.to_arrow().schema)


def test_copies_of_a_column_keep_their_own_metadata(engine):
    table = engine.create_range(1).select(F.col("id").alias("a", {"n": 1}), F.col("id").alias("b", {"n": 2}))
    assert [field.metadata for field in table.select("a", "b").schema] == [{"n": 1}, {"n": 2}]


def test_a_table_with_no_columns_keeps_its_rows(orders):
    assert orders.select().with_column("one", F.lit(1)).collect() == [(1,)] * 4


@pytest.mark.parametrize("lookup_size", [2, 100])
def test_lookup_columns_are_null_without_a_match(engine, lookup_size):
    lookup = pa.table({"id": range(1, 1 + lookup_size), "weight": [0.1] * lookup_size})
    table = engine.create_range(3).with_lookup_columns(lookup).select("id", "weight")
    assert collect_sorted(table) == [(0, None), (1, 0.1), (2, 0.1)]


def test_a_duration_hashes_as_its_microseconds(engine):
    table = engine.create_table(pa.table({"duration": [timedelta(seconds=-2)], "micros": [-2_000_000]}))
    [(_, batch_hash, direct_hash)] = (
        table.select_with_hash(["duration"], "hash", [F.col("duration")])
        .with_column("direct", F.xxhash64("duration"))
        .collect()
    )
    assert [(batch_hash,)] == [(direct_hash,)] == table.select(F.xxhash64("micros")).collect()


def test_select_with_hash_equals_xxhash64(orders):
    for values in [F.expr("5L"), F.lit(-1), F.col("user"), F.lit(2)], [F.lit(1)]:
        expected = collect_sorted(orders.select("user", F.xxhash64(*values)))
        assert collect_sorted(orders.select_with_hash(["user"], "hash", values)) == expected
