"""A project's Airflow DAGs, and its page in Airflow's UI.

Every DAG parse imports this package, so workflows are imported only inside tasks. Every Airflow process imports it
for the plugin, so the DAG modules are also imported lazily.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stratagem.airflow.dags import build_dags, experiment_group

__all__ = ["build_dags", "experiment_group"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'stratagem.airflow' has no attribute {name!r}")
    return getattr(import_module("stratagem.airflow.dags"), name)
