"""Fitting and applying the transform from raw feature values to a matrix."""

from dataclasses import replace
from datetime import date, datetime
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.encoding import MAX_VOCABULARY, fit_transform
from stratagem.models.runtime import Column
from tests.models.tables import make_examples, partition_examples

TRAIN = pd.DataFrame(
    {"spend": [1.5, np.nan, 3.0], "member": [True, None, False], "country": ["NO", "NA", "NO"]}
)


def fit_on_five_users(frame):
    """Fit on five users who each have all rows of `frame`, so that no value is too rare for the vocabulary."""
    features = pd.concat([frame] * 5, ignore_index=True)
    return fit_transform(PartitionedDataset.from_partitions(make_examples(np.zeros(len(features)), features)))


def test_each_type_becomes_numbers_and_nulls_become_nan():
    assert_array_equal(fit_on_five_users(TRAIN)(TRAIN), [[1.5, 1, 0], [np.nan, np.nan, 1], [3, 0, 0]])


def test_unseen_values_share_a_code_that_is_not_null():
    frame = TRAIN.assign(country=["BR", None, "JP"])
    assert_array_equal(fit_on_five_users(TRAIN)(frame)[:, 2], [2, np.nan, 2])


def test_values_beyond_the_vocabulary_count_as_unseen():
    frame = pd.DataFrame({"item": [f"{index:05}" for index in range(MAX_VOCABULARY + 2)] + ["last"] * 2})
    codes = fit_on_five_users(frame)(frame)[:, 0]
    assert codes[-1] == 0
    assert (codes == MAX_VOCABULARY).sum() == 3


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame[frame.columns[::-1]],
        lambda frame: frame.assign(extra="ignored"),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"spend": "float32", "member": float, "country": "category"}),
        lambda frame: frame.set_axis([7, 7, 2]),
    ],
)
def test_order_extra_columns_and_dtypes_change_nothing(convert):
    transform = fit_on_five_users(TRAIN)
    assert_array_equal(transform(convert(TRAIN)), transform(TRAIN))


@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
def test_all_null_row_is_encoded_whatever_its_dtypes(null):
    assert np.isnan(fit_on_five_users(TRAIN)(pd.DataFrame([dict.fromkeys(TRAIN, null)]))).all()


@pytest.mark.parametrize(
    "values", [["007", "12"], ["007", "12", None], ["true", "false"], ["true", "false", None]]
)
def test_text_that_pandas_parses_as_number_or_boolean_keeps_its_code(values):
    frame = pd.DataFrame({"code": values, "row": 1})
    transform = fit_on_five_users(frame)
    assert_array_equal(transform(pd.read_csv(StringIO(frame.to_csv()))), transform(frame))


def test_timestamp_is_encoded_as_epoch_seconds():
    frame = TRAIN.assign(spend=pd.to_datetime(["1970-01-02T01:00+01:00", None, "1970-01-01T01:01+01:00"]))
    assert_array_equal(fit_on_five_users(TRAIN)(frame)[:, 0], [86_400, np.nan, 60])


def test_missing_columns_are_named():
    with pytest.raises(ValueError, match="lacks `spend`, `country`"):
        fit_on_five_users(TRAIN)(TRAIN[["member"]])


def test_text_in_a_numeric_feature_is_rejected():
    with pytest.raises(ValueError, match=r"`spend` takes numbers.*'lots'"):
        fit_on_five_users(TRAIN)(TRAIN.assign(spend=[1, "lots", 2]))


def test_number_that_matches_two_vocabulary_entries_is_rejected():
    transform = fit_on_five_users(pd.DataFrame({"code": ["007", "7"]}))
    with pytest.raises(ValueError, match="`code` is text, and 7 could be `007` or `7`"):
        transform(pd.DataFrame({"code": [7]}))


@given(
    st.lists(st.tuples(st.integers(0, 7), st.sampled_from(["a", "b", "c", None])), min_size=1, max_size=80)
)
def test_the_vocabulary_holds_only_values_of_five_or_more_users(rows):
    users, values = zip(*rows, strict=True)
    train = make_examples(
        np.zeros(len(rows)), pd.DataFrame({"email": pd.Series(values, dtype="str")}), user=users
    )
    expected = [
        value for value in "abc" if len({user for user, row_value in rows if row_value == value}) >= 5
    ]
    expected.sort(key=lambda value: -values.count(value))
    for dataset in (PartitionedDataset.from_partitions(train), partition_examples(train, 3)):
        assert list(fit_transform(dataset).columns[0].vocabulary) == expected


TIME = Column("opened", "whole", is_time=True, timezone="Europe/London")
SUMMER_MIDNIGHT = datetime.fromisoformat("2024-06-30T23:00Z").timestamp()


@pytest.mark.parametrize(
    "values",
    [
        pd.Series(pd.to_datetime(["2024-07-01", None])),
        pd.Series(pd.to_datetime(["2024-07-01", None])).convert_dtypes(dtype_backend="pyarrow"),
        pd.Series([date(2024, 7, 1), None]),
        pd.Series([date(2024, 7, 1), None], dtype="date32[pyarrow]"),
        pd.Series(["20240701", None]),
        pd.Series(["2024-07-01 00:00:00", None]),
        pd.Series(["2024-07-01T01:00+02:00", None]),
        pd.Series([SUMMER_MIDNIGHT, None]),
        pd.Series([str(SUMMER_MIDNIGHT), None]),
    ],
)
def test_a_time_with_no_offset_is_read_in_the_project_timezone(values):
    assert_array_equal(TIME.encode(values), [SUMMER_MIDNIGHT, np.nan])


def test_times_at_a_clock_change_are_read_as_spark_reads_them(spark):
    texts = ["2024-03-31 01:30:00", "2024-10-27 01:30:00"]
    query = "SELECT unix_seconds(to_utc_timestamp(concat(?, 'Z'), 'Europe/London'))"
    expected = [spark.sql(query, args=[text]).first()[0] for text in texts]
    assert_array_equal(TIME.encode(pd.Series(pd.to_datetime(texts))), expected)


def test_date_text_is_rejected_for_a_non_time_feature():
    with pytest.raises(ValueError, match="`opened` takes numbers"):
        replace(TIME, is_time=False).encode(pd.Series(["2024-07-01"]))
