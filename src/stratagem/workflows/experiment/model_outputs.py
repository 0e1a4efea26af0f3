"""The outputs of the steps from `tune` to `register`. Imports nothing heavy."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from stratagem.catalog.scores import ModelAlias
from stratagem.catalog.steps import StepOutput
from stratagem.evaluation.results import Curve, Evaluation, GateCheck
from stratagem.spec.equivalence import is_equivalent
from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.model import TaskName
from stratagem.storage.references import ModelUri, StorePath
from stratagem.storage.store import TableRef
from stratagem.tuning.trial import Trial

type EngineName = Literal["local", "spark"]


class TuneOutput(StepOutput):
    step: ClassVar[str] = "tune"

    study: str
    """The name of the Optuna study, which is the id of the run that did the search."""
    metric: str
    trials: list[Trial]
    best: Trial
    importances: dict[str, float] = Field(default_factory=dict)
    """Each parameter's relative importance for the trials' scores."""
    engine: EngineName = "local"
    """The engine that ran the search. It also trains and evaluates the model."""
    slots: int | None = None
    """The cluster's task slots when the search began. LightGBM's trees depend on the number of tasks."""


class Provenance(BaseModel, frozen=True):
    """Stored in a logged model's manifest: its feature definitions, its label and its training data."""

    features: list[str]
    measures: dict[str, MeasureSpec]
    label: LabelSpec
    task: TaskName
    classes: list[Any]
    learned_until: datetime | None
    """When the last of its training labels became known."""
    test_from: datetime | None
    table: TableRef
    """The working table of its run."""
    engine: EngineName = "local"
    """The engine that trained the model, and can therefore read `table`."""

    def has_same_label(self, other: Provenance) -> bool:
        return (self.task, self.classes) == (other.task, other.classes) and is_equivalent(
            self.label, other.label
        )


class TrainOutput(StepOutput):
    step: ClassVar[str] = "train"

    model: StorePath
    """The path of the model's file in the store."""
    control: StorePath | None
    """The path of a model fitted on a random sample of the same size, if stratification dropped any rows."""
    baseline: list[Any]
    """The best constant prediction, as one row."""
    provenance: Provenance


class ChampionComparison(BaseModel, frozen=True):
    """The comparison of the run's model with the champion."""

    version: str
    run_id: str | None = None
    """The id of the run that trained the champion."""
    evaluation: Evaluation | None = None
    """Computed on the test examples that the champion never trained on."""
    not_comparable: str | None = None
    """Why there is no evaluation."""


class EvaluateOutput(StepOutput):
    step: ClassVar[str] = "evaluate"

    metric: str
    """The metric that the search optimized."""
    evaluation: Evaluation
    """With the reference models `baseline` and `control`."""
    champion: ChampionComparison | None
    curves: dict[str, list[Curve]]
    """`calibration` and, for classes, `roc` and `precision_recall`."""
    importances: dict[str, float]
    """Each feature's relative importance, in descending order."""
    warnings: list[str]
    """One message for each feature that predicts the label almost perfectly."""
    leakage: dict[str, float] | None = None
    """The share of the label that each of those features explains. None in outputs of release 0.2.0 or earlier."""

    @property
    def metrics(self) -> dict[str, float | None]:
        overall = self.evaluation.overall
        return {name: estimate.value for name, estimate in overall.metrics.items()} | overall.means


class RegisterOutput(StepOutput):
    step: ClassVar[str] = "register"

    model_uri: ModelUri
    """The location of the logged model, which exists whether or not it passed the gate."""
    checks: list[GateCheck]
    name: str
    """The name of the registered model."""
    version: str | None = None
    alias: ModelAlias | None = None
    rebuilt: str | None = None
    """For a replay, the existing version that it reproduced, and therefore did not register."""
    champion: ChampionComparison | None = None
    """The comparison that the gate used, if the champion changed after the `evaluate` step."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)
