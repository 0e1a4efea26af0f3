"""From raw user events to a tuned, tested and registered model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stratagem.errors import ConflictError, InputError

if TYPE_CHECKING:
    from stratagem.project import Project
    from stratagem.sampling import Segment, each, stratify

__all__ = ["ConflictError", "InputError", "Project", "Segment", "each", "stratify"]

# These names are imported lazily, so that a DAG file or `--help` does not import Spark.
_MODULE_BY_NAME = {"Project": "project", "Segment": "sampling", "each": "sampling", "stratify": "sampling"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'stratagem' has no attribute {name!r}")
    return getattr(import_module(f"stratagem.{_MODULE_BY_NAME[name]}"), name)
