"""Compares a capture with the project's current definitions. Imports nothing heavy."""

import re
from datetime import date

from stratagem.catalog.captures import Capture
from stratagem.catalog.catalog import Catalog
from stratagem.errors import InputError
from stratagem.spec.document import Document
from stratagem.spec.project import ProjectSpec


def get_latest_captures(catalog: Catalog, project: Document[ProjectSpec]) -> dict[str, Capture]:
    """Return the latest capture of each captured source that has one, by source name.

    Raises:
        InputError: If a source's facts were captured with other semantics than `project` now defines.
    """
    captures = {}
    for name in project.spec.captured_sources:
        if capture := catalog.captures.find_capture(name):
            require_same_semantics(project, capture)
            captures[name] = capture
    return captures


def is_capture_current(project: ProjectSpec, capture: Capture, day: date) -> bool:
    """Return whether capturing up to `day` could add nothing to `capture`."""
    has_same_cohorts = capture.cohorts in (None, project.fingerprint_cohorts())
    return day <= capture.frontier and has_same_cohorts and not project.sources[capture.source].is_state


def require_same_semantics(project: Document[ProjectSpec], capture: Capture) -> None:
    """Raise `InputError` if a setting that defines the facts, such as `user`, has changed since `capture`."""
    spec = project.spec
    for key, value in spec.sources[capture.source].get_fact_semantics(spec.timezone).items():
        if capture.meaning[key] != value:
            with project.locate_issues(*([key] if key == "timezone" else ["sources", capture.source, key])):
                # An expression may hold a secret, such as a salt from the environment.
                is_printable = key == "timezone" or re.fullmatch(r"[\w `.-]*", str(capture.meaning[key]))
                setting = (
                    f"`{key}: {capture.meaning[key]}`" if is_printable else f"another `{key}` expression"
                )
                raise InputError(
                    f"the facts of `{capture.source}` were captured with {setting}. "
                    "Restore that, or run `stratagem snapshot --rebuild`."
                )
