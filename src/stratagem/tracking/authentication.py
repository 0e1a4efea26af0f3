"""HTTP Basic authentication for MLflow's server, with protection against cross-origin requests."""

import secrets
from base64 import b64encode

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

LOGIN_VARIABLE = "STRATAGEM_MLFLOW_LOGIN"
"""The environment variable from which the server reads its `username:password`."""


class BasicAuthMiddleware:
    """Requires `login`, given as `username:password`, on every route except the health check."""

    def __init__(self, app: ASGIApp, login: str) -> None:
        self._app = app
        self._expected_credentials = b64encode(login.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = None if scope["type"] == "lifespan" else self._check_request(scope)
        await (rejection or self._app)(scope, receive, send)

    def _check_request(self, scope: Scope) -> Response | None:
        """Return the response that rejects the request, or None if it is allowed."""
        method, headers = scope.get("method"), Headers(scope=scope)
        if method in ("GET", "HEAD") and scope["path"] == "/health":
            return None
        is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if _is_cross_origin(headers) and not is_link:
            return PlainTextResponse("MLflow does not accept cross-origin requests.", 403)
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and secrets.compare_digest(
            credentials.encode(), self._expected_credentials
        ):
            return None
        return PlainTextResponse(
            "MLflow requires the same login as Airflow. "
            "For MLflow's client, set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.",
            401,
            {"WWW-Authenticate": 'Basic realm="MLflow", charset="UTF-8"'},
        )


def _is_cross_origin(headers: Headers) -> bool:
    """Return whether a page of another origin sent the request, to which a browser adds its cached credentials.

    MLflow's own check trusts every port of localhost, where any account on the machine can serve a page.
    """
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
