"""An experiment's scoring DAG, which the cohorts DAG triggers."""

import re
import time
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task
from airflow.sdk.exceptions import AirflowSkipException

from stratagem.airflow.backfill import process_day
from stratagem.airflow.days import get_requested_day, is_backfill, publish_day
from stratagem.airflow.form import build_day_form
from stratagem.airflow.names import ASSET_GROUP, build_daily_asset
from stratagem.airflow.task_process import open_task_workspace
from stratagem.errors import InputError
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.project import ProjectSpec

if TYPE_CHECKING:
    from stratagem.workspace import Workspace

_SCORES_DAG_DOC = """\
Scores every user in the experiment's population with its champion, and a stable share of them with the
challenger if there is one. It starts when a day's cohorts are in, and is skipped until there is a champion.

The task's return value is the directory of the day's scores, as Parquet with `user`, `score` and `arm`.
"""


def needs_scores_dag(file: Path, experiment: ExperimentSpec | InputError) -> bool:
    """Return whether the experiment has `score`. For an invalid experiment, search the text of `file`."""
    if isinstance(experiment, InputError):
        # The DAG is kept so that its runs fail with the error. Without it, scoring would stop unnoticed.
        return file.is_file() and re.search(rb"(?m)^score *:", file.read_bytes()) is not None
    return experiment.score is not None


def build_scores_dag(
    directory: Path, project: ProjectSpec, name: str, dag_id: str, default_args: dict[str, Any]
) -> DAG:
    """Build the DAG that scores the population of the experiment `name` on each published day."""
    cohorts, scores = build_daily_asset(directory, project, "cohorts"), Asset(dag_id, group=ASSET_GROUP)

    @task(inlets=[cohorts], outlets=[scores])
    def score() -> str:
        """Score the population on the day, and return the URI of the scores."""
        with open_task_workspace(directory) as workspace:
            day, scores_uri = _score_requested_day(workspace, name, cohorts)
        publish_day(scores, day.isoformat())
        return scores_uri

    with DAG(
        dag_id,
        description=f"Scores the population of the experiment {name}, once the day's cohorts are in.",
        doc_md=_SCORES_DAG_DOC,
        schedule=PartitionedAssetTimetable(assets=cohorts),
        params=build_day_form("Leave it empty for the latest day captured.").to_params(),
        max_active_runs=1,
        default_args=default_args,
        tags={"stratagem", project.name},
    ) as dag:
        score()
    return dag


def _score_requested_day(workspace: Workspace, name: str, cohorts: Asset) -> tuple[date, str]:
    """Score the DAG run's day, and return that day and the URI of its scores."""
    from stratagem.workflows import daily_scores
    from stratagem.workflows.capture import get_frontier
    from stratagem.workflows.scores import NoChampionError

    day = get_requested_day() or get_frontier(workspace)
    # A backfill scores only days that have no scores: those that were served are the record of the A/B test.
    since = 0 if is_backfill() else time.time()

    def score_days(days: Sequence[date]) -> None:
        try:
            daily_scores.score_days(workspace, name, days, since)
        except NoChampionError as error:
            raise AirflowSkipException(str(error)) from None

    def is_scored(day: date, _event_time: datetime) -> bool:
        return daily_scores.has_scores(workspace, name, day)

    process_day(workspace, day, cohorts, score_days, is_scored)
    return day, daily_scores.get_scores_uri(workspace, name, day)
