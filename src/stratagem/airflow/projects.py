"""Finds the projects that are deployed in Airflow, from the assets of their DAGs in Airflow's database."""

from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sa
from airflow.models.asset import AssetModel, TaskOutletAssetReference
from airflow.models.dag import DagModel
from sqlalchemy.orm import Session

from stratagem.airflow.names import ASSET_GROUP


@dataclass(frozen=True)
class DeployedProject:
    """A project, limited to a given set of its DAGs."""

    name: str
    directory: str
    daily_dag_ids: dict[str, str] = field(default_factory=dict)
    """DAG id by stage, "facts" or "cohorts"."""
    experiment_dag_ids: dict[str, str] = field(default_factory=dict)
    """The id of a DAG that runs each experiment, by experiment name."""


def find_projects(session: Session, dag_ids: Collection[str]) -> dict[str, DeployedProject]:
    """Return, by name, the projects that the DAGs in `dag_ids` belong to."""
    query = (
        sa.select(DagModel.dag_id, AssetModel.name, AssetModel.extra)
        .join(TaskOutletAssetReference, TaskOutletAssetReference.dag_id == DagModel.dag_id)
        .join(AssetModel, AssetModel.id == TaskOutletAssetReference.asset_id)
        .where(AssetModel.group == ASSET_GROUP, ~DagModel.is_stale)
    )
    projects: dict[str, DeployedProject] = {}
    for dag_id, asset_name, extra in session.execute(query.order_by(AssetModel.name, DagModel.dag_id)):
        if dag_id not in dag_ids or "folder" not in extra:
            continue
        project = projects.setdefault(extra["project"], DeployedProject(extra["project"], extra["folder"]))
        if "part" in extra:
            project.daily_dag_ids[extra["part"]] = dag_id
        # An experiment's own DAG takes precedence over a DAG that includes it as a task group.
        elif extra["experiment"] not in project.experiment_dag_ids or asset_name == f"{dag_id}_model":
            project.experiment_dag_ids[extra["experiment"]] = dag_id
    return projects
