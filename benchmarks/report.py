"""The time to rerun Online Retail unchanged, and to write its report."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.harness import measure_seconds, print_result, requires_data
from stratagem.workflows.experiment.model_outputs import RegisterOutput
from stratagem.workflows.experiment.report import write_report
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

RETAIL = Path(__file__).parents[1] / "examples" / "retail"


def _run_experiment() -> dict[str, Any]:
    command = [sys.executable, "-m", "stratagem", "--project", RETAIL, "run", "repurchase", "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


@contextmanager
def _create_first_run() -> Iterator[Run]:
    with TemporaryDirectory() as home:
        os.environ["STRATAGEM_HOME"] = home
        seconds, result = measure_seconds(_run_experiment)
        print_result("the first run, with its capture", seconds, note=f"AUC {result['metrics']['auc']:.3f}")
        yield Run.open(Workspace(RETAIL), result["run_id"])


@requires_data
def benchmark_rerun() -> None:
    """`stratagem run repurchase` again, from the start of its process to its end."""
    with _create_first_run() as run:
        print_result("the second run, compared with a new champion", measure_seconds(_run_experiment)[0])
        print_result("later runs", measure_seconds(_run_experiment, repeats=5)[0], note="median of 5")

        def render_html() -> str:
            return write_report(run, run.get_output(RegisterOutput))

        seconds, html = measure_seconds(render_html)
        print_result(
            "the report, from charts in the store", seconds, note=f"{len(html.encode()) / 1000:.0f} kB"
        )
        run.workspace.store.delete_directory("charts")
        print_result("the report, loading Matplotlib and drawing", measure_seconds(render_html)[0])


CASES = [benchmark_rerun]
