"""A label's task is inferred only if its values are unambiguous."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from stratagem.errors import InputError
from stratagem.spec.experiment import LabelSpec
from stratagem.tasks.inference import infer_task
from stratagem.tasks.outliers import describe_binary_outliers

PRODUCT_IDS = [101, 205, 317, 440] * 10


@pytest.fixture
def infer_label_task(local_engine):
    def infer_label_task(values, task=None, **label):
        spec = LabelSpec(source="rows", **(label or {"value": "y"}))
        return infer_task(local_engine.create_table(pa.table({"label": values})), task, spec).name

    return infer_label_task


@pytest.mark.parametrize(
    ("value_counts", "outlier"),
    [
        ({0: 700, 1: 300, 300: 1}, "300"),
        ({0: 997, 1: 3, 3: 1}, "3"),
        ({0.0: 700, 1.0: 300, 0.3: 1}, "0.3"),
        ({0: 700, 1: 300, 2: 1}, "2"),
        ({0: 700, 1: 300, -999: 20}, "-999"),
        ({1: 700, 2: 300, 1300: 1}, "1300"),
        ({"no": 700, "yes": 300, "Total": 1}, "'Total'"),
    ],
)
def test_an_outlier_in_a_binary_label_is_described(value_counts, outlier):
    assert f"where it is {outlier}," in describe_binary_outliers(value_counts)


@pytest.mark.parametrize("rate", [0.03, 0.1, 0.3, 1, 5])
def test_counts_have_no_outliers(rate):
    for seed in range(20):
        assert not describe_binary_outliers(Counter(np.random.default_rng(seed).poisson(rate, 2000).tolist()))


@pytest.mark.parametrize(
    "value_counts", [{9.99: 700, 19.99: 300, 99.0: 1}, {0: 900, 5: 60, 20: 3}, {"a": 700, "b": 300, "c": 4}]
)
def test_prices_and_rare_classes_have_no_outliers(value_counts):
    assert not describe_binary_outliers(value_counts)


def test_a_totals_row_is_rejected_unless_the_task_is_given(infer_label_task):
    flags, prices = [0, 1, 0] * 20, [index * 1.25 for index in range(200)]
    with pytest.raises(
        InputError, match=r"0 or 1 in all but 1 of 61 rows, where it is 20,.*`task: regression`"
    ):
        infer_label_task([*flags, sum(flags)])
    with pytest.raises(InputError, match=r"24875\.0 in one row, which is the sum"):
        infer_label_task([*prices, sum(prices)])
    assert infer_label_task([*flags, sum(flags)], "regression") == infer_label_task(prices) == "regression"


@pytest.mark.parametrize(
    "label",
    [
        {"value": "product_id"},
        {"value": "Product ID"},
        {"value": "coalesce(int(`productId`), 0)"},
        {"agg": "first", "of": "product", "horizon": "7d"},
    ],
)
def test_an_integer_id_needs_a_task(infer_label_task, label):
    with pytest.raises(InputError, match=r"101, 205, 317, 440\. Add `task: multiclass`"):
        infer_label_task(PRODUCT_IDS, **label)


def test_a_given_task_and_a_count_of_ids_are_accepted(infer_label_task):
    assert infer_label_task(PRODUCT_IDS, "multiclass", value="product_id") == "multiclass"
    assert infer_label_task(PRODUCT_IDS, agg="count_distinct", of="product_id", horizon="7d") == "regression"
