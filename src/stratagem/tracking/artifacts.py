"""Serializes the files and tables that are logged as a run's artifacts."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML


def serialize_artifact(path: str, content: Any) -> bytes:
    """Return bytes unchanged, text as UTF-8, and any other value as YAML if `path` ends in `.yaml`, else JSON."""
    if isinstance(content, bytes):
        return content
    if not isinstance(content, str):
        value = to_jsonable_python(content, inf_nan_mode="null")
        content = dump_yaml(value) if path.endswith(".yaml") else json.dumps(value, indent=2)
    return str(content).encode()


def to_table_artifact(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return `rows` in the JSON layout that MLflow's UI displays as a table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return {"columns": columns, "data": [[row.get(name) for name in columns] for row in rows]}


def dump_yaml(value: Any) -> str:
    stream = io.StringIO()
    YAML().dump(value, stream)
    return stream.getvalue()
