"""Implements `segments`: clusters the training examples, and assigns every example to a group."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from stratagem.arrays import FloatArray
from stratagem.cohorts.history import History
from stratagem.cohorts.schema_history import SchemaOnlyHistory
from stratagem.datasets.clustering import ClusterModel, predict_batches, to_float_matrix
from stratagem.datasets.columns import EXAMPLE, TEST, TRAIN
from stratagem.datasets.groups import Segmentation, SegmentGroup
from stratagem.datasets.labels import get_label_row_columns, get_outcome_columns
from stratagem.engine.expressions import (
    infer_expression_type,
    parse_expression,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, IssueCollector, prefix_issue_keys
from stratagem.features.plan import expand_windows
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.privacy import MIN_USERS_PER_VALUE
from stratagem.spec.segments import SegmentsSpec
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.references import references_column
from stratagem.sql.types import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    STRING,
    VOID,
    Field,
    StructType,
)

MAX_FIT_ROWS = 50_000
_MAX_COMMON_VALUES = 10
_MIN_NOTABLE_DEVIATION = 0.4
"""The minimum standardized distance from the mean at which an input appears in a group's description."""


def with_segments(
    history: History, examples: Table, experiment: ExperimentSpec
) -> tuple[Table, dict[str, Segmentation]]:
    """Return `examples` with a group number column for each entry of `segments`, and a summary of each entry.

    If there are entries, only training and test examples are returned. With a `SchemaOnlyHistory`, the entries
    are only validated.

    Raises:
        InputError: An entry is invalid, reads the outcome, or has too few distinct values.
    """
    issues, expressions = IssueCollector(), {}
    for name in experiment.segments:
        with issues.collect_issues("segments", name):
            expressions[name] = _validate_segment_inputs(history, examples, experiment, name)
    issues.raise_if_any()
    if isinstance(history, SchemaOnlyHistory) or not expressions:
        return examples.with_columns(dict.fromkeys(expressions, F.lit(0))), {}
    train, models = examples.where(F.col("split") == TRAIN), {}
    for name, spec in experiment.segments.items():
        with prefix_issue_keys("segments", name):
            models[name] = SegmentModel.fit(train, expressions[name], spec)
    assigned = _assign_groups(examples.where(F.col("split").is_in([TRAIN, TEST])), models)
    with prefix_issue_keys("segments"):
        # Materialize the result, because stratification scans it several times.
        assigned = assigned.checkpoint(history.scratch, "segments")
    train = assigned.where(F.col("split") == TRAIN)
    return assigned, {name: model.summarize_groups(train, F.col(name)) for name, model in models.items()}


def _assign_groups(examples: Table, models: Mapping[str, SegmentModel]) -> Table:
    """Return `examples` with each row's group number under each of `models`, in a column of that name."""
    values = [feature.value for model in models.values() for feature in model.features]
    inputs = examples.with_columns({f"_segment_input_{index}": value for index, value in enumerate(values)})
    schema = StructType([*examples.schema, *(Field(name, INTEGER) for name in models)])
    clusters = [model.clusters for model in models.values()]
    return inputs.map_arrow(partial(predict_batches, clusters, len(examples.columns)), schema)


def _validate_segment_inputs(
    history: History, examples: Table, experiment: ExperimentSpec, name: str
) -> list[str]:
    """Return the expressions that `segments[name]` clusters by. The default is all numeric attributes."""
    if name.lower() in map(str.lower, examples.columns):
        raise InputError(f"the examples already have a column `{name}`. Give the segments another name.")
    expressions, attributes = list(experiment.segments[name].of), history.project.spec.attributes
    if not expressions or (expressions == ["attributes"] and "attributes" not in examples.columns):
        names = [column.name for column in expand_windows(attributes)]
        expressions = [column for column in names if infer_expression_type(examples, column).is_numeric]
        if not expressions:
            raise InputError("no attribute is a number. Name the columns to group by, with `of`.")
    forbidden_columns = [
        "label",
        "split",
        *get_outcome_columns(list(get_label_row_columns(history, experiment)), experiment),
    ]
    issues = IssueCollector()
    for index, sql in enumerate(expressions):
        with issues.collect_issues("of", index):
            if leaked_column := next(
                (column for column in forbidden_columns if references_column(sql, column)), None
            ):
                raise InputError(
                    f"segments cannot see `{leaked_column}`, which no new user has. Leave it out."
                )
            data_type = infer_expression_type(examples, sql)
            if not (data_type.is_numeric or data_type in (BOOLEAN, STRING, VOID)):
                raise InputError(f"`{sql}` is {data_type}. Make it a number, a condition or text.")
    issues.raise_if_any()
    return expressions


