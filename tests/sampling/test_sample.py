import re
from collections import Counter
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stratagem import ConflictError, InputError, Segment, each, stratify
from stratagem.sampling import stratify_per
from stratagem.sql import functions as F

US = Segment("country = 'US'")


def make_table(engine, row_count, *items):
    """Return a range's rows as `items`, each of which is `id` or `<expression> AS <name>`."""
    parts = (item.rpartition(" AS ") for item in items)
    return engine.create_range(row_count).select(*(F.expr(sql or name).alias(name) for sql, _, name in parts))


def make_users(engine, row_count, us_count):
    return make_table(engine, row_count, "id", f"if(id < {us_count}, 'US', 'BR') AS country")


def collect_ids(rows):
    return sorted(row.id for row in rows.collect())


def collect_totals(rows, column="country"):
    sums = rows.aggregate(F.count_rows(), F.sum("sample_weight"), by=[column]).collect()
    return {value: (count, round(weight)) for value, count, weight in sums}


@pytest.mark.parametrize(("margin", "non_us_count"), [(0, 882_000), ("5%", 948_315)])
def test_largest_sample_keeps_every_scarce_row(local_engine, margin, non_us_count):
    sample = stratify(
        make_users(local_engine, 1_600_000, 378_000),
        [US.share(0.3), (~US).share(0.7)],
        key="id",
        margin=margin,
    )
    assert collect_totals(sample.rows) == {"US": (378_000, 378_000), "BR": (non_us_count, 1_222_000)}
    assert sample.report.rows_out == 378_000 + non_us_count


@pytest.fixture
def adult(shared_data):
    names = {0: "age", 8: "race", 9: "sex", 13: "country", 14: "income"}
    table = pd.read_csv(shared_data / "adult" / "adult.data", header=None, skipinitialspace=True)
    return table[list(names)].rename(columns=names).reset_index()


def test_adult_balanced_by_sex_and_income(adult):
    rules = [Segment("sex = 'Female'").share(0.5), Segment("income = '>50K'").share(0.5)]
    rows = stratify(adult, rules, key="index").rows
    assert (len(rows), (rows.sex == "Female").sum(), (rows.income == ">50K").sum()) == (15_682, 7_841, 7_841)


def test_adult_under_five_overlapping_rules_empties_no_cell(adult):
    rules = [
        {"where": "sex = 'Female'", "share": "50%"},
        {"where": "income = '>50K'", "share": "30%"},
        {"where": "race != 'White'", "min_share": "25%"},
        {"where": "age < 30", "max_share": "25%"},
        {"where": "country != 'United-States'", "min_share": "15%"},
    ]
    sample = stratify(adult, rules, key="index")
    weights = sample.rows.sample_weight
    assert (len(weights), round(weights.sum())) == (18_980, len(adult))
    assert weights.value_counts().loc[lambda rows: rows > 200].index.max() == pytest.approx(
        1 / 0.193, rel=0.01
    )
    assert sample.report.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_identical_rows_are_sampled_independently_to_an_exact_count(local_engine):
    table = make_table(local_engine, 10_000, "id % 10 = 0 AS rare")
    counts = Counter(row.rare for row in stratify(table, size=1000).rows.collect())
    assert counts.total() == 1000
    assert 60 < counts[True] < 140
    assert stratify(make_table(local_engine, 1000, "1 AS one"), size=100).rows.count() == 100


def test_row_order_and_table_type_do_not_change_the_sample(local_engine):
    table, rules = make_users(local_engine, 3000, 500), [US.share(0.5)]
    first = stratify(table, rules, key="id", size=400).rows
    assert len(expected := collect_ids(first)) == 400
    assert collect_ids(first) == expected
    assert collect_ids(stratify(table.order_by(F.xxhash64("id")), rules, key="id", size=400).rows) == expected
    narrow = table.to_arrow().to_pandas().astype({"id": "int16"})[::-1]
    assert sorted(stratify(narrow, rules, key="id", size=400).rows.id) == expected


def test_rank_is_fixed_by_key_seed_and_salt(local_engine):
    def sample_ids(row_count, **options):
        return set(
            collect_ids(stratify(local_engine.create_range(row_count), key="id", size=500, **options).rows)
        )

    today = sample_ids(10_000)
    assert len(today & sample_ids(10_100)) > 485
    assert len(today & sample_ids(10_000, seed=1)) < 50
    assert len(today & sample_ids(10_000, salt="training")) < 50


