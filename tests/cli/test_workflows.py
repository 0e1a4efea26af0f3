"""Tests of the `validate`, `snapshot` and `status` commands, and of error reporting."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app

PROJECT = """
name: shop
sources:
  orders:
    path: orders.csv
    user: customer
    time: time
attributes:
  country: {source: orders, agg: last, of: country}
cohorts:
  french: {where: country = 'FR'}
"""


@pytest.fixture
def run_cli(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write(
        "orders.csv", "customer,time,country\na,2024-03-01,FR\nb,2024-03-02,[bold]DE\n,2024-03-02,FR\n"
    )
    return lambda *arguments: CliRunner().invoke(
        app, ["--project", str(project_directory.path), *arguments], catch_exceptions=False
    )


def test_snapshot_and_status_report_row_counts(run_cli):
    snapshot_result = json.loads(run_cli("snapshot", "--from", "2024-03-01", "--json").stdout)
    assert (snapshot_result["from"], snapshot_result["to"], snapshot_result["users"]) == (
        "2024-03-01",
        "2024-03-03",
        2,
    )
    status = json.loads(run_cli("status", "--json").stdout)
    assert (status["sources"][0]["facts"], status["sources"][0]["no_user"]) == (2, 1)
    assert status["cohorts"] == [{"name": "french", "day": "2024-03-03", "members": 1, "population": 1}]
    assert "2024-03-03" in run_cli("status").stdout


def test_validate_reports_all_issues_together(run_cli, project_directory):
    assert run_cli("validate").exit_code == 0
    project_directory.write("stratagem.yaml", PROJECT.replace("where: country", "where: contry"))
    project_directory.write("experiments/a.yaml", "label: {source: orders, agg: any, horizon: 0d}")
    project_directory.write(
        "experiments/b.yaml",
        """
        label: {source: orders, agg: any, where: amount > 0, horizon: 7d}
        stratify:
          rules:
            - {where: label, share: 50%}
            - {where: country, share: 50%}
        features:
          last: {source: orders, agg: last, of: cuntry}
        slices: [age]
        """,
    )
    result = run_cli("validate", "--json")
    assert result.exit_code == 2
    locations = sorted(issue["place"] for issue in json.loads(result.stdout)["mistakes"])
    assert locations == [
        "experiments/a.yaml:1",
        *(f"experiments/b.yaml:{line}" for line in (1, 5, 7, 8)),
        "stratagem.yaml:10",
    ]
    assert (
        "stratagem.yaml:10  cohorts.french.where: no column `contry`. Did you mean `country`?"
        in result.stderr
    )


@pytest.mark.parametrize(
    ("old", "new", "arguments", "message"),
    [
        ("orders.csv", "order.csv", ["validate"], "stratagem.yaml:4  sources.orders.path: no file matches"),
        ("user: customer", "user: custmer", ["snapshot"], "stratagem.yaml:5  sources.orders.user: "),
        ("name: shop", "name: [shop", ["status"], "stratagem.yaml:2: "),
        ("", "", ["run", "nothing"], "There is no experiment `nothing`"),
        ("", "", ["snapshot", "--to", "soon"], "`soon` is not a day"),
    ],
)
def test_input_error_exits_2_with_a_message_and_no_traceback(
    run_cli, project_directory, old, new, arguments, message
):
    project_directory.write("stratagem.yaml", PROJECT.replace(old, new))
    result = subprocess.run(
        [sys.executable, "-m", "stratagem", *arguments],
        cwd=project_directory.path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert "WARN" not in result.stderr


def test_validate_checks_again_only_what_has_changed(run_cli, project_directory, capfd):
    def validate_checks_sql(exit_code):
        result = run_cli("validate")
        assert result.exit_code == exit_code
        return "Checking the SQL" in capfd.readouterr().err or "no column" in result.stderr

    project_directory.write("experiments/a.yaml", "label: {source: orders, agg: any, horizon: 7d}")
    assert [validate_checks_sql(0), validate_checks_sql(0)] == [True, False]
    project_directory.write("experiments/b.yaml", "label: {source: orders, agg: any, horizon: 0d}")
    assert not validate_checks_sql(2)
    project_directory.write(
        "experiments/b.yaml", "label: {source: orders, agg: any, where: x > 0, horizon: 7d}"
    )
    assert [validate_checks_sql(2), validate_checks_sql(2)] == [True, True]
    (project_directory.path / "experiments/b.yaml").unlink()
    project_directory.write("orders.csv", "customer,time\na,2024-03-01\n")
    assert validate_checks_sql(2)
