"""Runs Airflow, MLflow and Spark for one project on the loopback interface."""

from stratagem.services.addresses import ServiceEndpoints
from stratagem.services.processes import ServiceError
from stratagem.services.stack import ServiceStack, run_services

__all__ = ["ServiceEndpoints", "ServiceError", "ServiceStack", "run_services"]
