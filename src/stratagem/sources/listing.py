"""Expands a source's paths into files, and detects their formats."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Literal

from pyarrow.fs import FileSelector, FileType

from stratagem.errors import InputError
from stratagem.spec.settings import resolve_path
from stratagem.storage.uris import is_local, resolve_filesystem, strip_file_scheme

type FileFormat = Literal["csv", "excel", "parquet", "json"]

_FORMAT_BY_SUFFIX: dict[str, FileFormat] = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
}
_IGNORED_PREFIXES = (".", "_", "~$")
"""The name prefixes of marker files, checksum files and Excel's lock files."""


@dataclass(frozen=True)
class SourceFile:
    """One file of a source. `size` is in bytes."""

    uri: str
    root: str
    """The directory that was searched. Subdirectories such as `day=2024-03-31` are partition columns."""
    size: int
    modified_ns: int | None

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def format(self) -> FileFormat:
        return _detect_file_format(self.name) or "csv"


def list_files(paths: Iterable[str], base_directory: Path) -> list[SourceFile]:
    """Return the files that `paths` match, sorted by URI.

    Args:
        paths: Local paths or URIs, each a file, a directory or a glob.
        base_directory: The base of relative paths.

    Raises:
        InputError: A path cannot be listed, or matches no file.
    """
    files_by_uri: dict[str, SourceFile] = {}
    for path in map(strip_file_scheme, paths):
        try:
            files = _expand_path(str(Path(path).expanduser()) if is_local(path) else path, base_directory)
        except OSError as error:
            raise InputError(f"cannot list {path}: {error}") from None
        if not files:
            raise InputError(
                f"no file matches {resolve_path(path, base_directory)}. Check the path; "
                f"a relative one starts from {base_directory}."
            )
        files_by_uri |= {file.uri: file for file in files}
    return [files_by_uri[uri] for uri in sorted(files_by_uri)]


def _expand_path(path: str, base_directory: Path) -> list[SourceFile]:
    parts = path.rstrip("/").split("/")
    literal_count = next((index for index, part in enumerate(parts) if re.search(r"[*?[]", part)), len(parts))
    if Path(resolve_path(path, base_directory)).exists():
        literal_count = len(parts)
    root, pattern = resolve_path("/".join(parts[:literal_count]), base_directory), parts[literal_count:]
    filesystem, root_path = resolve_filesystem(root)
    info = filesystem.get_file_info(root_path)
    if info.type == FileType.File:
        return [SourceFile(root, root.rpartition("/")[0], info.size, info.mtime_ns)]
    is_recursive = len(pattern) != 1 or pattern == ["**"]
    matching_files = []
    for info in filesystem.get_file_info(
        FileSelector(root_path, allow_not_found=True, recursive=is_recursive)
    ):
        relative_parts = PurePosixPath(info.path).relative_to(root_path).parts
        if any(part.startswith(_IGNORED_PREFIXES) for part in relative_parts):
            continue
        if info.type == FileType.File and (
            _match_glob(relative_parts, pattern) if pattern else _detect_file_format(info.base_name)
        ):
            matching_files.append(
                SourceFile("/".join([root, *relative_parts]), root, info.size, info.mtime_ns)
            )
        elif info.type == FileType.Directory and pattern and _match_glob(relative_parts, pattern):
            nested_files = _expand_path("/".join([root, *relative_parts]), base_directory)
            matching_files += [replace(file, root=root) for file in nested_files]
    return matching_files


def _match_glob(parts: tuple[str, ...], pattern: list[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if pattern[0] == "**":
        return any(_match_glob(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return fnmatchcase(parts[0], pattern[0]) and _match_glob(parts[1:], pattern[1:])


def _detect_file_format(name: str) -> FileFormat | None:
    return _FORMAT_BY_SUFFIX.get(PurePosixPath(re.sub(r"\.(gz|zst)$", "", name.lower())).suffix)
