"""Detects edits to how a source is read, as distinct from files that only moved. Does not import Spark."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from stratagem.catalog.captures import Capture, Origin
from stratagem.catalog.catalog import Catalog
from stratagem.errors import InputError
from stratagem.sources.listing import SourceFile, list_files
from stratagem.sources.origins import describe_origin, get_path_templates
from stratagem.spec.document import Document
from stratagem.spec.project import ProjectSpec
from stratagem.storage.uris import get_uri_path, resolve_filesystem, strip_file_scheme

_SAMPLE_BYTES = 2**22
"""Two files of equal size are compared by this many bytes at each end."""


@dataclass(frozen=True)
class SourceEditDetector:
    """Compares the current definitions of the sources with what their captures recorded."""

    project: Document[ProjectSpec]
    project_directory: Path
    catalog: Catalog

    def require_unedited(self, capture: Capture) -> None:
        """Raise `InputError` if the source was edited since `capture`.

        Call it when no new day is being captured, because the edit would then be silently ignored.
        """
        if self.is_edited(capture):
            with self.project.locate_issues("sources", capture.source):
                raise InputError(
                    f"how it is read has been edited since its capture up to {capture.frontier}: its `path`, "
                    "`table`, `sql` or format, or those of a source that it queries. Run "
                    "`stratagem snapshot --rebuild` to read all history again. Or capture a later day, from "
                    "which the edit then applies."
                )

    def is_edited(self, capture: Capture) -> bool:
        """Return whether an edit since `capture` makes the source give other rows."""
        spec = self.project.spec.sources[capture.source]
        return spec.fingerprint_read_options() != capture.reading or self.is_origin_edited(capture)

    def is_origin_edited(self, capture: Capture) -> bool:
        """Return whether the source names other files or another table, or a source that it queries was edited."""
        if capture.origins is None:
            return self._has_unmatched_partitions(capture.source)
        for name in self.project.spec.get_lineage(capture.source) & capture.origins.keys():
            recorded, current = capture.origins[name], self._describe_origin(name, ())
            if recorded.table != current.table:
                return True
            if name != capture.source and recorded.reading != current.reading:
                return True
            if recorded.paths != current.paths and not self._has_same_files(name, recorded):
                return True
        return False

    def _has_same_files(self, source_name: str, recorded: Origin) -> bool:
        files = self._list_existing_files(self.project.spec.sources[source_name].path or ())
        old_files = self._list_existing_files(recorded.paths)
        if files and {file.uri for file in files} == {file.uri for file in old_files}:
            return True
        current = self._describe_origin(source_name, files)
        is_same_template = current.path_templates == recorded.path_templates
        if (
            files
            and old_files
            and self._describe_origin(source_name, old_files).file_names == recorded.file_names
        ):
            # The captured files are still there to compare. A relocated directory may have gained newer files.
            return (is_same_template or len(files) == len(old_files)) and _contains_copies(files, old_files)
        return (
            is_same_template
            or current.file_names == recorded.file_names
            or current.file_times == recorded.file_times
        )

    def _has_unmatched_partitions(self, source_name: str) -> bool:
        """Return whether a capture that recorded no origins read a file that `path` cannot have matched."""
        paths = self.project.spec.sources[source_name].path
        if not paths:
            return False
        keys = self.catalog.partitions.list_keys(source_name)
        suffixes = [_get_fixed_suffix(template) for template in get_path_templates(self.project, source_name)]
        unmatched_keys = [key for key in keys if not any(_matches_suffix(key, suffix) for suffix in suffixes)]
        if not unmatched_keys:
            return False
        files = self._list_existing_files(paths)
        current_keys = {get_uri_path(file.uri) for file in files}
        if not (unmatched_keys := [key for key in unmatched_keys if key not in current_keys]):
            return False
        old_files = self._list_existing_files(filter(os.path.isfile, unmatched_keys))
        if old_files:
            return not _contains_copies(files, old_files)
        return not {PurePosixPath(key).name for key in unmatched_keys} <= {file.name for file in files}

    def _describe_origin(self, source_name: str, files: Iterable[SourceFile]) -> Origin:
        return describe_origin(self.project, self.project_directory, source_name, files)

    def _list_existing_files(self, paths: Iterable[str]) -> list[SourceFile]:
        try:
            return list_files(paths, self.project_directory)
        except InputError:
            return []


def _get_fixed_suffix(template: str) -> str:
    """Return the end of a path that depends on no variable and not on the project's directory."""
    path = os.path.normpath(get_uri_path(strip_file_scheme(re.sub(r".*\$\{[^}]*\}[^/]*", "", template))))
    return re.sub(r"^(~[^/]*|\.\.?(?=/|$)|/)+", "", path)


def _matches_suffix(key: str, suffix: str) -> bool:
    path = PurePosixPath(key)
    return not suffix or any(
        candidate.full_match(f"**/{suffix}") or str(candidate).endswith(f"/{suffix}")
        for candidate in (path, *path.parents)
    )


def _contains_copies(files: Sequence[SourceFile], originals: Sequence[SourceFile]) -> bool:
    """Return whether each of `originals` has a copy among `files`."""
    if not Counter(file.size for file in originals) <= Counter(file.size for file in files):
        return False
    return Counter(map(_hash_file, originals)) <= Counter(map(_hash_file, files))


def _hash_file(file: SourceFile) -> tuple[int, bytes]:
    filesystem, path = resolve_filesystem(file.uri)
    with filesystem.open_input_file(path) as stream:
        digest = hashlib.sha256(stream.read(_SAMPLE_BYTES))
        stream.seek(max(stream.tell(), file.size - _SAMPLE_BYTES))
        digest.update(stream.read(_SAMPLE_BYTES))
    return file.size, digest.digest()
