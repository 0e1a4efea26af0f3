"""Sends Stratagem's source code to the executors with each function that they run.

Spark's own mechanism adds an archive to the session. That lasts as long as the session or its server, and a worker
that has imported one version keeps it. Source that is sent with each task leaves the caller's session unchanged.
"""

import json
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from pyspark import cloudpickle

from stratagem.engine.spark import worker_bootstrap

# PySpark's bundled cloudpickle is the one that serializes tasks, and the only one that every executor has.
cloudpickle.register_pickle_by_value(worker_bootstrap)


def serialize_with_source[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """Return a wrapper of `function` that a worker can run without Stratagem installed."""
    return partial(worker_bootstrap.run_with_source, _build_source_archive(), cloudpickle.dumps(function))


@cache
def _build_source_archive() -> bytes:
    """Return the package's source files by relative path, as compressed JSON."""
    package_directory = Path(__file__).parents[2]
    sources = {
        file.relative_to(package_directory.parent).as_posix(): file.read_text(encoding="utf-8")
        for file in sorted(package_directory.rglob("*.py"))
    }
    return zlib.compress(json.dumps(sources).encode())
