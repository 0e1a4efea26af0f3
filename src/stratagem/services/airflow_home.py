"""The commands, files and settings of a project's Airflow, under `stratagem up` or in a container."""

from pathlib import Path

from stratagem.catalog import database
from stratagem.services.credentials import Credentials, write_private_json
from stratagem.services.dag_directory import write_dag_directory
from stratagem.services.processes import PYTHON_COMMAND
from stratagem.workspace import Workspace

AIRFLOW_COMMAND = (*PYTHON_COMMAND, "-m", "airflow")
SCHEDULER_COMMAND = (*PYTHON_COMMAND, "-m", "stratagem.services.scheduler")
"""Takes the name of the engine whose libraries to preload."""
USERNAME = "admin"


def prepare_airflow(workspace: Workspace, home: Path, credentials: Credentials) -> dict[str, str]:
    """Write Airflow's files to the private directory `home`, and return the environment for its commands."""
    # The catalog is opened first, because it rejects a database that belongs to another project.
    database.connect_database(workspace.settings, "catalog").dispose()
    database.connect_database(workspace.settings, "airflow").dispose()
    write_dag_directory(home / "dags", workspace.directory)
    # If the password file exists, Airflow does not generate a password and log it.
    write_private_json(home / "passwords.json", {USERNAME: credentials.password})
    settings = {
        "CORE__DAGS_FOLDER": str(home / "dags"),
        "CORE__FERNET_KEY": credentials.fernet_key,
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USERNAME}:admin",
        "DATABASE__SQL_ALCHEMY_CONN": workspace.settings.get_database_url("airflow"),
        "LOGGING__BASE_LOG_FOLDER": str(workspace.settings.home / "logs" / "tasks"),
        "API__INSTANCE_NAME": workspace.project.spec.name,
        "API__SECRET_KEY": credentials.api_secret,
        "API_AUTH__JWT_SECRET": credentials.jwt_secret,
    }
    return {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONFIG": str(Path(__file__).with_name("airflow.cfg")),
        **{f"AIRFLOW__{key}": value for key, value in settings.items()},
    }
