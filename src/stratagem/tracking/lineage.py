"""Describes tables and source captures as MLflow data sets. Only metadata is logged; the rows stay in the store."""

import json
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Dataset

from stratagem.catalog.captures import Capture
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.storage.store import Store, TableRef
from stratagem.storage.uris import is_local, to_url


def compute_table_digest(table: TableRef) -> str:
    return compute_fingerprint(table)[:8]


def build_capture_dataset(source_name: str, capture: Capture, origin: Mapping[str, Any]) -> Dataset:
    """Describe one capture of a source. `origin` holds the source's `path`, `table` or `sql`."""
    return Dataset(
        name=source_name,
        digest=f"{capture.frontier} #{capture.number}",
        source_type="code",
        source=json.dumps({"tags": origin}),
        schema=_serialize_schema({column.name: column.type for column in capture.columns}),
        profile=json.dumps(
            {"num_rows": capture.tally.facts}
            | capture.model_dump(mode="json", include={"number", "frontier", "earliest", "newest"})
        ),
    )


def build_table_dataset(store: Store, name: str, table: TableRef, profile: Mapping[str, Any]) -> Dataset:
    """Describe a table in `store`. MLflow's UI displays `profile` as JSON."""
    location = store.get_uri(table.path)
    uri = location if is_local(location) else to_url(location)
    return Dataset(
        name=name,
        digest=compute_table_digest(table),
        source_type="local" if is_local(location) else uri.partition("://")[0],
        source=json.dumps({"uri": uri}),
        schema=_serialize_schema(
            {field["name"]: field["type"] for field in json.loads(table.columns)["fields"]}
        ),
        profile=json.dumps(profile),
    )


def _serialize_schema(spark_types: Mapping[str, Any]) -> str:
    """Return MLflow's JSON for a schema. In Spark's JSON, a nested type is an object with its name under `type`."""
    columns = [
        {
            "name": name,
            "type": spark_type if isinstance(spark_type, str) else spark_type["type"],
            "required": False,
        }
        for name, spark_type in spark_types.items()
    ]
    return json.dumps({"mlflow_colspec": columns})
