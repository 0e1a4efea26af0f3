"""Runs a project's daily DAGs and an experiment through Airflow's REST API."""

from datetime import date, datetime

from stratagem.progress import report_progress
from stratagem.services import ServiceError, ServiceStack
from stratagem.services.client import AirflowClient, JsonObject
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

POLL_SECONDS = 0.5


class DemoRunner:
    """Triggers a project's DAGs in a running service stack, and waits for them."""

    def __init__(self, stack: ServiceStack, workspace: Workspace) -> None:
        self._stack, self._workspace, self._project_name = stack, workspace, workspace.project.spec.name
        self._airflow = AirflowClient(stack.endpoints)

    def run_snapshot(self, day: date) -> None:
        """Trigger the facts DAG for `day`, and wait for it and for the cohorts DAG run that it triggers."""
        self._airflow.unpause_dag(f"{self._project_name}_cohorts")
        facts_run = self._airflow.trigger_dag(f"{self._project_name}_facts", {"day": day.isoformat()})
        self.wait_for_run(facts_run)
        while not (
            cohorts_run := self._find_cohorts_run(day, datetime.fromisoformat(facts_run["run_after"]))
        ):
            self._stack.wait_and_check(POLL_SECONDS)
        self.wait_for_run(cohorts_run)

    def run_experiment(self, name: str) -> JsonObject:
        """Run the experiment's DAG, and return the run's summary with its Airflow and MLflow URLs."""
        dag_run = self._airflow.trigger_dag(f"{self._project_name}_{name}")
        # MLflow takes seconds to import, so it is imported while the DAG runs.
        from stratagem.workflows.experiment import links, summary

        self.wait_for_run(dag_run)
        run = Run.open(self._workspace, self._airflow.get_xcom(dag_run, "labels", "run_id"))
        pages = {
            "airflow": self._airflow.get_run_url(dag_run),
            "mlflow": self._stack.endpoints.mlflow + links.get_run_page(run),
        }
        return summary.summarize_run(run) | {"pages": pages}

    def _find_cohorts_run(self, day: date, after: datetime) -> JsonObject | None:
        for run in self._airflow.list_dag_runs(f"{self._project_name}_cohorts"):
            if run["partition_key"] == day.isoformat() and datetime.fromisoformat(run["queued_at"]) > after:
                return run
        return None

    def wait_for_run(self, run: JsonObject) -> None:
        """Wait until the DAG run ends, and report its progress. Raise `ServiceError` if it fails."""
        # A mapped task counts once, because its number of instances is not known at the start.
        task_ids = {task["task_id"] for task in self._airflow.list_task_instances(run)}
        with report_progress(f"Airflow runs {run['dag_id']}", len(task_ids)) as update_progress:
            while (state := self._airflow.get_run_state(run)) not in ("success", "failed"):
                pending_task_ids = {
                    task["task_id"]
                    for task in self._airflow.list_task_instances(run)
                    if task["state"] != "success"
                }
                update_progress(len(task_ids - pending_task_ids))
                self._stack.wait_and_check(POLL_SECONDS)
            if state == "failed":
                raise self._build_run_error(run)
            update_progress(len(task_ids))

    def _build_run_error(self, run: JsonObject) -> ServiceError:
        failed_tasks = [task for task in self._airflow.list_task_instances(run) if task["state"] == "failed"]
        reasons = {f"\n  {task['task_id']}: {task['state_reason'] or 'failed'}" for task in failed_tasks}
        log_directory = (
            self._stack.log_directory / "tasks" / f"dag_id={run['dag_id']}" / f"run_id={run['dag_run_id']}"
        )
        return ServiceError(
            f"{run['dag_id']} failed.{''.join(sorted(reasons))}\nIts logs are in {log_directory}"
        )
