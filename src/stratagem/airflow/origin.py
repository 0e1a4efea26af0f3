"""The tags that associate an experiment run with the DAG run that started it. Does not import Airflow."""


def build_origin_tags(dag_id: str, run_id: str, first_task_id: str | None = None) -> dict[str, str]:
    """Return the origin tags. Without `first_task_id`, they match every experiment in the DAG run."""
    tags = {"airflow.dag_id": dag_id, "airflow.run_id": run_id}
    return tags | {"airflow.task_id": first_task_id} if first_task_id else tags
