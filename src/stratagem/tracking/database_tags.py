"""Tags runs directly in the MLflow database that Stratagem manages. Does not import MLflow.

Importing MLflow takes as long as all the rest of `forget`, which needs it for nothing but one tag.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from stratagem.catalog.database import connect_database
from stratagem.spec.settings import Settings

_RUNS = sa.table("runs", sa.column("run_uuid"), sa.column("lifecycle_stage"))
_TAGS = sa.table("tags", sa.column("run_uuid"), sa.column("key"), sa.column("value"))


def try_tag_runs(settings: Settings, run_ids: Sequence[str], key: str, value: str) -> bool:
    """Set the tag `key` to `value` on those of `run_ids` that are not deleted.

    Returns:
        False if the caller must use MLflow's client instead: the project has its own `mlflow` setting, or the
        database refuses the statements, as it does if MLflow's tables are missing.
    """
    if settings.mlflow is not None:
        return False
    engine = connect_database(settings, "mlflow")
    is_run = _RUNS.c.run_uuid == sa.bindparam("run_id")
    active_run = sa.select(_RUNS.c.run_uuid).where(is_run, _RUNS.c.lifecycle_stage == "active")
    statements = [
        _TAGS.delete().where(_TAGS.c.key == key, _TAGS.c.run_uuid.in_(active_run)),
        _TAGS.insert().from_select(list(_TAGS.c), active_run.add_columns(sa.literal(key), sa.literal(value))),
    ]
    try:
        with engine.begin() as connection:
            for run_id in run_ids:
                for statement in statements:
                    connection.execute(statement, {"run_id": run_id})
    except sa.exc.DBAPIError:
        return False
    finally:
        engine.dispose()
    return True
