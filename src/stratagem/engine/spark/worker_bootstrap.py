"""Imports the shipped source code in a Spark worker. It runs first, so it may use only the standard library."""

import json
import pickle
import sys
import zlib
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from typing import Any


class _ArchiveImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """Imports the package from the source archive of a task, in preference to any installed copy."""

    def __init__(self, archive: bytes) -> None:
        self.stratagem_archive = archive
        self._sources: dict[str, str] = json.loads(zlib.decompress(archive))

    def find_spec(self, fullname: str, *_: Any) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if self.get_filename(fullname) else None

    def get_filename(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        return next((name for name in (f"{stem}.py", f"{stem}/__init__.py") if name in self._sources), "")

    def get_data(self, path: str) -> bytes:
        return self._sources[path].encode()


def run_with_source(archive: bytes, function: bytes, *arguments: Any) -> Any:
    """Unpickle `function` and call it with `arguments`, importing Stratagem from `archive`."""
    if not any(getattr(finder, "stratagem_archive", None) == archive for finder in sys.meta_path):
        # Workers are reused, and this worker's previous task may have imported another version.
        other_finders = [finder for finder in sys.meta_path if not hasattr(finder, "stratagem_archive")]
        sys.meta_path[:] = [_ArchiveImporter(archive), *other_finders]
        for name in [name for name in sys.modules if name.partition(".")[0] == "stratagem"]:
            del sys.modules[name]
    return pickle.loads(function)(*arguments)
