"""Operators for an experiment's steps. The only state that they share through Airflow is the run id."""

import sys
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowTaskTimeout

from stratagem.airflow import runs
from stratagem.airflow.task_process import open_task_workspace, task_logger
from stratagem.airflow.urls import get_airflow_url, get_report_page
from stratagem.errors import InputError
from stratagem.spec.document import OVERRIDE_LOCATION, parse_value

if TYPE_CHECKING:
    from stratagem.workflows.experiment.run import Run
    from stratagem.workspace import Workspace


class MlflowLink(BaseOperatorLink):
    name = "MLflow run"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        from stratagem.workflows.experiment.links import get_run_url

        return (operator.experiment_run and get_run_url(operator.experiment_run)) or ""


class ReportLink(BaseOperatorLink):
    """A link to the report on the Stratagem page, which needs no MLflow server and explains a missing report."""

    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        run: Run | None = operator.experiment_run
        return get_airflow_url() + get_report_page(run.workspace.project.spec.name, run.id) if run else ""


class _BaseRunOperator(BaseOperator):
    operator_extra_links = (MlflowLink(), ReportLink())
    custom_operator_name = "Stratagem"
    experiment_run: Run | None = None

    def __init__(
        self, *, directory: str, override_location: str, first_task_id: str | None = None, **kwargs: Any
    ) -> None:
        """Initialize the operator.

        Args:
            directory: The project directory.
            override_location: The `place` to report for an invalid override, such as "trigger form".
            first_task_id: The id of the task that starts the experiment run. Defaults to this task.
            **kwargs: Arguments for `BaseOperator`.
        """
        super().__init__(**kwargs)
        self.directory = directory
        self.override_location = override_location
        self.first_task_id = first_task_id or self.task_id

    def execute(self, context: Context) -> Any:
        try:
            with open_task_workspace(Path(self.directory)) as workspace:
                self.experiment_run = run = self.open_run(workspace, context)
                # Airflow stores extra links only when the task ends, but users need them while it runs.
                for link in self.operator_extra_links:
                    context["ti"].xcom_push(link.xcom_key, link.get_link(self, ti_key=context["ti"]))
                return self.execute_step(run, context)
        except InputError as error:
            error.mistakes = [
                replace(issue, place=self.override_location) if issue.place == OVERRIDE_LOCATION else issue
                for issue in error.mistakes
            ]
            raise

    def on_kill(self) -> None:
        """Exit the process. Airflow's SIGTERM handler only calls this method, and would wait another minute."""
        if not isinstance(sys.exception(), AirflowTaskTimeout):
            sys.exit("Airflow stopped the task.")

    def open_run(self, workspace: Workspace, context: Context) -> Run:
        """Return the experiment run that this task works on."""
        return runs.resume_experiment_run(workspace, self.first_task_id, context)

    @abstractmethod
    def execute_step(self, run: Run, context: Context) -> Any: ...


class Step(_BaseRunOperator):
    """Runs one step of the experiment."""

    def __init__(self, *, step: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step

    def execute_step(self, run: Run, context: Context) -> Any:
        from stratagem.workflows.experiment.runner import run_step

        run_step(run, self.step)


class Labels(Step):
    """Starts the experiment run, and runs its first step."""

    template_fields = ("overrides",)

    def __init__(self, *, experiment: str, overrides: dict[str, Any] | None, **kwargs: Any) -> None:
        super().__init__(step="labels", **kwargs)
        self.experiment, self.overrides = experiment, overrides

    def open_run(self, workspace: Workspace, context: Context) -> Run:
        from stratagem.workflows.experiment.links import get_run_url

        overrides = self.overrides and {
            key: _parse_rendered_number(value) for key, value in self.overrides.items()
        }
        run = runs.start_experiment_run(workspace, self.experiment, overrides, context)
        task_logger.info("The run is %s", get_run_url(run) or run.id)
        return run


def _parse_rendered_number(value: Any) -> Any:
    """Return `value` as a number if it is numeric text, since templates render numbers as strings."""
    return (
        number if isinstance(value, str) and isinstance(number := parse_value(value), int | float) else value
    )


class CreateStudy(_BaseRunOperator):
    """Creates the Optuna study, and returns one index for each worker task."""

    def execute_step(self, run: Run, context: Context) -> list[int]:
        from stratagem.workflows.experiment.runner import create_study

        return list(range(create_study(run)))


class Worker(_BaseRunOperator):
    """Runs trials of the study."""

    def __init__(self, *, index: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.index = index

    def open_run(self, workspace: Workspace, context: Context) -> Run:
        """Return the run without resuming it, since another worker may have just failed it."""
        return runs.get_experiment_run(workspace, self.first_task_id, context)

    def execute_step(self, run: Run, context: Context) -> None:
        from stratagem.workflows.experiment.runner import run_worker

        run_worker(run, self.index)


class Register(Step):
    """Runs the last step, and publishes the gate's result."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(step="register", **kwargs)

    def execute_step(self, run: Run, context: Context) -> dict[str, Any]:
        """Return the gate's result, and attach it to the model's asset event for downstream DAGs."""
        from stratagem.workflows.experiment.model_outputs import RegisterOutput

        super().execute_step(run, context)
        register_output = run.get_output(RegisterOutput)
        gate_result: dict[str, Any] = {"run_id": run.id, "passed": register_output.passed}
        gate_result |= register_output.model_dump(include={"model_uri", "version", "alias"})
        context["outlet_events"][self.outlets[0]].extra = gate_result
        return gate_result
