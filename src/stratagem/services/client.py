"""A minimal client for Airflow's REST API."""

from datetime import datetime
from functools import cached_property
from typing import Any
from urllib.parse import quote

import httpx

from stratagem.services.addresses import ServiceEndpoints, create_local_client, is_responding

type JsonObject = dict[str, Any]


class AirflowClient:
    def __init__(self, endpoints: ServiceEndpoints) -> None:
        self._endpoints = endpoints

    @cached_property
    def _client(self) -> httpx.Client:
        login = {"username": self._endpoints.username, "password": self._endpoints.password}
        with create_local_client(self._endpoints.airflow) as client:
            token = client.post("/auth/token", json=login).raise_for_status().json()["access_token"]
        return create_local_client(
            f"{self._endpoints.airflow}/api/v2", headers={"Authorization": f"Bearer {token}"}
        )

    def send_request(
        self, method: str, path: str, body: JsonObject | None = None, **query: Any
    ) -> JsonObject:
        """Send an authenticated request to `path` under `/api/v2`, and return the JSON response.

        Raises:
            httpx.HTTPStatusError: The response has an error status.
        """
        response: JsonObject = (
            self._client.request(method, path, json=body, params=query).raise_for_status().json()
        )
        return response

    def is_responding(self) -> bool:
        return is_responding(self._endpoints.airflow, "/api/v2/version")

    def has_scheduled_since(self, timestamp: datetime) -> bool:
        """Return whether the scheduler has sent a heartbeat after `timestamp`."""
        scheduler = self.send_request("GET", "/monitor/health")["scheduler"]
        return _is_after(scheduler["latest_scheduler_heartbeat"], timestamp)

    def has_parsed_since(self, timestamp: datetime) -> bool:
        """Return whether the DAG processor has parsed a file, successfully or not, after `timestamp`."""
        parse_times = [dag["last_parsed_time"] for dag in self.send_request("GET", "/dags")["dags"]]
        parse_times += [
            error["timestamp"] for error in self.send_request("GET", "/importErrors")["import_errors"]
        ]
        return any(_is_after(iso_time, timestamp) for iso_time in parse_times)

    def unpause_dag(self, dag_id: str) -> None:
        self.send_request("PATCH", f"/dags/{dag_id}", {"is_paused": False}, update_mask="is_paused")

    def trigger_dag(self, dag_id: str, conf: JsonObject | None = None) -> JsonObject:
        """Unpause the DAG, start a run with `conf`, and return the DAG run."""
        self.unpause_dag(dag_id)
        return self.send_request(
            "POST", f"/dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf or {}}
        )

    def list_dag_runs(self, dag_id: str) -> list[JsonObject]:
        """Return the DAG's latest runs, newest first."""
        return list(self.send_request("GET", f"/dags/{dag_id}/dagRuns", order_by="-id")["dag_runs"])

    def get_run_state(self, run: JsonObject) -> str:
        return str(self.send_request("GET", _get_dag_run_path(run))["state"])

    def list_task_instances(self, run: JsonObject) -> list[JsonObject]:
        return list(
            self.send_request("GET", f"{_get_dag_run_path(run)}/taskInstances", limit=100)["task_instances"]
        )

    def get_xcom(self, run: JsonObject, task_id: str, key: str) -> Any:
        return self.send_request(
            "GET", f"{_get_dag_run_path(run)}/taskInstances/{task_id}/xcomEntries/{key}"
        )["value"]

    def get_run_url(self, run: JsonObject) -> str:
        return f"{self._endpoints.airflow}/dags/{run['dag_id']}/runs/{quote(run['dag_run_id'], safe='')}"


def _get_dag_run_path(run: JsonObject) -> str:
    return f"/dags/{run['dag_id']}/dagRuns/{quote(run['dag_run_id'], safe='')}"


def _is_after(iso_time: str | None, threshold: datetime) -> bool:
    return iso_time is not None and datetime.fromisoformat(iso_time) > threshold