def test_sample_of_a_sample_is_weighted_to_the_first_table(local_engine):
    cohort = stratify(make_users(local_engine, 11_000, 10_000), [each("country").count(1000)], key="id").rows
    sample = stratify(cohort, size=200, key="id")
    assert sample.rows.columns == ["id", "country", "sample_weight"]
    (us, us_weight), (others, other_weight) = map(collect_totals(sample.rows).get, ["US", "BR"])
    assert us + others == 200
    assert (us_weight, other_weight) == pytest.approx((10_000, 1_000), rel=0.2)
    assert sample.report.effective_size == pytest.approx((10 * us + others) ** 2 / (100 * us + others))


def test_invalid_weights_are_rejected(local_engine):
    with pytest.raises(InputError, match="missing, negative or infinite"):
        stratify(make_table(local_engine, 5, "id", "nullif(id, 3) AS sample_weight"), key="id")


def test_repeated_keys_stay_together_and_count_exactly(local_engine):
    table = make_table(local_engine, 20_000, "id", "id % 20 AS user")
    rows = stratify(table, size=4500, key="user").rows
    assert sorted(Counter(row.user for row in rows.collect()).values()) == [500, 1000, 1000, 1000, 1000]


def test_each_value_gets_the_sample_it_would_get_alone(local_engine):
    table = make_table(
        local_engine,
        9000,
        "id",
        "id % 701 AS user",
        "date_add(DATE '2024-01-01', int(id % 3)) AS day",
        "id % 20 AS country",
    )
    rules, options = [each("country").max_count(33)], {"key": ["user"], "salt": "cohort"}
    samples = stratify_per(table, "day", rules, **options)
    assert list(samples.reports) == [date(2024, 1, day) for day in (1, 2, 3)]
    single_sample = stratify(table.where(F.col("day") == date(2024, 1, 2)).drop("day"), rules, **options)
    assert collect_ids(samples.rows.where(F.col("day") == date(2024, 1, 2))) == collect_ids(
        single_sample.rows
    )
    assert samples.reports[date(2024, 1, 2)] == single_sample.report
    with pytest.raises(ConflictError, match="Where day is 2024-01-02: No sample meets"):
        stratify_per(table, "day", [Segment("id = 0").count(1)], **options)


def test_each_distinguishes_null_from_the_string_null_and_joins_columns(local_engine):
    table = make_table(
        local_engine, 100, "id", "array('null', NULL, 'a', 'a')[int(id % 4)] AS a", "id < 40 AS b"
    )
    (rule,) = stratify(table, [each("a", "b").share("equal")], key="id").report.rules
    labels = [f"{a}, {b}" for a in ('"null"', "null", "a") for b in ("true", "false")]
    assert {value.value: value.got for value in rule.values} == dict.fromkeys(labels, 10)


def test_each_quotes_ambiguous_values_as_json(engine):
    values = ["", 'a"\\u001f\x1f\né', "a,b", "plain"]
    table = engine.create_table(pa.table({"text": values, "bytes": [b"", b"\xff", None, b"a"]}))
    text_rule, bytes_rule = stratify(table, [each("text").count(1), each("bytes").count(1)]).report.rules
    expected = {'""', r'"a\"\\u001f\u001F\né"', '"a,b"', "plain"}
    assert {value.value for value in text_rule.values} == expected
    assert {value.value for value in bytes_rule.values} == {"", "FF", "null", "61"}


def test_columns_of_any_name_and_type_are_preserved(local_engine):
    ids = range(40)
    values = [
        ids,
        [n % 2 for n in ids],
        [{"a": n} for n in ids],
        [timedelta(n, 1) for n in ids],
        [1.5] * 40,
        [[n] for n in ids],
        [None] * 40,
        ids,
    ]
    names = ["cell", "a.b `c`", "rank", "weight", "twice", "twice", "c0", "Unit Price"]
    table = local_engine.create_table(pa.table(values, names))
    rows = stratify(table, [each("a.b `c`").count(5)]).rows
    assert rows.schema.fields[:-1] == table.schema.fields
    assert [row[:-1] in table.collect() for row in rows.collect()] == [True] * 10


