"""Converts a location to the forms that PyArrow, Spark and other programs expect.

Within Stratagem, a location is an absolute path, or a URI whose path is not percent-encoded, as Spark expects it.
"""

import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from stratagem.errors import InputError

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem


def strip_file_scheme(location: str) -> str:
    """Return the decoded path of a `file:` URI, and any other location unchanged."""
    match = re.match(r"file:(?://(?:localhost)?)?(?=/(?!/))", location)
    return unquote(location[match.end() :]) if match else location


def is_local(location: str) -> bool:
    return "://" not in location


def get_uri_path(location: str) -> str:
    """Return `location` without its scheme and authority."""
    return re.sub(r"^\w+://[^/]*", "", location)


def resolve_filesystem(location: str) -> tuple[FileSystem, str]:
    """Return the PyArrow file system for `location`, and its path in that file system.

    Raises:
        InputError: PyArrow does not support the URI.
    """
    from pyarrow.fs import LocalFileSystem

    if is_local(location):
        return LocalFileSystem(), location
    path = get_uri_path(location)
    filesystem, root_path = _connect_filesystem(location.removesuffix(path))
    return filesystem, root_path.rstrip("/") + path


@cache
def _connect_filesystem(base_uri: str) -> tuple[FileSystem, str]:
    import pyarrow as pa
    from pyarrow.fs import FileSystem

    try:
        filesystem, root_path = FileSystem.from_uri(f"{to_url(base_uri)}/")
    except (pa.ArrowInvalid, ValueError, ImportError) as error:
        raise InputError(
            f"PyArrow cannot open {base_uri}: {error}. Use a path, or a URI that both Spark and PyArrow open."
        ) from None
    return filesystem, root_path


def to_spark_uri(location: str) -> str:
    """Return `location` with a scheme, since Spark resolves a bare path on its default file system, such as HDFS."""
    return f"file://{location}" if is_local(location) else location


def escape_glob(location: str) -> str:
    """Return the Spark URI of `location` with glob characters escaped, since Spark reads every path as a pattern."""
    return re.sub(r"[*?[\]{}\\]", r"\\\g<0>", to_spark_uri(location))


def escape_duckdb_glob(path: str) -> str:
    """Return the local `path` with glob characters escaped, since DuckDB reads every path as a pattern."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def to_url(location: str) -> str:
    """Return `location` as a standard URL. Only Hadoop uses the `s3a` scheme, so that becomes `s3`."""
    return Path(location).as_uri() if is_local(location) else re.sub(r"^s3a://", "s3://", location)
