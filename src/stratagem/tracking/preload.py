"""The modules that MLflow imports on its first database access. Imports nothing heavy.

A process that forks workers imports them first, so that each worker does not. They are internal to MLflow, so they
are named only here; nothing in them is called.
"""

MLFLOW_TRACKING_MODULES = ("mlflow.store.tracking.sqlalchemy_store",)
MLFLOW_REGISTRY_MODULES = ("mlflow.store.model_registry.sqlalchemy_store",)
