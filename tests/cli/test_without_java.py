"""Tests the command line in processes that have no Java on their path."""

import json
import os
import subprocess
import sys

import pytest

from tests.stores.write import EXPERIMENT, PROJECT, generate_orders

# Python imports this in every process, including the tuning workers.
IMPORT_RECORDER = """
import os, sys

def record_import(event, arguments):
    # A refused import of `pyspark` also raises the event, so this looks for its submodules.
    if event == "import" and arguments[0].startswith(("pyspark.", "py4j.")) and "pyspark" in sys.modules:
        open(os.path.join(os.path.dirname(__file__), "imported"), "w").close()

sys.addaudithook(record_import)
"""


@pytest.fixture
def run_python(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("experiments/again.yaml", EXPERIMENT)
    project_directory.write("orders/all.csv", generate_orders().to_csv(index=False))
    hook_directory = str(project_directory.write("hook/sitecustomize.py", IMPORT_RECORDER).parent)
    excluded_names = ("JAVA_HOME", "SPARK_REMOTE", "STRATAGEM_ENGINE")
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    environment |= {"PATH": hook_directory, "PYTHONPATH": hook_directory}

    def run_python(*arguments, exit_code=0):
        command = [sys.executable, *arguments]
        result = subprocess.run(
            command, cwd=project_directory.path, env=environment, capture_output=True, text=True
        )
        assert result.returncode == exit_code, result.stderr
        return result

    return run_python


def test_commands_and_python_calls_never_import_pyspark(run_python, project_directory):
    for arguments in (["validate"], ["snapshot"], ["run", "again"], ["score", "again"]):
        result = json.loads(run_python("-m", "stratagem", *arguments, "--json").stdout)
        assert (result["engine"], result["engine_reason"]) == ("local", "nothing needs Spark")
    run_python(
        "-c", "import stratagem; assert len(stratagem.Project.open().facts('orders', output='pandas'))"
    )
    for arguments in (["status"], ["forget", "1", "--yes"], ["prune", "--yes"]):
        run_python("-m", "stratagem", *arguments)
    assert not (project_directory.path / "hook/imported").exists()
    run_python("-c", "import pyspark")
    assert (project_directory.path / "hook/imported").exists()


@pytest.mark.parametrize("command", ["validate", "snapshot"])
def test_missing_java_is_reported_with_the_reason_for_spark(run_python, project_directory, command):
    project_directory.write("stratagem.yaml", PROJECT.replace("user: customer", "user: soundex(customer)"))
    stderr = run_python("-m", "stratagem", command, exit_code=2).stderr
    assert "Spark is needed, because the local engine does not support" in stderr
    assert "soundex" in stderr.lower()
    assert "no Java on the PATH. Install it" in stderr
