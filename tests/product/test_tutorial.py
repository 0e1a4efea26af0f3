"""Runs the tutorial's commands, and compares their output with the page."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app

TUTORIAL = Path(__file__).resolve().parents[2] / "docs/tutorial.md"


def run_command(command):
    """Run `command` and return its output. `stratagem` runs in this process, to share its Spark session."""
    if not command.startswith("stratagem "):
        return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
    result = CliRunner().invoke(app, shlex.split(command)[1:], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.slow
def test_tutorial_commands_print_the_documented_output(project_directory, monkeypatch, spark):
    (project_directory.path / "streaming").mkdir()
    monkeypatch.chdir(project_directory.path / "streaming")
    output = all_output = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "sh":
            output = "".join(map(run_command, [block] if "<<" in block else block.splitlines()))
            all_output += output
            print(output)
        else:
            for line in block.splitlines():
                assert " ".join(line.split()) in " ".join(output.split())
    assert "in place of version 1" in output
    comparison_output = all_output.partition("gain over first")[2]
    lower_bound = re.search(r"log_loss .*\((\S+) to \S+\)", comparison_output)[1]
    assert float(lower_bound) > 0, "The tutorial says that the whole interval is above 0."
