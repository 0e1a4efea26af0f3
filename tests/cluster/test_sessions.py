"""Tests of the Spark sessions that Stratagem starts, each in a subprocess."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.cluster import shop
from tests.cluster.standalone import FAST_JVM_OPTIONS, REQUIRED_LIBRARIES, create_minimal_venv, run_python

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project_directory")]

INSPECT_SESSION_SCRIPT = """
import json, os, sys
import psutil
from stratagem import Project
from stratagem.workspace import Workspace
from tests.cluster.standalone import get_listening_addresses

Project.open(sys.argv[1]).snapshot("2024-03-25", "2024-03-25")
spark = Workspace(sys.argv[1]).engine.session
spark.catalog.tableExists("orders")
hosts = sorted({host for host, _ in get_listening_addresses(psutil.Process())})
keys = ["spark.sql.autoBroadcastJoinThreshold", "spark.driver.memory"]
print(json.dumps([hosts, os.listdir(), [spark.conf.get(key) for key in keys]]))
"""


@pytest.mark.parametrize("mode", ["default", "connect", "cluster"])
def test_session_is_quiet_stays_on_loopback_and_takes_its_settings(cluster, tmp_path, pytestconfig, mode):
    settings_by_mode = {"connect": {"spark.remote": "local[2]"}, "cluster": {"spark.master": cluster.master}}
    settings = settings_by_mode.get(mode, {}) | {
        "spark.sql.autoBroadcastJoinThreshold": "5m",
        "spark.driver.memory": "1g",
        "spark.driver.extraJavaOptions": FAST_JVM_OPTIONS,
    }
    project = shop.write_shop(tmp_path / "project", {"spark": settings})
    (working_directory := tmp_path / "working").mkdir()
    result = run_python(
        "-c", INSPECT_SESSION_SCRIPT, project, cwd=working_directory, PYTHONPATH=str(pytestconfig.rootpath)
    )
    assert json.loads(result.stdout) == [["127.0.0.1"], [], ["5m", "1g"]]
    assert (result.stderr, list(working_directory.iterdir())) == ("", [])


COLLECT_ERRORS_SCRIPT = """
import json, sys, traceback
from stratagem import Project
from stratagem.engine.spark.session import get_or_create_session

errors = []
for python in sys.argv[1:] or [None]:
    try:
        if python:
            spark = get_or_create_session(json.load(open("stratagem.yaml"))["spark"])
            spark.conf.set("spark.sql.execution.pyspark.python", python)
        Project.open(".").snapshot()
    except Exception as error:
        errors.append([type(error).__name__, "".join(traceback.format_exception(error))])
print(json.dumps(errors))
"""


def collect_errors(directory, settings, *pythons):
    result = run_python(
        "-c", COLLECT_ERRORS_SCRIPT, *pythons, cwd=shop.write_shop(directory, {"spark": settings})
    )
    assert "hunter2" not in result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "settings",
    [
        {"spark.remote": "sc://localhost:1/;token:hunter2"},
        {"spark.master": "spork://me:hunter2@localhost:1"},
        {"spark.authenticate.secret": "hunter2", "spark.driver.memory": "hunter2"},
    ],
)
def test_session_startup_error_contains_no_secret(tmp_path, settings):
    ((_, message),) = collect_errors(tmp_path, settings)
    assert "Spark did not start" in message


def test_unusable_executor_python_is_reported_with_its_cause(cluster, tmp_path):
    python_by_missing_library = {
        name: create_minimal_venv(tmp_path / name, set(REQUIRED_LIBRARIES) - {name})
        for name in ("pyarrow", "pandas")
    }
    expected = {python: f"lacks `{name}`" for name, python in python_by_missing_library.items()}
    expected["/nowhere/python"] = "cannot run `/nowhere/python`"
    (shim := tmp_path / "shim").write_text("#!/bin/sh\necho no such version >&2\nexit 1\n")
    shim.chmod(0o755)
    expected[shim] = "does not start: no such version"
    for minor in (13, 15):
        other_python = shutil.which(f"python3.{minor}")
        if (
            other_python
            and not subprocess.run([other_python, "-V"], capture_output=True, check=False).returncode
        ):
            expected[other_python] = f"run Python 3.{minor}, and need Python 3.{sys.version_info.minor}"
    errors = collect_errors(tmp_path / "project", {"spark.master": cluster.master}, *expected)
    for (error_type, message), expected_text in zip(errors, expected.values(), strict=True):
        assert error_type == "ExecutorError", message
        assert expected_text in message


def test_a_secret_setting_reaches_spark_but_not_its_command_line(tmp_path):
    script = """
import psutil
from stratagem.engine.spark.session import get_or_create_session
spark = get_or_create_session({"spark.hadoop.fs.s3a.secret.key": "hunter2"})
print(spark.conf.get("spark.hadoop.fs.s3a.secret.key"), *psutil.Process().children()[0].cmdline())
"""
    setting, *command = run_python("-c", script, cwd=tmp_path).stdout.split()
    assert (setting, "spark.app.name=stratagem" in command) == ("hunter2", True)
    assert "hunter2" not in "".join(command)
