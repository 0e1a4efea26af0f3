"""A staging area for files that Spark tasks write, so that only one attempt's output is committed.

Spark may run two attempts of a task at once, and an attempt that it reports as lost may still be running. Each
attempt therefore writes to a unique name outside any table, and the driver commits only the names that Spark returns.
"""

import pickle
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import pyarrow as pa

from stratagem.storage.store import Store


@dataclass(frozen=True)
class StagingArea:
    """A flat temporary directory that the driver and the executors share."""

    scratch: Store

    def create_file(self) -> tuple[str, pa.NativeFile]:
        """Return a unique file name, and an output stream to that file.

        Raises:
            OSError: The directory is not visible from this machine, or has been deleted. It is deliberately not
                created here.
        """
        name = uuid4().hex
        filesystem, path = self.scratch.resolve_path(name)
        return name, filesystem.open_output_stream(path, compression=None)

    def open_file(self, name: str) -> pa.NativeFile:
        filesystem, path = self.scratch.resolve_path(name)
        return filesystem.open_input_file(path)

    def save_object(self, value: object) -> str:
        """Pickle `value` to a new file, and return the name to pass to `load_object`."""
        name, stream = self.create_file()
        with stream:
            pickle.dump(value, stream, protocol=5)
        return name

    def load_object(self, name: str) -> Any:
        with self.open_file(name) as stream:
            return pickle.load(stream)

    def commit_files(self, store: Store, directory: str, names: Mapping[str, str]) -> None:
        """Move staged files into a new directory.

        Args:
            store: The destination store, on the same file system.
            directory: The directory to create, relative to the root of `store`.
            names: The final name of each file, by its staged name.
        """
        filesystem, target_directory = store.resolve_path(directory)
        filesystem.create_dir(target_directory)
        # In an object store, each move is a high-latency request.
        with ThreadPoolExecutor(16) as pool:
            source_paths = [self.scratch.resolve_path(staged_name)[1] for staged_name in names]
            list(
                pool.map(
                    filesystem.move, source_paths, [f"{target_directory}/{name}" for name in names.values()]
                )
            )


@contextmanager
def open_staging_area(store: Store) -> Iterator[StagingArea]:
    """Yield a staging area in `store`, which is deleted on exit with any files that were not committed."""
    with store.open_scratch() as scratch:
        filesystem, directory = scratch.resolve_path("")
        filesystem.create_dir(directory.rstrip("/"))
        yield StagingArea(scratch)
