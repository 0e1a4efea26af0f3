"""The built wheel is complete, and an installed copy works."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
UV = Path(sys.executable).with_name("uv")
CONSTRAINTS_FILE = ROOT / "constraints.txt"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A wheel built from the source distribution, so that a file missing from that is detected too."""
    output_directory = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [UV, "build", "--quiet", "--python", sys.executable, "--out-dir", output_directory, ROOT], check=True
    )
    [wheel_path] = output_directory.glob("*.whl")
    return wheel_path


def test_wheel_contains_exactly_the_package_files(wheel):
    files = (path for path in (ROOT / "src/stratagem").rglob("*") if path.is_file())
    expected_files = {
        path.relative_to(ROOT / "src").as_posix(): path for path in files if "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        archived_names = {name for name in archive.namelist() if ".dist-info/" not in name}
        assert archived_names == expected_files.keys()
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
        # Symbolic links to files outside the package must be archived as their targets' contents.
        for name in (name for name in archived_names if expected_files[name].is_symlink()):
            assert archive.read(name) == expected_files[name].read_bytes()
    assert "stratagem/py.typed" in archived_names
    assert {Path(name).suffix for name in archived_names} <= {
        ".py",
        ".typed",
        ".yaml",
        ".cfg",
        ".jinja",
        ".html",
        ".css",
        ".js",
        ".md",
    }


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_init_run_and_demo(origin, request, tmp_path):
    bin_directory, working_directory = tmp_path / "env/bin", tmp_path / "work"
    venv.create(tmp_path / "env", with_pip=origin == "git", symlinks=True)
    if origin == "git":
        install = [
            bin_directory / "pip",
            "install",
            "--quiet",
            "--constraint",
            CONSTRAINTS_FILE,
            f"git+{ROOT.as_uri()}",
        ]
    else:
        install = [
            UV,
            "pip",
            "install",
            "--quiet",
            "--compile-bytecode",
            "--python",
            bin_directory / "python",
        ]
        install += ["--constraints", CONSTRAINTS_FILE, request.getfixturevalue("wheel")]
    subprocess.run(install, check=True, cwd=tmp_path)
    working_directory.mkdir()
    excluded_prefixes = ("STRATAGEM_", "PYSPARK_", "PYTHON", "AIRFLOW", "MLFLOW_", "VIRTUAL_ENV")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    search_path = [directory for directory in os.get_exec_path() if not Path(directory).is_relative_to(ROOT)]
    environment["PATH"] = os.pathsep.join(search_path)

    def run_cli(*arguments):
        process = subprocess.run(
            [bin_directory / "stratagem", *arguments, "--json"],
            cwd=working_directory,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        assert [line for line in process.stderr.splitlines() if not line.startswith(("✓", "Stopping"))] == []
        return json.loads(process.stdout)

    run_cli("demo", "--csv", "plays.csv")
    for run in (run_cli("run", run_cli("init", "plays.csv")["experiment"]), run_cli("demo")):
        assert run["registered"]["alias"] == "champion"
        assert "<html" in Path(run["report"]).read_text()
