"""Describes where a source's rows are read from, in the form that a capture records. Does not import Spark."""

import os
from collections.abc import Iterable
from pathlib import Path

from stratagem.catalog.captures import Origin
from stratagem.sources.listing import SourceFile
from stratagem.spec.document import Document
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.project import ProjectSpec
from stratagem.spec.settings import resolve_path
from stratagem.spec.url import Url
from stratagem.storage.uris import is_local, strip_file_scheme


def describe_origin(
    project: Document[ProjectSpec], project_directory: Path, source_name: str, files: Iterable[SourceFile]
) -> Origin:
    """Return the origin of the source whose `path` matches `files`."""
    spec, files = project.spec.sources[source_name], list(files)
    url = Url.parse(spec.url or "")
    return Origin(
        reading=spec.fingerprint_read_options(),
        # A server's address and login may change while its data stays the same.
        table=compute_fingerprint(spec.table, url and url.location.partition("/")[2]),
        paths=tuple(sorted(_normalize_path(path, project_directory) for path in spec.path or ())),
        path_templates=get_path_templates(project, source_name),
        file_names=compute_fingerprint(sorted((file.name, file.size) for file in files)),
        file_times=compute_fingerprint(sorted((file.size, file.modified_ns or 0) for file in files)),
    )


def get_path_templates(project: Document[ProjectSpec], source_name: str) -> tuple[str, ...]:
    """Return the source's paths as the project file has them, with their variables unexpanded."""
    paths = list(project.spec.sources[source_name].path or ())
    for key, template in project.variables:
        if tuple(key[:3]) == ("sources", source_name, "path"):
            paths[int(key[3]) if key[3:] else 0] = template
    return tuple(sorted(paths))


def _normalize_path(path: str, project_directory: Path) -> str:
    """Return a path that is the same after the project's directory has moved."""
    path = strip_file_scheme(path)
    if not is_local(path):
        return path.rstrip("/")
    absolute_path = Path(resolve_path(path, project_directory))
    if absolute_path.is_relative_to(project_directory):
        return str(absolute_path.relative_to(project_directory))
    return os.path.normpath(path)
