"""Infers a source's name and `path`. The path should match future files of the table, and no other table's."""

import glob
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from stratagem.errors import InputError
from stratagem.sources.listing import SourceFile, list_files
from stratagem.spec.settings import resolve_path

_MONTH_PATTERN = re.compile(
    r"(?<![^\W\d_])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)(?![^\W\d_])",
    re.IGNORECASE,
)


def get_series_key(uri: str) -> str:
    """Return `uri` without its counters, dates, hashes and partition values, to group a series of files."""
    return re.sub(r"=[^/]*(?=/)|[\da-f-]{32,}|\.(gz|zst)$|[^\w/]|[\d_]", "", _MONTH_PATTERN.sub("", uri))


def infer_source_paths(
    files: Sequence[SourceFile], files_by_path: Mapping[str, Sequence[SourceFile]], project_directory: Path
) -> list[str]:
    """Return one path or glob that matches exactly `files` or, if there is none, the path of each file.

    Args:
        files: The files of one table.
        files_by_path: The files that each path on the command line matches.
        project_directory: The directory that the returned paths are relative to.
    """
    uris = {file.uri for file in files}
    is_absolute = all(Path(path).expanduser().is_absolute() for path in files_by_path)

    def format_path(location: str) -> str:
        is_inside = Path(location).is_relative_to(project_directory)
        if "://" in location or (is_absolute and not is_inside):
            return location
        path = os.path.relpath(location, project_directory)
        return f"./{path}" if path.startswith("~") else path

    def iter_candidates() -> Iterator[str]:
        for path, matched_files in files_by_path.items():
            location = resolve_path(path, Path.cwd())
            # A directory that contains the project would also match unrelated files written there later.
            if {file.uri for file in matched_files} == uris and not project_directory.is_relative_to(
                location
            ):
                yield format_path(location)
        directory, prefix, extension = _find_common_path_parts(files)
        if Path(directory) != project_directory or (prefix and len(files) > 1):
            if any(file.uri.rpartition("/")[0] != directory for file in files):
                if not project_directory.is_relative_to(directory):
                    yield format_path(directory)
            elif len(files) > 1 or directory != files[0].root:
                name_pattern = f"{glob.escape(prefix)}*{glob.escape(extension)}"
                yield f"{glob.escape(format_path(directory))}/{name_pattern}".removeprefix("./")

    for candidate in iter_candidates():
        with suppress(InputError):
            if {file.uri for file in list_files([candidate], project_directory)} == uris:
                return [candidate]
    return [format_path(file.uri) for file in files]


def infer_source_name(files: Sequence[SourceFile], used_names: Collection[str]) -> str:
    """Return a name that is not in `used_names`, from the common prefix of `files` or else their directory."""
    directory, prefix, _ = _find_common_path_parts(files)
    is_descriptive = re.search(r"[^\W\d_]{2}", prefix) and not re.fullmatch(r"(part|data)[\W_]*", prefix)
    return make_identifier(prefix if is_descriptive else directory.rpartition("/")[2], "events", used_names)


def make_identifier(text: str, default: str, used_names: Collection[str] = ()) -> str:
    """Return `text` as a valid name for a project, source, attribute or experiment.

    Args:
        text: Any text.
        default: The name to use if `text` has no usable characters.
        used_names: Names to avoid, by appending a numeric suffix.
    """
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    name = re.sub(r"^[\d_]+", "", re.sub(r"[^a-z\d]+", "_", ascii_text))[:40].rstrip("_") or default
    return next(
        candidate
        for candidate in (name, *(f"{name}_{suffix}" for suffix in range(2, len(used_names) + 3)))
        if candidate not in used_names
    )


def _find_common_path_parts(files: Sequence[SourceFile]) -> tuple[str, str, str]:
    """Return the files' common directory, common name prefix before any digit or month, and extension."""
    directory_parts = _find_common_prefix([file.uri.split("/")[:-1] for file in files])
    while "=" in directory_parts[-1] and "/".join(directory_parts) != files[0].root:
        directory_parts = directory_parts[:-1]
    prefix = re.split(
        r"[\d.]", "".join(_find_common_prefix([_MONTH_PATTERN.sub("0", file.name) for file in files]))
    )[0]
    extension = re.search(r"(\.\w+)?(\.gz|\.zst)?$", files[0].name)
    return "/".join(directory_parts), prefix, extension[0] if extension else ""


def _find_common_prefix(sequences: Sequence[Sequence[str]]) -> list[str]:
    return [
        items[0] for items in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))
    ]
