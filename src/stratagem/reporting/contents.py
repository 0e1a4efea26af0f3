"""The input data of a run's report. It imports no slow library."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from stratagem.datasets.groups import Segmentation
from stratagem.evaluation.results import Evaluation, GateCheck
from stratagem.reporting.chart import Chart
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.model import TaskName
from stratagem.tuning.trial import Trial


@dataclass(frozen=True, kw_only=True)
class RunResult:
    """The model's test results, and the outcome of the gate and of registration."""

    metric: str
    """The metric that the gate uses."""
    evaluation: Evaluation
    checks: Sequence[GateCheck]
    warnings: Sequence[str] = ()
    champion: str | None = None
    """The version of the champion at the time of the run."""
    against_champion: Evaluation | None = None
    not_comparable: str | None = None
    """Why the model could not be compared with the champion."""
    version: str | None = None
    alias: str | None = None
    rebuilt: str | None = None
    """The existing version that a replay reproduced."""

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


@dataclass(frozen=True)
class SourceVersion:
    """The version of a source that a run read."""

    source: str
    capture: int | None = None
    """The capture number. Like `frontier`, it is None for a plain table."""
    frontier: date | None = None


@dataclass(frozen=True, kw_only=True)
class ReportContents:
    """The values that the report's templates are rendered with."""

    project: str
    name: str
    run_id: str
    started: datetime
    """In the project's time zone, like `test_from`."""
    experiment: ExperimentSpec
    task: TaskName
    classes: Sequence[Any]
    test_from: datetime | None
    result: RunResult
    funnel: Mapping[str, int] = field(default_factory=dict)
    stratification: Mapping[str, Any] | None = None
    segments: Mapping[str, Segmentation] = field(default_factory=dict)
    trials: Sequence[Trial]
    best_trial: Trial
    tuned_metric: str
    importances: Mapping[str, float]
    measures: Mapping[str, MeasureSpec]
    """Each feature's measure, with a single window, by feature name."""
    charts: Mapping[str, Chart]
    source_versions: Sequence[SourceVersion] = ()
    locations: Mapping[str, str] = field(default_factory=dict)
    """The URIs of the data set and the model, and other identifiers of the run, by title."""
    step_seconds: Mapping[str, float] = field(default_factory=dict)
    reused_steps: Sequence[str] = ()
    replay_command: Sequence[str]
    """The arguments of the command that replays the run."""
    airflow_url: str | None = None
