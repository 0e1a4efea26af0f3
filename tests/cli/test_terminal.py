"""Tests of the command line in a subprocess, with and without a pseudo-terminal."""

import os
import pty
import re
import select
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.scaffold.inputs import make_orders

HEAVY_MODULES = ("airflow", "duckdb", "mlflow", "optuna", "pandas", "pyspark", "sqlalchemy")
PROJECT = "name: shop\nsources:\n  orders: {path: orders.csv, user: customer_id, time: ordered_at}\n"


def run_in_terminal(project_directory, arguments, replies):
    """Run the program, and answer each (prompt, reply) of `replies`. Return the exit code and the output."""
    primary_fd, secondary_fd = pty.openpty()
    # Ctrl-C reaches the program only through its controlling terminal.
    script = "import os, runpy; os.login_tty(0); runpy.run_module('stratagem', run_name='__main__')"
    command, output = [sys.executable, "-c", script, *arguments], b""
    with subprocess.Popen(
        command, stdin=secondary_fd, cwd=project_directory.path, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(secondary_fd)
        with suppress(OSError):
            while select.select([primary_fd], [], [], 120)[0] and (chunk := os.read(primary_fd, 4096)):
                output += chunk
                if replies and replies[0][0].encode() in output:
                    os.write(primary_fd, replies.pop(0)[1].encode())
        os.close(primary_fd)
    return process.returncode, re.sub(r"\x1b\[[\d;?]*\w", "", output.decode())


def list_heavy_imports(project_directory, *arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "stratagem", *arguments],
        cwd=project_directory.path,
        capture_output=True,
        text=True,
    )
    return result.returncode, [
        name for name in HEAVY_MODULES if re.search(rf"\| +{name}$", result.stderr, re.MULTILINE)
    ]


def test_init_prompts_for_an_ambiguous_user_column(project_directory):
    table = make_orders().rename(columns={"customer_id": "buyer_id", "product_id": "seller_id"})
    table.to_csv(project_directory.path / "orders.csv", index=False)
    exit_code, output = run_in_terminal(
        project_directory, ["init", "orders.csv"], [("Number or name", "2\n")]
    )
    assert exit_code == 0, output
    assert "2  buyer_id" in output
    assert "user: buyer_id" in (project_directory.path / "stratagem.yaml").read_text()


def test_yaml_error_is_printed_before_spark_starts_and_ctrl_c_exits_cleanly(project_directory, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("orders.csv", make_orders().to_csv())
    project_directory.write("experiments/a.yaml", "lable: {}")
    exit_code, output = run_in_terminal(project_directory, ["validate"], [("Starting Spark", "\x03")])
    assert exit_code == 130
    assert output.index("Did you mean `label`?") < output.index("Starting Spark")
    assert output.rstrip().endswith("Interrupted.")
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("project", "arguments", "exit_code"),
    [
        (PROJECT, ["--help"], 0),
        (PROJECT, ["validate", "--no-data"], 0),
        (PROJECT, ["validate"], 2),
        (PROJECT + "cohort: {}", ["validate"], 2),
    ],
)
def test_command_that_reads_no_data_imports_no_heavy_library(
    project_directory, project, arguments, exit_code
):
    project_directory.write("stratagem.yaml", project)
    assert list_heavy_imports(project_directory, *arguments) == (exit_code, [])