@dataclass(frozen=True)
class SegmentFeature:
    name: str
    value: Column
    """A finite double, or null."""
    is_flag: bool = False


@dataclass(frozen=True)
class SegmentModel:
    method: str
    features: list[SegmentFeature]
    clusters: ClusterModel

    @classmethod
    def fit(cls, train: Table, expressions: list[str], spec: SegmentsSpec) -> Self:
        """Fit on the `MAX_FIT_ROWS` rows with the lowest hashes, so that partitioning and retries have no effect."""
        features = [feature for sql in expressions for feature in _build_segment_features(train, sql)]
        position = F.xxhash64(F.lit("segments"), spec.seed, EXAMPLE)
        sample = train.order_by(position, EXAMPLE, limit=MAX_FIT_ROWS).select(
            "sample_weight", *(feature.value.alias(f"_{index}") for index, feature in enumerate(features))
        )
        weights_and_rows = to_float_matrix(*sample.to_arrow().columns)
        rows = weights_and_rows[_resample_by_weight(weights_and_rows[:, 0]), 1:]
        return cls(
            spec.method, features, ClusterModel.fit(rows, [feature.is_flag for feature in features], spec)
        )

    def summarize_groups(self, train: Table, group_number: Column) -> Segmentation:
        """Return the size, description and weighted means of each group in `train`."""
        weight = F.col("sample_weight")
        sums = [
            F.array(F.sum(weight * feature.value), F.sum(F.when(feature.value.is_not_null(), weight)))
            for feature in self.features
        ]
        rows = train.aggregate(
            F.count_rows(), F.sum(weight), F.count_distinct("user"), *sums, by=[group_number]
        ).collect()
        total_weight, names = sum(row[2] for row in rows), [feature.name for feature in self.features]
        groups = [
            SegmentGroup(
                number=row[0],
                description=self._describe_centroid(self.clusters.centroids[row[0]]),
                rows=row[1],
                share=row[2] / total_weight,
                means={
                    name: weighted_sum / known_weight if known_weight else None
                    for name, (weighted_sum, known_weight) in zip(names, row[4:], strict=True)
                }
                if row[3] >= MIN_USERS_PER_VALUE
                else {},
            )
            for row in sorted(rows)
        ]
        return Segmentation(method=self.method, groups=groups)

    def _describe_centroid(self, centroid: FloatArray) -> str:
        phrases = []
        for index in np.argsort(-np.abs(centroid), kind="stable")[:3]:
            high_word, low_word = ("mostly", "seldom") if self.features[index].is_flag else ("high", "low")
            if abs(centroid[index]) >= _MIN_NOTABLE_DEVIATION:
                phrases.append(
                    f"{high_word if centroid[index] > 0 else low_word} {self.features[index].name}"
                )
        return ", ".join(phrases) or "near the average"


def _build_segment_features(train: Table, sql: str) -> Iterator[SegmentFeature]:
    """Yield one feature for a number or a condition, or one indicator for each common value of a string."""
    value = parse_expression(sql, train.columns)
    if infer_expression_type(train, sql) != STRING:
        number = value.cast(DOUBLE)
        yield SegmentFeature(sql, F.when(F.abs(number) <= sys.float_info.max, number))
        return
    counts = train.aggregate(
        F.count_rows().alias("rows"), F.count_distinct("user").alias("users"), by=[value.alias("value")]
    )
    common_values = counts.where(F.col("users") >= MIN_USERS_PER_VALUE).order_by(
        F.col("rows").desc(), "value", limit=_MAX_COMMON_VALUES
    )
    if not (common_rows := common_values.collect()):
        raise InputError(
            f"no value of `{sql}` is shared by {MIN_USERS_PER_VALUE} users. Leave it out.", key=("of",)
        )
    for category, *_ in common_rows:
        name = f"{sql} is null" if category is None else f"{sql} = {category}"
        yield SegmentFeature(name, value.is_null_safe_equal(F.lit(category)).cast(DOUBLE), is_flag=True)


def _resample_by_weight(weights: FloatArray) -> np.ndarray:
    """Return `len(weights)` row indices, each repeated in proportion to its weight.

    `GaussianMixture` does not accept sample weights.
    """
    cumulative_weights = np.cumsum(weights)
    return np.asarray(
        cumulative_weights.searchsorted(
            (np.arange(len(cumulative_weights)) + 0.5) * cumulative_weights[-1] / len(cumulative_weights)
        )
    )
