"""The real program rejects input that exceeds a limit, within tight memory and CPU limits."""

import resource
import subprocess
import sys

import pytest

PROJECT = "name: shop\nsources: {orders: {path: orders.csv, user: user, time: time}}\n"
LABEL = "label: {source: orders, agg: any, horizon: 7d}\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
WINDOWS = ", ".join(f"{days}d" for days in range(1, 5002))

OVERSIZED_INPUTS = {
    "size": ("#" * 1_000_001, "larger than 1,000,000 bytes"),
    "aliases": (ALIASES, "over 100,000 values"),
    "depth": ("slices: " + "[" * 5000 + "]" * 5000, "nests too deeply"),
    "rules": (
        "stratify: {rules: [&r {where: a, count: 1}" + ", *r" * 1000 + "]}",
        "the limit is 1,000 entries",
    ),
    "features": (
        f"features: {{n: {{source: orders, agg: count, window: [{WINDOWS}]}}}}",
        "the limit is 5,000",
    ),
    "trials": ("tune: {trials: 100001}", "tune.trials: the value must be less than or equal to 100000"),
    "workers": ("tune: {workers: 65}", "tune.workers: the value must be less than or equal to 64"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def run_expecting_input_error(project_directory, *arguments):
    command = [sys.executable, "-m", "stratagem", "--project", project_directory.path, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, preexec_fn=set_resource_limits)
    assert process.returncode == 2, process.stderr
    return process.stderr


def test_input_over_each_limit_is_rejected(project_directory):
    project_directory.write("stratagem.yaml", PROJECT + "colour: red")
    for name, (text, _) in OVERSIZED_INPUTS.items():
        project_directory.write(f"experiments/{name}.yaml", LABEL + text)
    error_lines = run_expecting_input_error(project_directory, "validate").splitlines()
    for name, (_, message) in OVERSIZED_INPUTS.items():
        assert [
            line for line in error_lines if line.startswith(f"experiments/{name}.yaml") and message in line
        ], error_lines


@pytest.mark.parametrize("name", ["../up", "a" * 101])
def test_name_cannot_escape_the_home_directory(project_directory, name):
    project_directory.write("stratagem.yaml", PROJECT.replace("orders:", f"{name}:").replace("shop", name))
    assert run_expecting_input_error(project_directory, "snapshot").count("cannot be a name") == 2
    assert [path.name for path in project_directory.path.iterdir()] == ["stratagem.yaml"]
