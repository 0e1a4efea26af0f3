"""Time and peak memory of every command, Python call and DAG, on generated orders of several sizes and shapes."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import measure_seconds, print_result, track_peak_memory
from stratagem import Project
from stratagem.demo.runner import DemoRunner
from stratagem.services import run_services
from stratagem.services.client import AirflowClient
from stratagem.workspace import Workspace

HISTORY_DAYS, FIRST_DAY, LAST_DAY = 360, "2024-12-24", "2024-12-25"
EVENT_COUNTS = (5_000, 500_000, 5_000_000)

EXPERIMENT = """
cohort: c0
examples: {every: 28d}
label: {source: orders, agg: any, horizon: 14d}
stratify: {rules: [{where: "country != 'c0'", min_share: 60%}]}
tune: {trials: 20}
slices: [country]
score: true
"""


@dataclass(frozen=True)
class DatasetShape:
    """The dimensions of a generated project."""

    event_count: int = 200_000
    file_count: int = 12
    extra_column_count: int = 0
    id_length: int = 0
    cohort_count: int = 1

    def format_user_id(self, index: int) -> str:
        return f"u{index}".ljust(self.id_length, "x")

    @contextmanager
    def create_project(self) -> Iterator[Path]:
        rng, user_count = np.random.default_rng(0), self.event_count // 25
        activity = rng.lognormal(size=user_count)
        user_index = rng.choice(user_count, self.event_count, p=activity / activity.sum())
        seconds = np.sort(rng.integers(HISTORY_DAYS * 86_400, size=self.event_count))
        orders = pa.table(
            {
                "customer_id": pa.array(map(self.format_user_id, range(user_count))).take(user_index),
                "ordered_at": pd.Timestamp("2024-01-01").to_datetime64().astype("datetime64[s]") + seconds,
                "amount": rng.lognormal(3, 1, self.event_count).round(2),
                "country": pa.array(
                    [f"c{country_index}" for country_index in rng.geometric(0.5, user_count) - 1]
                ).take(user_index),
                **{
                    f"x{index}": rng.normal(size=self.event_count).round(2)
                    for index in range(self.extra_column_count)
                },
            }
        )
        cohorts = "".join(
            f"  c{index}: {{where: recent > {index % 3}, "
            f"rules: [{{where: country = 'c0', max_share: {49 - index}%}}]}}\n"
            for index in range(self.cohort_count)
        )
        with TemporaryDirectory() as directory:
            for name in ("orders", "experiments"):
                Path(directory, name).mkdir()
            for index, rows in enumerate(np.array_split(np.arange(self.event_count), self.file_count)):
                pyarrow.csv.write_csv(orders.take(rows), f"{directory}/orders/{index:04}.csv")
            Path(directory, "experiments/again.yaml").write_text(EXPERIMENT)
            Path(directory, "rules.yaml").write_text("rules: [{where: country = 'c0', share: 30%}]")
            Path(directory, "stratagem.yaml").write_text(
                "name: shop\nschedule: 0 0 29 2 *\n"
                "sources:\n  orders: {path: orders, user: customer_id, time: ordered_at}\n"
                "attributes:\n  country: {source: orders, agg: last, of: country}\n"
                f"  recent: {{source: orders, agg: count, window: 90d}}\ncohorts:\n{cohorts}"
            )
            yield Path(directory)


def report_time_and_memory(title: str, function: Callable[[], object]) -> None:
    """Print the time of `function`, and the peak memory of all subprocesses, plus this process for a Python call."""
    own_processes = [] if title.startswith("stratagem") else [psutil.Process()]
    with track_peak_memory(lambda: [*own_processes, *psutil.Process().children(recursive=True)]) as peaks:
        seconds, _ = measure_seconds(function)
    print_result(title, seconds, note=f"{peaks['all'] / 2**30:.1f} GB")


def measure_commands(shape: DatasetShape) -> None:
    with shape.create_project() as project_directory:
        for line in (
            "--project new init orders",
            "validate",
            f"snapshot --to {FIRST_DAY}",
            f"snapshot --to {LAST_DAY}",
            "run again",
            "run again",
            "compare again",
            "score again --out scores.csv",
            "promote again",
            "status",
            "stratify orders --rules rules.yaml --out sample.parquet",
            f"forget {shape.format_user_id(1)} --yes",
            "prune --keep 0d --yes",
        ):
            command = [sys.executable, "-m", "stratagem", *line.split()]
            run = partial(subprocess.run, command, cwd=project_directory, check=True, capture_output=True)
            report_time_and_memory(f"stratagem {line}"[:50], run)


def measure_python_calls(shape: DatasetShape) -> None:
    spend = {"spend": {"source": "orders", "agg": "sum", "of": "amount", "window": ["7d", "30d"]}}
    with shape.create_project() as project_directory:
        project = Project.open(project_directory)
        report_time_and_memory("snapshot", partial(project.snapshot, end=FIRST_DAY))
        report_time_and_memory("snapshot, one more day", partial(project.snapshot, end=LAST_DAY))
        report_time_and_memory("cohort", lambda: project.cohort("c0", LAST_DAY).count())
        report_time_and_memory("facts", lambda: project.facts("orders", FIRST_DAY).count())
        report_time_and_memory("features", lambda: project.features(project.cohort("c0", LAST_DAY), spend))
        report_time_and_memory("run, as far as the data set", partial(project.run, "again", until="features"))


def measure_dags(shape: DatasetShape) -> None:
    with (
        shape.create_project() as project_directory,
        run_services(workspace := Workspace(project_directory)) as stack,
    ):
        runner, airflow = DemoRunner(stack, workspace), AirflowClient(stack.endpoints)
        airflow.send_request("PATCH", "/dags/shop_again_scores", {"is_paused": True}, update_mask="is_paused")
        for day in (FIRST_DAY, LAST_DAY):
            report_time_and_memory(
                f"facts and cohorts of {day}", partial(runner.run_snapshot, date.fromisoformat(day))
            )
        report_time_and_memory("the experiment", partial(runner.run_experiment, "again"))
        report_time_and_memory(
            "scores", lambda: runner.wait_for_run(airflow.trigger_dag("shop_again_scores", {"day": LAST_DAY}))
        )


def benchmark_small() -> None:
    """Each command on 5,000 events."""
    measure_commands(DatasetShape(EVENT_COUNTS[0]))


def benchmark_medium() -> None:
    """Each command on 500,000 events."""
    measure_commands(DatasetShape(EVENT_COUNTS[1]))


def benchmark_large() -> None:
    """Each command on 5M events."""
    measure_commands(DatasetShape(EVENT_COUNTS[2]))


def benchmark_python() -> None:
    """Each Python call at those sizes, in one Spark session that an extra first run warms up."""
    for event_count in (5_000, *EVENT_COUNTS):
        print(f" {event_count:,} events")
        measure_python_calls(DatasetShape(event_count))


def benchmark_airflow() -> None:
    """Each DAG at those sizes, under a new `stratagem up`."""
    for event_count in EVENT_COUNTS:
        print(f" {event_count:,} events")
        measure_dags(DatasetShape(event_count))


def benchmark_shapes() -> None:
    """Each Python call on 200,000 events, in one Spark session that the first shape warms up."""
    for title, shape in {
        "To warm up": DatasetShape(5_000),
        "Plain": DatasetShape(),
        "200 more columns": DatasetShape(extra_column_count=200),
        "3,000 files": DatasetShape(file_count=3000),
        "Ids of 200 letters": DatasetShape(id_length=200),
        "30 cohorts with rules": DatasetShape(cohort_count=30),
    }.items():
        print(f" {title}")
        measure_python_calls(shape)


CASES = [
    benchmark_small,
    benchmark_medium,
    benchmark_large,
    benchmark_python,
    benchmark_airflow,
    benchmark_shapes,
]
