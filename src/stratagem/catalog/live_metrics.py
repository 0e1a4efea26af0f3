"""The catalog's cache of live metrics."""

from typing import Any

import sqlalchemy as sa

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import live


class LiveMetricsRepository(Repository):
    """Caches each result, as JSON, by the fingerprint of the scores and of the capture that gave their labels."""

    def find_result(self, fingerprint: str) -> dict[str, Any] | None:
        result: dict[str, Any] | None = self._executor.fetch_scalar(
            sa.select(live.c.result).filter_by(fingerprint=fingerprint)
        )
        return result

    def create_result(self, fingerprint: str, result: dict[str, Any]) -> None:
        self._executor.insert_if_absent(live, [{"fingerprint": fingerprint, "result": result}])

    def delete_results(self) -> None:
        """Empty the cache."""
        self._executor.execute(live.delete())
