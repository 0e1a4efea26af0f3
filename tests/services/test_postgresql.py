"""Runs the demo with all metadata in PostgreSQL."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg2
import pytest

from stratagem.spec.url import Url
from tests.services import leaks

PASSWORD = leaks.make_special_password("word")


@pytest.mark.slow
def test_the_demo_runs_on_postgresql_and_leaves_no_password(tmp_path, postgres):
    """Unlike in Docker, the database user is not a superuser, and tasks write directly to MLflow's schema."""
    with closing(psycopg2.connect(postgres)) as server, server.cursor() as cursor:
        server.autocommit = True
        cursor.execute("CREATE USER demo PASSWORD %s", [PASSWORD])
        cursor.execute("CREATE DATABASE demo OWNER demo")
    url = f"postgresql://demo:{PASSWORD}@{Url.parse(postgres).location.partition('/')[0]}/demo"
    command = [Path(sys.executable).with_name("stratagem"), "--project", tmp_path / "demo", "demo", "--json"]
    with leaks.record_command_lines() as command_lines:
        result = subprocess.run(command, env=os.environ | {"STRATAGEM_DATABASE": url}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert json.loads(result.stdout)["registered"]["alias"] == "champion"
    assert list(tmp_path.rglob("*.db")) == []
    dump = leaks.dump_database(url)
    for table in ("catalog.runs", "optuna.trials", "mlflow.model_versions", "airflow.xcom"):
        assert f"COPY stratagem_{table}".encode() in dump
    contents = (
        leaks.read_file_contents(tmp_path / "demo/.stratagem")
        | command_lines
        | {"dump": dump, "output": result.stdout + result.stderr}
    )
    assert leaks.find_leaks([PASSWORD], contents) == []
