"""The layout of the store: its directories as they are on disk, whether or not the catalog lists them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stratagem.storage.store import Store

STORE_PREFIXES = (
    "facts",
    "snapshots",
    "copies",
    "examples",
    "datasets",
    "models",
    "scores",
    "queries",
    "scratch",
)
"""The top-level directories under which Stratagem writes tables and models."""

_DIRECTORY_PATTERN = re.compile(r"(?:facts/[\w-]+|[a-z]+)/[0-9a-f]{32}\b")
_MODEL_DIRECTORY = re.compile(r"\bmlflow/[A-Za-z][\w-]*/models/m-[0-9a-f]{32}\b")


@dataclass(frozen=True)
class StoreDirectory:
    """A directory that holds one table or model."""

    path: str
    """Relative to the store."""
    parquet_files: tuple[str, ...]
    """The paths of its Parquet files, relative to the store."""
    size_bytes: int
    modified_at: float
    """The latest modification time of its contents, in seconds since the epoch."""

    @property
    def prefix(self) -> str:
        return get_prefix(self.path)


def get_prefix(path: str) -> str:
    """Return the first component of a path in the store, such as `facts`."""
    return path.partition("/")[0]


def list_store_directories(store: Store) -> list[StoreDirectory]:
    """Return the directories whose names Stratagem could have generated. The store's root may hold other files."""
    from pyarrow.fs import FileSelector

    entries_by_directory = defaultdict(list)
    for prefix in STORE_PREFIXES:
        filesystem, prefix_path = store.resolve_path(prefix)
        for info in filesystem.get_file_info(FileSelector(prefix_path, allow_not_found=True, recursive=True)):
            if match := _DIRECTORY_PATTERN.match(path := prefix + info.path.removeprefix(prefix_path)):
                entries_by_directory[match[0]].append((path, info))
    return [
        StoreDirectory(
            path=directory,
            parquet_files=tuple(
                sorted(
                    path for path, _ in entries if re.fullmatch(rf"{directory}/[^._/][^/]*\.parquet", path)
                )
            ),
            size_bytes=sum(info.size or 0 for _, info in entries),
            modified_at=max((info.mtime_ns or 0) / 1e9 for _, info in entries),
        )
        for directory, entries in sorted(entries_by_directory.items())
    ]


def count_data_files(names: Iterable[str]) -> int:
    """Count the relative paths in `names`, except checksums, `_SUCCESS` files and Python's caches."""
    return sum(not re.search(r"(^|/)[._]", name) for name in names)


def parse_store_directory(path: str) -> str | None:
    """Return the table's or model's directory that `path` leads into, relative to the store, or None.

    Args:
        path: A directory or a file. It may be relative to the store, absolute, or a URI.
    """
    directories = [match for match in _DIRECTORY_PATTERN.findall(path) if get_prefix(match) in STORE_PREFIXES]
    return directories[-1] if directories else None


def parse_model_directory(uri: str) -> str | None:
    """Return the directory of the logged model at `uri`, relative to the store, or None if it is not in a store."""
    match = _MODEL_DIRECTORY.search(uri)
    return match[0] if match else None
