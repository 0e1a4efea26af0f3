"""Fits k-means or a Gaussian mixture to a matrix. The fitted model predicts with NumPy alone."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stratagem.arrays import FloatArray
from stratagem.errors import InputError
from stratagem.spec.segments import SegmentsSpec

_INITIALIZATION_ROWS = 5_000
_MAX_SKEWNESS = 2.0
"""Above this skewness, a few outliers would form their own cluster, so the column is transformed."""


@dataclass(frozen=True)
class ClusterScaler:
    """Standardizes columns, so that their units do not matter. A missing value becomes the mean."""

    arcsinh_scale: FloatArray
    """The value at which a long-tailed column's transform changes from linear to logarithmic. NaN for others."""
    mean: FloatArray
    std: FloatArray

    @classmethod
    def fit(cls, rows: FloatArray, is_flag: list[bool]) -> Self:
        """Fit the scaler to `rows`.

        Args:
            rows: A matrix in which NaN is a missing value.
            is_flag: Whether each column is an indicator of one category. Indicators are not rescaled, because a rare
                category would then dominate the distance.
        """
        from scipy.stats import skew

        magnitudes = np.where(rows == 0, np.nan, np.abs(rows))
        is_symmetric = np.abs(skew(rows, nan_policy="omit")) <= _MAX_SKEWNESS
        arcsinh_scale = np.where(is_symmetric | is_flag, np.nan, np.nanmedian(magnitudes, axis=0))
        transformed = _apply_arcsinh(rows, arcsinh_scale)
        # An infinite deviation removes a column that is constant in training, whatever its later values.
        is_varying = np.nanmax(transformed, axis=0) > np.nanmin(transformed, axis=0)
        std = np.where(is_varying, np.where(is_flag, 1, np.nanstd(transformed, axis=0)), np.inf)
        return cls(arcsinh_scale, np.nanmean(transformed, axis=0), std)

    def __call__(self, rows: FloatArray) -> FloatArray:
        return np.nan_to_num((_apply_arcsinh(rows, self.arcsinh_scale) - self.mean) / self.std)


def _apply_arcsinh(rows: FloatArray, arcsinh_scale: FloatArray) -> FloatArray:
    transformed, is_long_tailed = rows.copy(), ~np.isnan(arcsinh_scale)
    transformed[:, is_long_tailed] = np.arcsinh(rows[:, is_long_tailed] / arcsinh_scale[is_long_tailed])
    return transformed


@dataclass(frozen=True)
class ClusterModel:
    """One Gaussian per group, in descending order of size. For k-means they are spherical, with equal weights."""

    scaler: ClusterScaler
    centroids: FloatArray
    precision_factors: FloatArray
    """The Cholesky factor of each component's precision matrix."""
    log_weights: FloatArray

    @classmethod
    def fit(cls, rows: FloatArray, is_flag: list[bool], spec: SegmentsSpec) -> Self:
        """Fit `spec.k` groups to `rows`.

        Args:
            rows: A matrix in random row order, in which NaN is a missing value.
            is_flag: Whether each column is an indicator of one category.
            spec: The method, group count and seed.

        Raises:
            InputError: There are fewer distinct rows than groups.
        """
        from sklearn.cluster import KMeans
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits

        # With threads, the order of summation depends on the machine. Empty or constant columns cause warnings.
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            scaler = ClusterScaler.fit(rows, is_flag)
            scaled = scaler(rows)
            if (distinct_count := len(np.unique(scaled, axis=0))) < spec.k:
                raise InputError(
                    f"the training examples have only {distinct_count} different values of `of`. "
                    "Lower `k`, or add an entry to `of`.",
                    key=("k",),
                )
            # Restart on a subsample, then refine the best initialization on all rows.
            initial_rows, restart_options = (
                scaled[:_INITIALIZATION_ROWS],
                {"n_init": 20, "random_state": spec.seed},
            )
            if spec.method == "kmeans":
                kmeans = KMeans(
                    spec.k,
                    init=KMeans(spec.k, **restart_options).fit(initial_rows).cluster_centers_,
                    n_init=1,
                )
                assignments = kmeans.fit_predict(scaled)
                parameters = (
                    kmeans.cluster_centers_,
                    np.array([np.eye(len(is_flag))] * spec.k),
                    np.zeros(spec.k),
                )
            else:
                # Without a floor on the variance, a component would collapse onto one value of a count.
                has_repeated_values = any(
                    len(np.unique(column)) < 0.9 * len(initial_rows) for column in initial_rows.T
                )
                mixture = GaussianMixture(
                    spec.k, reg_covar=0.01 if has_repeated_values else 1e-4, init_params="k-means++"
                )
                mixture.set_params(**restart_options).fit(initial_rows)
                assignments = mixture.set_params(warm_start=True, tol=1e-4).fit_predict(scaled)
                parameters = (mixture.means_, mixture.precisions_cholesky_, np.log(mixture.weights_))
        order = np.argsort(-np.bincount(assignments, minlength=spec.k), kind="stable")
        return cls(scaler, *(parameter[order] for parameter in parameters))

    def compute_log_densities(self, rows: FloatArray) -> FloatArray:
        """Return each row's weighted log density under each group, up to an additive constant."""
        scaled = self.scaler(rows)
        return np.column_stack(
            [
                log_weight
                + np.log(np.diag(precision_factor)).sum()
                - np.square((scaled - centroid) @ precision_factor).sum(axis=1) / 2
                for centroid, precision_factor, log_weight in zip(
                    self.centroids, self.precision_factors, self.log_weights, strict=True
                )
            ]
        )

    def predict(self, rows: FloatArray) -> NDArray[np.int32]:
        """Return the number of each row's most likely group."""
        group_numbers: NDArray[np.int32] = self.compute_log_densities(rows).argmax(axis=1).astype(np.int32)
        return group_numbers


def predict_batches(
    models: Sequence[ClusterModel], kept_count: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yield the first `kept_count` columns of each batch, followed by the group numbers that each model predicts.

    The other columns of a batch are the inputs of `models`, in order.
    """
    for batch in batches:
        output, start = batch.select(range(kept_count)), kept_count
        for index, model in enumerate(models):
            end = start + model.centroids.shape[1]
            group_numbers = model.predict(to_float_matrix(*batch.columns[start:end]))
            output, start = output.append_column(f"_group_{index}", pa.array(group_numbers)), end
        yield output


def to_float_matrix(*columns: pa.Array) -> FloatArray:
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])
