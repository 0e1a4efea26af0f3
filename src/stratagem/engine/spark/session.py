"""Provides the Spark session: the caller's active one, a Spark Connect client, or a new local or cluster session."""

import logging
import os
import re
import shutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TYPE_CHECKING

from stratagem.errors import ExecutorError, InputError
from stratagem.progress import report_progress

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SHUFFLE_PARTITIONS_KEY = "spark.sql.shuffle.partitions"
PARTITIONS_PER_CORE = 4

FAST_STARTUP_SETTINGS = {
    "spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xms512m",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    SHUFFLE_PARTITIONS_KEY: "1",
}
"""For small inputs, where compiling a query or JIT-compiling Spark would take longer than the work itself."""

_OWN_SESSION_KEY = "spark.stratagem.ownSession"
"""Marks a session that Stratagem started. PySpark returns a new object for it each time, so identity cannot."""
_WORKER_PYTHON_KEY = "spark.sql.execution.pyspark.python"
_LOCAL_MASTER = re.compile(r"local(\[.*\])?")
_LOCALHOST_MASTER = re.compile(r"local|spark://(localhost|127\.0\.0\.1):")
_SECRET_NAME = re.compile(r"secret|password|token|credential|key(?!tab)", re.IGNORECASE)
_SECRET_IN_URL = re.compile(r"://[^/:@]*:([^@]+)@|;(?:[^;=]*=)?([^;]+)")


def has_foreign_session() -> bool:
    """Return whether a session is active that Stratagem did not start. This does not import PySpark."""
    session = _find_active_session()
    return session is not None and session.conf.get(_OWN_SESSION_KEY, None) is None


def require_java(reason: str, settings: Mapping[str, str]) -> None:
    """Check that a session with `settings` would find Java, if it needs to start a JVM.

    Args:
        reason: Why Spark is needed, as a clause.
        settings: Spark's configuration.

    Raises:
        ExecutorError: There is no Java in `JAVA_HOME` or, if that is not set, on the path.
    """
    remote = os.environ.get("SPARK_REMOTE") or settings.get("spark.remote", "")
    if remote.startswith("sc:") or "PYSPARK_GATEWAY_PORT" in os.environ or _find_active_session():
        return
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which(f"{java_home}/bin/java" if java_home else "java"):
        raise ExecutorError(
            f"Spark is needed, because {reason}. Spark needs Java 17 or later, and there is no Java "
            f"{f'in JAVA_HOME ({java_home})' if java_home else 'on the PATH'}. Install it, as with "
            "`make install ENGINE=spark`, or set SPARK_REMOTE to a Spark Connect server."
        )


def _find_active_session() -> SparkSession | None:
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.sql import SparkSession

    return SparkSession.getActiveSession()


def get_or_create_session(settings: Mapping[str, str] | None = None) -> SparkSession:
    """Return the active session, or else start one with `settings`.

    Raises:
        InputError: Spark rejects a setting.
        RuntimeError: Spark fails to start for another reason, such as a missing Java.
    """
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession

    # The parts of PySpark that we call are tested on pandas 3, and users cannot act on this warning.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    # PySpark logs each error that it raises, and we report those ourselves.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True
    if active_session := SparkSession.getActiveSession():
        return active_session
    settings = dict(settings or {})
    if remote := os.environ.get("SPARK_REMOTE"):
        settings["spark.remote"] = remote
    if python := settings.get("spark.pyspark.python"):
        settings.setdefault(_WORKER_PYTHON_KEY, python)
    with report_progress("Starting Spark"), _capture_jvm_stderr(settings):
        session = (
            _connect_session(settings)
            if settings.get("spark.remote", "").startswith("sc:")
            else _start_session(settings)
        )
        session.conf.set(_OWN_SESSION_KEY, "true")
    return session


def is_cluster(session: SparkSession) -> bool:
    """Return whether tasks run outside the driver's process."""
    return not _LOCAL_MASTER.fullmatch(session.conf.get("spark.master", None) or "")


def is_embedded(session: SparkSession) -> bool:
    """Return whether all of Spark runs in one child process of this one, and so sees the same files."""
    from pyspark.sql import is_remote

    return not is_remote() and not is_cluster(session)


def get_worker_python_settings(session: SparkSession) -> dict[str, str]:
    """Return the settings that make an embedded session's workers use this interpreter, unless one is configured.

    A session that the caller started would run the `python3` on the path, which may lack Stratagem's dependencies.
    """
    is_configured = "PYSPARK_PYTHON" in os.environ or session.conf.get(_WORKER_PYTHON_KEY, None)
    return {_WORKER_PYTHON_KEY: sys.executable} if is_embedded(session) and not is_configured else {}


