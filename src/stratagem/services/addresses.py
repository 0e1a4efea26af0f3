"""Service endpoints, port allocation and readiness checks."""

import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class ServiceEndpoints:
    """The URLs of Airflow and MLflow, and the login that both accept."""

    airflow: str
    mlflow: str
    username: str
    password: str = field(repr=False)


def find_free_port(preferred: int = 0) -> int:
    """Return `preferred` if it is nonzero and free, and otherwise a port that the operating system assigns."""
    for port in filter(None, [preferred]):
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def is_listening(port: int) -> bool:
    """Return whether a process accepts TCP connections on the loopback `port`."""
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def create_local_client(url: str, **options: Any) -> httpx.Client:
    """Return a client for a plain HTTP service at `url`. It ignores proxy environment variables."""
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60, **options)


def is_responding(url: str, path: str) -> bool:
    """Return whether a GET request for `path` at `url` succeeds."""
    with suppress(httpx.TransportError), create_local_client(url) as client:
        return client.get(path).is_success
    return False
