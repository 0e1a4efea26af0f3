"""Fixtures that run the command line in a temporary project directory."""

import json

import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app


@pytest.fixture
def run_cli(project_directory, monkeypatch):
    """Return a function that runs a command in the project directory, and returns its JSON and exit status."""
    monkeypatch.chdir(project_directory.path)

    def run_cli(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
        return json.loads(result.stdout) | {"status": result.exit_code}

    return run_cli


@pytest.fixture
def run_init(run_cli):
    def run_init(table, *arguments):
        table.to_csv("orders.csv", index=False)
        return run_cli("init", "orders.csv", *arguments)

    return run_init
