"""Logs metrics, parameters and tags in one request, within MLflow's limits on keys and values."""

import json
import math
import posixpath
import re
import time
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from stratagem.spec.fingerprint import compute_fingerprint

_MAX_KEY_LENGTH, _MAX_VALUE_LENGTH = 250, 5000


def log_batch(
    client: MlflowClient,
    run_id: str,
    *,
    metrics: Mapping[str, float | None] | None = None,
    params: Mapping[str, Any] | None = None,
    tags: Mapping[str, Any] | None = None,
    **metric_context: str,
) -> None:
    """Log values to the run `run_id`.

    Args:
        client: The client to log with.
        run_id: The id of the MLflow run.
        metrics: Metric values by name. None and non-finite values are omitted.
        params: Parameter values by name. A value that is not a string is logged as JSON.
        tags: Tag values by name, formatted like `params`.
        **metric_context: The `model_id`, `dataset_name` and `dataset_digest` that the metrics belong to.
    """
    timestamp_ms = int(time.time() * 1000)
    client.log_batch(
        run_id,
        [
            Metric(_sanitize_key(name), value, timestamp_ms, 0, **metric_context)
            for name, value in (metrics or {}).items()
            if value is not None and math.isfinite(value)
        ],
        [Param(_sanitize_key(name), _format_value(value)) for name, value in (params or {}).items()],
        [RunTag(_sanitize_key(name), _format_value(value)) for name, value in (tags or {}).items()],
    )


def _sanitize_key(name: str) -> str:
    """Return `name` if MLflow accepts it, or else a valid key with a hash suffix that keeps it unique."""
    if (
        re.fullmatch(r"\w[\w./ -]*", name)
        and name == posixpath.normpath(name)
        and len(name) <= _MAX_KEY_LENGTH
    ):
        return name
    sanitized = re.sub(r"[^\w. -]|^\W", "_", name)
    return f"{sanitized[: _MAX_KEY_LENGTH - 7]}_{compute_fingerprint(name)[:6]}"


def _format_value(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_MAX_VALUE_LENGTH]
