"""Compares `segments` with Spark ML's k-means and Gaussian mixture, on the same scaled columns."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from pyspark.ml.clustering import GaussianMixture, KMeans
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from benchmarks.harness import measure_seconds, print_result
from stratagem.arrays import FloatArray
from stratagem.datasets.segments import SegmentModel, _assign_groups
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.session import get_or_create_session
from stratagem.spec.segments import SegmentsSpec
from stratagem.storage.store import Store

ROW_COUNT, GROUP_COUNT = 2_000_000, 6
COLUMN_NAMES = [f"x{index}" for index in range(8)]


@contextmanager
def generate_examples() -> Iterator[tuple[DataFrame, FloatArray]]:
    """Yield overlapping, standardised groups of unequal size and shape, as a DataFrame and as an array."""
    rng = np.random.default_rng(0)
    true_groups = rng.choice(GROUP_COUNT, ROW_COUNT, p=rng.dirichlet([3] * GROUP_COUNT))
    centres, spreads = (
        rng.normal(0, 2, (GROUP_COUNT, len(COLUMN_NAMES))),
        rng.uniform(0.5, 2, (GROUP_COUNT, len(COLUMN_NAMES))),
    )
    rows = centres[true_groups] + spreads[true_groups] * rng.normal(size=(ROW_COUNT, len(COLUMN_NAMES)))
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    with TemporaryDirectory() as directory:
        table = pd.DataFrame(rows, columns=COLUMN_NAMES).assign(
            _example=np.arange(ROW_COUNT), sample_weight=1.0
        )
        for index in range(4):
            table[index::4].to_parquet(f"{directory}/{index}.parquet", index=False)
        yield get_or_create_session().read.parquet(directory), rows


def fit_stratagem(table: DataFrame, method: str) -> SegmentModel:
    examples = SparkEngine({}, "UTC", Store("")).wrap_frame(table)
    segment_model = SegmentModel.fit(examples, COLUMN_NAMES, SegmentsSpec(method=method, k=GROUP_COUNT))
    _assign_groups(examples, {"group": segment_model}).count_by("group").collect()
    return segment_model


def fit_spark(table: DataFrame, estimator: KMeans | GaussianMixture) -> Any:
    vectors = VectorAssembler(inputCols=COLUMN_NAMES, outputCol="features").transform(table)
    model = estimator.fit(vectors)
    model.transform(vectors).groupBy("prediction").count().collect()
    return model


def benchmark_kmeans() -> None:
    """Fit and assign 2M rows. The score is the mean squared distance to the nearest centre."""

    def format_distance(centres: FloatArray) -> str:
        return f"distance {np.min([np.square(rows - centre).sum(axis=1) for centre in centres], axis=0).mean():.4f}"

    with generate_examples() as (table, rows):
        seconds, segment_model = measure_seconds(partial(fit_stratagem, table, "kmeans"), warmups=1)
        scaler = segment_model.clusters.scaler
        print_result(
            "stratagem",
            seconds,
            note=format_distance(segment_model.clusters.centroids * scaler.std + scaler.mean),
        )
        spark_seconds, model = measure_seconds(
            partial(fit_spark, table, KMeans(k=GROUP_COUNT, seed=0)), warmups=1
        )
        print_result(
            "Spark's KMeans", spark_seconds, seconds, format_distance(np.array(model.clusterCenters()))
        )
        repartitioned_model = fit_spark(table.repartition(3), KMeans(k=GROUP_COUNT, seed=0))
        distance = format_distance(np.array(repartitioned_model.clusterCenters()))
        print(f"  Spark's with the same seed in other partitions: {distance}")


def benchmark_mixture() -> None:
    """Fit and assign 2M rows. The score is the mean log-likelihood."""
    with generate_examples() as (table, rows):
        fit_stratagem(table.limit(1000), "mixture")
        seconds, segment_model = measure_seconds(partial(fit_stratagem, table, "mixture"))
        constant = np.log(segment_model.clusters.scaler.std).sum() + len(COLUMN_NAMES) * np.log(2 * np.pi) / 2
        likelihood = logsumexp(segment_model.clusters.compute_log_densities(rows), axis=1).mean() - constant
        print_result("stratagem", seconds, note=f"log-likelihood {likelihood:.4f}")
        fit_spark(table.limit(1000), GaussianMixture(k=GROUP_COUNT, seed=0))
        spark_seconds, model = measure_seconds(
            partial(fit_spark, table, GaussianMixture(k=GROUP_COUNT, seed=0, maxIter=20))
        )
        densities = [
            np.log(share) + multivariate_normal(gaussian.mean.toArray(), gaussian.cov.toArray()).logpdf(rows)
            for share, gaussian in zip(model.weights, model.gaussians, strict=True)
        ]
        likelihood = logsumexp(densities, axis=0).mean()
        print_result(
            "Spark's GaussianMixture, 20 rounds", spark_seconds, seconds, f"log-likelihood {likelihood:.4f}"
        )


CASES = [benchmark_kmeans, benchmark_mixture]
