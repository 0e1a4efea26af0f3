"""The ids of a project's DAGs, and its assets.

The Stratagem page uses the assets' `extra` metadata to find each DAG's project and that project's directory.
"""

import re
from pathlib import Path

from airflow.sdk import Asset

from stratagem.spec.project import ProjectSpec

ASSET_GROUP = "stratagem"


def get_dag_id(project: ProjectSpec, name: str) -> str:
    """Return the DAG id of the experiment `name`.

    An invalid or reserved name gets an id with a dot. Valid names contain no dot, so the ids cannot collide.
    """
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]+", ".", name)
    return f"{project.name}_{sanitized_name}" + (".experiment" if name in ("facts", "cohorts") else "")


def build_daily_asset(directory: Path, project: ProjectSpec, stage: str) -> Asset:
    """Return the asset of `stage`, "facts" or "cohorts". The DAG that updates it has the same name."""
    return Asset(
        f"{project.name}_{stage}",
        group=ASSET_GROUP,
        extra={**_build_project_metadata(directory, project), "part": stage},
    )


def build_cohort_asset(project: ProjectSpec, name: str) -> Asset:
    return Asset(f"{project.name}_cohort_{name}", group=ASSET_GROUP)


def build_model_asset(directory: Path, project: ProjectSpec, name: str) -> Asset:
    extra = {**_build_project_metadata(directory, project), "experiment": name}
    return Asset(f"{get_dag_id(project, name)}_model", group=ASSET_GROUP, extra={**extra})


def _build_project_metadata(directory: Path, project: ProjectSpec) -> dict[str, str]:
    return {"project": project.name, "folder": str(directory)}
