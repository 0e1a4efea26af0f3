"""The Airflow plugin, registered as an entry point. Every Airflow process loads it, so its imports are minimal."""

from typing import Any
from urllib.parse import quote

from airflow.sdk.plugins_manager import AirflowPlugin

from stratagem.airflow.urls import URL_PREFIX, get_root_path

# The icon is inline, because every route of the page requires a login. Its colours are visible in both themes,
# selected or not.
_ICON = """<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" stroke-width="3.5" stroke-linecap="round">
<path stroke="#5b9cea" d="M3 5h18"/><path stroke="#35b89a" d="M6 12h12"/><path stroke="#ee8f3f" d="M9 19h6"/></svg>"""


class StratagemPlugin(AirflowPlugin):
    name = "stratagem"

    external_views = [  # noqa: RUF012
        {
            "name": "Stratagem",
            "href": f"{get_root_path()}{URL_PREFIX}/",
            "url_route": "stratagem",
            "destination": "nav",
            "nav_top_level": True,
            "icon": f"data:image/svg+xml,{quote(_ICON)}",
        }
    ]

    @property
    def fastapi_apps(self) -> list[Any]:  # type: ignore[override]
        """The page's application. Only the API server reads this property, so only it imports the page."""
        from stratagem.airflow.page.app import app

        return [{"name": "Stratagem", "app": app, "url_prefix": URL_PREFIX}]
