"""The links to a run in MLflow's UI and in Airflow's. Imports nothing heavy.

A page is a path to append to the server's address. A URL includes the address, and is None if that is unknown.
"""

from stratagem.tracking import links
from stratagem.workflows.experiment.run import Run


def get_run_list_page(run: Run) -> str:
    """Return the page that lists the runs of the experiment of `run`."""
    return links.format_run_list_page(run.pin.mlflow_experiment)


def get_run_page(run: Run) -> str:
    return links.format_run_page(run.pin.mlflow_experiment, run.id)


def get_report_artifact_page(run: Run) -> str:
    return links.format_run_page(run.pin.mlflow_experiment, run.id, links.REPORT_ARTIFACT)


def get_run_url(run: Run) -> str | None:
    address = links.get_mlflow_address(run.workspace.settings)
    return address and address + get_run_page(run)


def get_airflow_url(run: Run) -> str | None:
    """Return the URL of the Airflow DAG run that started `run`, if one did."""
    return run.pin.origin.get("airflow.url")
