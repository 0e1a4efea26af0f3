"""The entry point of each container in docker/compose.yaml: `python -m stratagem.services.container ROLE ...`.

The Compose file supplies addresses as arguments and secrets as environment variables. Other configuration is shared
with `stratagem up`. A container writes its own files to its user's home directory, which is not shared.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import fields
from importlib.resources import files
from pathlib import Path

from stratagem.catalog import database
from stratagem.errors import InputError
from stratagem.services.airflow_home import AIRFLOW_COMMAND, SCHEDULER_COMMAND, prepare_airflow
from stratagem.services.credentials import Credentials
from stratagem.services.processes import PYTHON_COMMAND
from stratagem.spec.settings import Settings
from stratagem.workspace import Workspace

# A project's `spark` settings take precedence over these.
_SPARK_DEFAULTS = {
    "spark.authenticate": "true",
    # These endpoints would accept unauthenticated commands.
    "spark.master.rest.enabled": "false",
    "spark.ui.killEnabled": "false",
    "spark.executor.memory": "2g",
    # Without recovery, a restarted master would stop the driver's executors, and tasks would wait indefinitely.
    "spark.deploy.recoveryMode": "FILESYSTEM",
    "spark.deploy.recoveryTimeout": "20s",
}


def run_airflow(*arguments: str) -> None:
    """Replace this process with the Airflow command that `arguments` specify."""
    os.execve(sys.executable, [*AIRFLOW_COMMAND, *arguments], os.environ | _prepare_airflow_environment())


def run_scheduler(port: str, *spark_settings: str) -> None:
    """Run the scheduler and a Spark Connect server on `port`, and exit when either exits.

    They share a container, because a client with a token and no TLS certificate connects only to `localhost`.
    """
    airflow_environment = _prepare_airflow_environment()
    connect_command = [
        *PYTHON_COMMAND,
        "-m",
        "stratagem.services.spark_server",
        os.environ["STRATAGEM_PROJECT"],
        port,
    ]
    subprocess.Popen([*connect_command, *spark_settings], env=_prepare_spark_environment())
    scheduler = subprocess.Popen([*SCHEDULER_COMMAND, "spark"], env=os.environ | airflow_environment)
    signal.signal(signal.SIGTERM, lambda _signal_number, _frame: scheduler.terminate())
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))


def run_mlflow(*options: str) -> None:
    """Run `mlflow server` with `options`. It needs no project."""
    from stratagem.services.mlflow_server import serve_mlflow

    settings = Settings(Path.home(), "", os.environ["STRATAGEM_DATABASE"], None, {})
    database.connect_database(settings, "mlflow").dispose()
    serve_mlflow(settings.tracking_uri, *options)


def run_spark_daemon(daemon: str, *options: str) -> None:
    """Replace this process with a standalone cluster's `daemon`, "master" or "worker"."""
    spark_home = str(files("pyspark"))
    command = [
        f"{spark_home}/bin/spark-class",
        f"org.apache.spark.deploy.{daemon}.{daemon.title()}",
        *options,
    ]
    os.execve(command[0], command, _prepare_spark_environment() | {"SPARK_HOME": spark_home})


def _prepare_airflow_environment() -> dict[str, str]:
    secrets = {field.name: os.environ[f"STRATAGEM_{field.name.upper()}"] for field in fields(Credentials)}
    workspace = Workspace(os.environ["STRATAGEM_PROJECT"])
    return prepare_airflow(workspace, Path.home() / "airflow", Credentials(**secrets))


def _prepare_spark_environment() -> dict[str, str]:
    """Write Spark's defaults file, and return an environment that refers to it.

    The cluster's secret is in the file, because settings passed in other ways appear on the JVM's command line.
    """
    config_directory = Path.home() / "spark"
    config_directory.mkdir(mode=0o700, exist_ok=True)
    settings = _SPARK_DEFAULTS | {
        "spark.authenticate.secret": os.environ["STRATAGEM_SPARK_TOKEN"],
        "spark.deploy.recoveryDirectory": str(config_directory / "recovery"),
    }
    (config_directory / "spark-defaults.conf").write_text(
        "".join(f"{key} {value}\n" for key, value in settings.items())
    )
    return os.environ | {"SPARK_CONF_DIR": str(config_directory)}


_ROLES: dict[str, Callable[..., None]] = {
    "airflow": run_airflow,
    "scheduler": run_scheduler,
    "mlflow": run_mlflow,
    "spark": run_spark_daemon,
}

if __name__ == "__main__":
    try:
        _ROLES[sys.argv[1]](*sys.argv[2:])
    except InputError as error:
        sys.stderr.write(f"{error}\n")
        sys.exit(2)