def test_polars_values_and_types_are_preserved():
    pl = pytest.importorskip("polars")
    table = pl.DataFrame({"id": range(6), "Sample_Weight": 3, "kind": list("aaaabb"), "tags": [["x"]] * 6})
    table = table.cast({"id": pl.UInt8, "kind": pl.Categorical})
    rows = stratify(table, [each("kind").count(2)], key="id").rows
    assert rows.columns == ["id", "sample_weight", "kind", "tags"]
    assert rows["sample_weight"].to_list() == [6, 6, 3, 3]
    assert rows.drop("sample_weight").equals(table.drop("Sample_Weight")[rows["id"].to_list()])


def test_more_conditions_than_one_bit_mask_holds(local_engine):
    rules = [Segment(f"id % 70 = {value}").count(1 + value % 2) for value in range(70)]
    rows = stratify(local_engine.create_range(700), rules, key="id").rows
    assert Counter(row.id % 70 for row in rows.collect()) == {value: 1 + value % 2 for value in range(70)}


def test_shares_are_copied_from_the_reference(local_engine):
    table = make_table(local_engine, 900, "id", "id % 3 AS plan")
    rules = [each("plan").share("reference"), Segment("id < 300").share("reference")]
    reference = pd.DataFrame({"plan": [0.0] * 6 + [1.0] * 2, "id": [1] * 3 + [500] * 5})
    sample = stratify(table, rules, key="id", reference=reference)
    assert collect_totals(sample.rows, "plan") == {0: (300, 300), 1: (100, 300)}
    assert (sample.report.rules[1].got, sample.report.unrepresented) == (150, 300)


def test_each_on_an_id_is_rejected_from_the_first_rows(local_engine):
    with pytest.raises(
        InputError, match=r"rules\[1\].each: `each id` splits the table into more than 50,000"
    ):
        stratify(
            make_users(local_engine, 10**12, 5),
            [each("country").min_count(1), each("id").max_count(1)],
            key="id",
        )


def test_too_many_each_values_are_rejected(local_engine):
    with pytest.raises(InputError, match="has 12,500 values, and among 12,500 cells a rule can have 8,000"):
        stratify(local_engine.create_range(12_500), [each("id").share("equal")], key="id")


def test_empty_table_meets_no_rule(local_engine):
    assert stratify(make_users(local_engine, 0, 0), size=5).rows.collect() == []
    with pytest.raises(ConflictError, match="no rows"):
        stratify(make_users(local_engine, 0, 0), [US.share(0.5)])


def test_rule_that_fails_on_a_value_is_an_input_error(local_engine):
    with pytest.raises(InputError, match="fails on the data"):
        stratify(make_users(local_engine, 10, 5), [Segment("int(country) > 1").count(1)], key="id")


def test_pandas_values_types_and_index_are_preserved():
    table = pd.DataFrame(
        {
            "kind": pd.Categorical(["a", "b", None, "a"] * 5),
            0: [1, "x", None, {"a": 1}] * 5,
            "big": np.arange(20, dtype="uint64") + 2**63,
            "when": pd.date_range("2024-03-31 01:30:00.000000001", periods=20),
            "month": pd.period_range("2024-01", periods=20, freq="M"),
            "n": pd.array([1, None] * 10, dtype="Int8"),
            "nothing": None,
            "z": 1j,
        }
    ).set_axis([f"r{index}" for index in range(20)])
    rows = stratify(table, [each("kind").count(2)]).rows
    assert sorted(rows.pop("sample_weight")) == [2.5] * 4 + [5] * 2
    pd.testing.assert_frame_equal(rows, table.loc[rows.index], check_column_type=False)


def test_arrow_values_and_types_are_preserved():
    table = pa.table(
        {
            "id": range(6),
            "price": [Decimal("1.10")] * 6,
            "wide": pa.array([Decimal(1)] * 6, pa.decimal256(60, 2)),
            "at": [time(1, 2)] * 6,
            "sizes": pa.array([[1]] * 6, pa.list_(pa.uint8())),
            "text": pa.array(["007"] * 6, pa.large_string()),
        }
    )
    rows = stratify(table, [Segment("id < 4").count(2)]).rows
    assert rows["sample_weight"].to_pylist() == [2, 2, 1, 1]
    assert rows.drop_columns("sample_weight") == table.take(rows["id"])


def test_example_in_the_manual_prints_what_the_manual_says(capsys):
    manual = (Path(__file__).parents[2] / "docs" / "stratification.md").read_text()
    code, expected_output = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", manual, re.DOTALL).groups()
    exec(code, {})
    assert capsys.readouterr().out == expected_output
