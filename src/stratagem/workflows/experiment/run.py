"""`Run`, through which the steps of an experiment read their inputs, and `Step`. Imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from stratagem.catalog.runs import Pin, RunMark
from stratagem.catalog.steps import StepOutput
from stratagem.errors import InputError
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.project import ProjectSpec
from stratagem.workflows.experiment.model_outputs import TrainOutput
from stratagem.workflows.experiment.step_outputs import list_step_directories
from stratagem.workspace import Workspace


@dataclass(frozen=True)
class Run:
    """A run of an experiment, with the workspace in which it executes."""

    workspace: Workspace
    id: str
    """Also the id of its run in MLflow."""
    name: str
    """The name of the experiment."""
    pin: Pin

    @classmethod
    def open(cls, workspace: Workspace, run_id: str) -> Self:
        """Return the run whose id is `run_id`, or starts with it.

        Raises:
            InputError: If no run matches, or more than one does.
        """
        matches = workspace.catalog.runs.list_runs(id_prefix=run_id)
        if len(matches) != 1:
            problem = "More than one run starts with" if matches else "There is no run"
            raise InputError(f"{problem} `{run_id}`. `stratagem status` lists the runs.")
        [record] = matches
        return cls(workspace, record.id, record.experiment, workspace.catalog.runs.get_pin(record.id))

    @property
    def project(self) -> ProjectSpec:
        return self.pin.project.spec

    @property
    def experiment(self) -> ExperimentSpec:
        return self.pin.experiment.spec

    def has_failed(self) -> bool:
        record = self.workspace.catalog.runs.find_run(self.id)
        return record is not None and record.state == "failed"

    def require_data(self) -> None:
        """Raise `InputError` if the run was pruned, or if the store lacks the inputs that it pins."""
        if self.workspace.catalog.runs.has_mark(self.id, RunMark.PRUNED):
            raise InputError(f"Run {self.id} was pruned, so its data is gone. Run `{self.name}` again.")
        if self.workspace.missing_directories.paths:
            self._require_directories(self._get_input_paths())

    def get_output[Output: StepOutput](self, output_type: type[Output]) -> Output:
        """Return the output of an earlier step of this run.

        Raises:
            InputError: If that step has not finished, or its model's files are missing.
        """
        if (output := self.workspace.catalog.steps.find_output(self.id, output_type)) is None:
            self.require_data()
            raise InputError(
                f"Run {self.id} has not finished its `{output_type.step}` step. Run that step first."
            )
        # The store checks each table when it is read, but a model's file is opened directly.
        if output_type is TrainOutput:
            self._require_directories(output.list_directories())
        return output

    def require_outputs(self) -> None:
        """Raise `MissingDataError` if the store lacks what a finished step of this run wrote."""
        if self.workspace.missing_directories.paths:
            steps = self.workspace.catalog.steps.list_steps([self.id])
            self._require_directories({path for step in steps for path in list_step_directories(step)})

    def _get_input_paths(self) -> set[str]:
        """Return the directories of the facts and the copies that the pin refers to."""
        paths = {copy.table.path for copy in self.pin.copies.values()}
        for source, number in self.pin.captures.items():
            paths |= self.workspace.catalog.batches.list_paths(source, number)
        return paths

    def _require_directories(self, paths: set[str]) -> None:
        remedy = (
            f"Run {self.id} needs them. Restore the files, or start a new run: `stratagem run {self.name}`."
        )
        self.workspace.require_directories(paths, remedy)


@dataclass(frozen=True)
class Step[Output: StepOutput]:
    """The definition of a step. Each step's module has one, named `STEP`.

    A validation issue that `compute` raises is located in the experiment's file.
    """

    output_type: type[Output]
    compute: Callable[[Run], Output]
    record: Callable[[Run, Output], None]
    """Reports the output to MLflow, whether computed or reused. A retry may call it again."""
