"""Whole commands on the local engine, from a cold start, beside release 0.2.0 and beside a plain script.

Release 0.2.0 is installed on first use into .venv/baseline, unless STRATAGEM_BASELINE names its `stratagem` program.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import psutil

from benchmarks.entry_points import FIRST_DAY, LAST_DAY, DatasetShape
from benchmarks.harness import measure_seconds, print_result, requires_data, track_peak_memory

ROOT = Path(__file__).parents[1]
BASELINE_COMMIT = "da76db9"
STRATAGEM = [sys.executable, "-m", "stratagem"]

FEATURES = """
features:
  orders: {source: orders, agg: count, window: [7d, 30d, 90d]}
  orders_ever: {source: orders, agg: count}
  spend: {source: orders, agg: sum, of: amount, window: [30d, 90d]}
  mean_amount: {source: orders, agg: mean, of: amount, window: 90d}
  max_amount: {source: orders, agg: max, of: amount, window: 90d}
  large_orders: {source: orders, agg: count, where: amount > 50, window: 90d}
  recency: {source: orders, agg: days_since_last}
  tenure: {source: orders, agg: days_since_first}
  last_amount: {source: orders, agg: last, of: amount}
"""
# The same examples, split, features and number of trials as in plain_script.py.
SCRIPT_EXPERIMENT = f"""
examples: {{from: 2024-04-01, to: 2024-12-09, every: 28d}}
label: {{source: orders, agg: any, horizon: 14d}}
split: {{test: 2024-10-14}}
{FEATURES}"""
PLAIN_PROJECT = "name: shop\nsources:\n  orders: {path: orders, user: customer_id, time: ordered_at}\n"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    """Of all processes together. A page that they share counts once."""
    peak_anonymous_bytes: int
    stdout: str

    def format_memory(self) -> str:
        return f"{self.peak_bytes / 2**30:.2f} GB"


def measure_command(command: Sequence[str | Path], directory: Path, **environment: str) -> Measurement:
    run = partial(
        subprocess.run, command, cwd=directory, env=os.environ | environment, text=True, capture_output=True
    )
    with track_peak_memory(lambda: psutil.Process().children(recursive=True), is_proportional=True) as peaks:
        seconds, process = measure_seconds(run)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stdout}{process.stderr}")
    return Measurement(seconds, peaks["all"], peaks["anonymous"], process.stdout)


def install_baseline() -> Path:
    """Return the `stratagem` program of release 0.2.0, in an environment of its own."""
    directory = ROOT / ".venv/baseline"
    program = Path(os.environ.get("STRATAGEM_BASELINE") or directory / ".venv/bin/stratagem")
    if not program.exists():
        directory.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "archive", BASELINE_COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=directory, check=True)
        subprocess.run(["make", "install"], cwd=directory, check=True)
    return program


def compare_releases(project_directory: Path, lines: Sequence[str]) -> None:
    """Run each command line with both releases in turn, each in its own copy of the project."""
    baseline = install_baseline()
    with TemporaryDirectory() as temporary_directory:
        ours, theirs = (Path(temporary_directory, name) for name in ("current", "baseline"))
        for copy in (ours, theirs):
            shutil.copytree(project_directory, copy, ignore=shutil.ignore_patterns(".stratagem"))
        for line in lines:
            current = measure_command([*STRATAGEM, *line.split()], ours)
            previous = measure_command([baseline, *line.split()], theirs)
            print_result(f"stratagem {line}"[:50], current.seconds, note=current.format_memory())
            print_result("  0.2.0", previous.seconds, current.seconds, previous.format_memory())


def benchmark_commands() -> None:
    """Each command that reads data, on 5,000 events."""
    shape = DatasetShape(5_000)
    with shape.create_project() as directory:
        lines = [
            "validate",
            f"snapshot --to {FIRST_DAY}",
            "stratify orders --rules rules.yaml --out sample.parquet",
        ]
        compare_releases(
            directory, [*lines, "run again", "score again", f"forget {shape.format_user_id(1)} --yes"]
        )


def benchmark_cohorts() -> None:
    """The first snapshot and then one more day, with 30 cohorts that have rules, on 200,000 events."""
    with DatasetShape(cohort_count=30).create_project() as directory:
        compare_releases(directory, [f"snapshot --to {day}" for day in (FIRST_DAY, LAST_DAY)])


@requires_data
def benchmark_retail() -> None:
    """Online Retail from its CSV files, in a new project each time: to the data set, and to a champion."""
    for line in ("run repurchase --until features", "run repurchase"):
        compare_releases(ROOT / "examples/retail", [line])


def compare_with_script(event_count: int) -> None:
    with DatasetShape(event_count).create_project() as directory:
        (directory / "stratagem.yaml").write_text(PLAIN_PROJECT)
        (directory / "experiments/again.yaml").write_text(SCRIPT_EXPERIMENT)
        ours = measure_command([*STRATAGEM, "run", "again", "--json"], directory)
        script = measure_command(
            [sys.executable, "-P", ROOT / "benchmarks/plain_script.py", "orders"], directory
        )
    our_loss = json.loads(ours.stdout)["metrics"]["log_loss"]
    print_result("stratagem run", ours.seconds, note=f"{ours.format_memory()}, test log loss {our_loss:.5f}")
    script_note = f"{script.format_memory()}, test log loss {float(script.stdout):.5f}"
    print_result("DuckDB, LightGBM and Optuna", script.seconds, ours.seconds, script_note)


def benchmark_script_medium() -> None:
    """From 500,000 events in CSV to a model after 60 trials, beside a plain script."""
    compare_with_script(500_000)


def benchmark_script_large() -> None:
    """The same on 5M events."""
    compare_with_script(5_000_000)


def benchmark_memory_limit() -> None:
    """20M and 200M events in Parquet, captured and featurised with a memory limit of 4 GB."""
    base_seconds = None
    for event_count in (20_000_000, 200_000_000):
        with TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            duckdb.execute(
                f"""SET enable_progress_bar = false; COPY (
                    SELECT (hash(range) % {event_count // 200})::BIGINT AS customer_id,
                        TIMESTAMP '2024-01-01' + to_seconds(range * 360 * 86400 // {event_count}) AS ordered_at,
                        hash(range, 1) % 10000 / 100 AS amount
                    FROM range({event_count})
                ) TO '{directory}/orders' (FORMAT parquet, FILE_SIZE_BYTES '200MB')"""
            )
            (directory / "experiments").mkdir()
            (directory / "stratagem.yaml").write_text(PLAIN_PROJECT)
            (directory / "experiments/again.yaml").write_text(
                SCRIPT_EXPERIMENT.replace("agg: any", "agg: count")
            )
            command = [*STRATAGEM, "run", "again", "--until", "features"]
            result = measure_command(command, directory, STRATAGEM_MEMORY_LIMIT="4GB")
        note = f"{result.format_memory()}, {result.peak_anonymous_bytes / 2**30:.2f} GB without mapped files"
        print_result(f"{event_count:,} events", result.seconds, base_seconds, note)
        base_seconds = result.seconds


CASES = [
    benchmark_commands,
    benchmark_cohorts,
    benchmark_retail,
    benchmark_script_medium,
    benchmark_script_large,
    benchmark_memory_limit,
]