def _connect_session(settings: dict[str, str]) -> SparkSession:
    from pyspark.errors import AnalysisException
    from pyspark.sql import SparkSession

    session = SparkSession.builder.remote(settings.pop("spark.remote")).getOrCreate()
    for key, value in settings.items():
        # The server rejects static settings, such as its memory or its master, and keeps its own.
        with suppress(AnalysisException):
            session.conf.set(key, value)
    return session


def _start_session(settings: dict[str, str]) -> SparkSession:
    from pyspark.sql import SparkSession

    if master := settings.get("spark.remote"):
        settings.pop("spark.master", None)
    else:
        master = settings.setdefault("spark.master", "local[*]")
    if python := settings.get(_WORKER_PYTHON_KEY):
        os.environ["PYSPARK_PYTHON"] = python
    elif _LOCALHOST_MASTER.match(master):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = _get_default_settings(master) | settings
    public_settings = {key: value for key, value in settings.items() if not _SECRET_NAME.search(key)}
    if len(public_settings) < len(settings) and "spark.remote" not in settings:
        # A JVM's launch settings are visible on its command line. A running JVM receives the rest over a socket.
        _launch_jvm(public_settings)
    return SparkSession.builder.config(map={**settings}).getOrCreate()


def _launch_jvm(settings: Mapping[str, str]) -> None:
    """Launch the driver's JVM with `settings` if it is not running, without creating a Spark context.

    This calls a private method, because the public builder puts every setting on the JVM's command line, secrets
    included. The alternatives are worse: `--properties-file` writes the secrets to disk, and
    `SparkContext(gateway=...)` needs the undocumented `launch_gateway`, which starts a second JVM if a stopped
    session has left one running.
    """
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized(conf=SparkConf().setAll(list(settings.items())))


def _get_default_settings(master: str) -> dict[str, str]:
    import joblib
    import psutil

    driver_memory_mib = max(1024, psutil.virtual_memory().total // 4 // 2**20)
    defaults = {
        "spark.app.name": "stratagem",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.driver.memory": f"{driver_memory_mib}m",
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.log.level": "OFF",
        # Otherwise every call on a column inspects the Python stack and tells the JVM about it.
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Otherwise Spark creates it in the working directory. No table is stored there.
        "spark.sql.warehouse.dir": _get_warehouse_directory().name,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    # Executors on other machines have to reach the driver.
    if _LOCALHOST_MASTER.match(master):
        defaults |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
    if master.startswith("local"):
        defaults[SHUFFLE_PARTITIONS_KEY] = str(PARTITIONS_PER_CORE * joblib.cpu_count())
    if _LOCAL_MASTER.fullmatch(master):
        # The driver's RPC port deserializes Java objects from any account on the machine. Spark generates the secret.
        defaults["spark.authenticate"] = "true"
    return defaults


@cache
def _get_warehouse_directory() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="stratagem-warehouse-", ignore_cleanup_errors=True)


@contextmanager
def _capture_jvm_stderr(settings: Mapping[str, str]) -> Iterator[None]:
    """Redirect the stderr of a JVM started in the block to a file, which is reported only if the block fails.

    Stack traces, and the secrets in `settings`, are removed from the report.
    """
    secrets = [value for key, value in settings.items() if _SECRET_NAME.search(key)]
    for key in ("spark.remote", "spark.master"):
        secrets += ["".join(groups) for groups in _SECRET_IN_URL.findall(settings.get(key, ""))]
    with TemporaryFile("w+") as log_file:
        original_stderr = os.dup(2)
        if not logging.getLogger("stratagem").isEnabledFor(logging.DEBUG):
            os.dup2(log_file.fileno(), 2)
        try:
            yield
        except Exception as error:
            log_file.seek(0)
            messages = [
                re.sub(r"\n\s+(at |\.\.\. ).*", "", message) for message in (str(error), log_file.read())
            ]
            for secret in sorted(filter(None, secrets), key=len, reverse=True):
                messages = [message.replace(secret, "***") for message in messages]
            # Spark's own exception may contain a secret, so it is not chained as the cause.
            raise (InputError if isinstance(error, ValueError) else RuntimeError)(
                "Spark did not start. It needs Java 17 or later, valid `spark` settings, and a master or server "
                f"that is reachable. Spark's output:\n{messages[0][:2000]}\n{messages[1][-2000:]}".rstrip()
            ) from None
        finally:
            os.dup2(original_stderr, 2)
            os.close(original_stderr)
