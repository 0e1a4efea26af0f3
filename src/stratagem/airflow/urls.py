"""URLs and paths in Airflow's UI."""

import os
from urllib.parse import quote, urlsplit

from airflow.sdk.configuration import conf

URL_PREFIX = "/stratagem"
"""The path prefix of the Stratagem page's routes."""


def get_airflow_url() -> str:
    """Return the base URL of Airflow's UI, or an empty string if none is configured.

    With an empty base URL, links are relative and work only inside Airflow's UI.
    """
    url = os.environ.get("STRATAGEM_AIRFLOW_UI") or conf.get("api", "base_url", fallback="") or ""
    return url.rstrip("/")


def get_root_path() -> str:
    """Return the path prefix under which Airflow is served, which is usually empty."""
    return urlsplit(get_airflow_url()).path


def get_dag_run_page(dag_id: str, run_id: str) -> str:
    """Return the path of a DAG run's page, relative to the base URL."""
    return f"/dags/{dag_id}/runs/{quote(run_id, safe='')}"


def get_report_page(project: str, run_id: str) -> str:
    """Return the path of an experiment run's report, relative to the base URL."""
    return f"{URL_PREFIX}/projects/{project}/runs/{run_id}/report"
