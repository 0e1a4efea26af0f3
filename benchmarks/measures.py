"""Compares point-in-time features with range joins, and measures the cost of capture."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date, timedelta
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import measure_seconds, print_result, requires_data
from stratagem import Project
from stratagem.engine.spark.session import get_or_create_session
from stratagem.workflows.capture import capture_all_sources
from stratagem.workspace import Workspace

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

WINDOW_DAYS = (1, 7, 30, 90)
START_DAY, HISTORY_DAYS = date(2024, 1, 1), 365
_DAY_US = 86_400_000_000
_FILE_ROWS = 2_500_000
_AGGREGATION_SQL = {
    "count": "count({})",
    "sum": "coalesce(sum({}), 0)",
    "max": "max({})",
    "count_distinct": "count(DISTINCT {})",
}


class EventProject:
    """A year of generated events in Parquet, and examples at random times."""

    def __init__(
        self, directory: Path, event_count: int, *, hot_user_share: float = 0, engine: str = "spark"
    ) -> None:
        self.directory = directory
        self.event_count = event_count
        self.user_count = event_count // 100
        self.hot_user_share = hot_user_share
        self.rng = np.random.default_rng(0)
        (directory / "events").mkdir()
        for index, start in enumerate(range(0, event_count, _FILE_ROWS)):
            self.add_events(f"{index}", min(_FILE_ROWS, event_count - start), range(HISTORY_DAYS))
        examples = self._generate_rows(event_count // 40, range(90, HISTORY_DAYS), hot_user_share / 100)
        pq.write_table(pa.table(examples), directory / "examples.parquet")
        source = "{path: events, user: user, time: time, quiet: 9d}"
        (directory / "stratagem.yaml").write_text(
            f"name: shop\nengine: {engine}\nsources:\n  events: {source}"
        )

    @cached_property
    def spark(self) -> SparkSession:
        return get_or_create_session({"spark.sql.session.timeZone": "UTC"})

    def add_events(self, name: str, count: int, days: range) -> None:
        values = {
            "amount": self.rng.gamma(2, 20, count).round(2),
            "item": self.rng.integers(0, 500, count),
        }
        pq.write_table(
            pa.table(self._generate_rows(count, days, self.hot_user_share) | values),
            self.directory / f"events/{name}.parquet",
        )

    def capture(self, days: int = HISTORY_DAYS, *, rebuild: bool = False) -> None:
        capture_all_sources(Workspace(self.directory), START_DAY + timedelta(days), rebuild=rebuild)

    def compute_features(self, aggs: Mapping[str, str]) -> list[str]:
        """Compute the features with Stratagem, and return the result's files. `aggs` maps aggregations to columns."""
        windows = [f"{days}d" for days in WINDOW_DAYS]
        measures = {
            agg: {"source": "events", "agg": agg, "of": operand, "window": windows}
            for agg, operand in aggs.items()
        }
        examples = self.spark.read.parquet(str(self.directory / "examples.parquet"))
        return [
            uri.removeprefix("file://")
            for uri in Project.open(self.directory).features(examples, measures).inputFiles()
        ]

    def build_range_join(
        self, aggs: Mapping[str, str], events: str, examples: str, visibility_sql: str = "true"
    ) -> str:
        """Return the conventional query for both Spark and DuckDB: one join over the longest window."""
        columns = []
        for agg, operand in aggs.items():
            for days in WINDOW_DAYS:
                in_window_sql = f"CASE WHEN f.time >= e.time - INTERVAL {days} DAY THEN {{}} END"
                if agg in _AGGREGATION_SQL:
                    expression = _AGGREGATION_SQL[agg].format(in_window_sql.format(f"f.{operand}"))
                else:
                    expression = f"max_by(f.{operand}, {in_window_sql.format('f.time')})"
                columns.append(f"{expression} AS {agg}_{days}d")
        return f"""SELECT e.user, e.time, {", ".join(columns)} FROM {examples} e LEFT JOIN {events} f
            ON f.user = e.user AND f.time < e.time AND f.time >= e.time - INTERVAL {WINDOW_DAYS[-1]} DAY
            AND {visibility_sql}
            GROUP BY e.user, e.time"""

    def join_in_spark(self, aggs: Mapping[str, str]) -> str:
        tables = (f"parquet.`{self.directory / name}`" for name in ("events", "examples.parquet"))
        self.spark.sql(self.build_range_join(aggs, *tables)).write.parquet(
            str(self.directory / "spark"), mode="overwrite"
        )
        return f"{self.directory}/spark/*.parquet"

    def join_in_duckdb(self, aggs: Mapping[str, str], visibility_sql: str = "true") -> str:
        events = f"read_parquet('{self.directory}/events/*.parquet', filename = true)"
        return self.run_in_duckdb(
            self.build_range_join(aggs, events, f"'{self.directory}/examples.parquet'", visibility_sql)
        )

    def run_in_duckdb(self, query: str) -> str:
        """Write the result of `query` to a Parquet file, and return its path."""
        with duckdb.connect() as database:
            # The times have no zone, because DuckDB's calendar arithmetic on zoned timestamps is slow.
            database.execute(
                f"SET enable_progress_bar = false; COPY ({query}) TO '{self.directory}/duckdb.parquet'"
            )
        return f"{self.directory}/duckdb.parquet"

    def _generate_rows(self, row_count: int, days: range, hot_user_share: float) -> dict[str, Any]:
        users = np.where(
            self.rng.random(row_count) < hot_user_share, 0, self.rng.integers(0, self.user_count, row_count)
        )
        offsets_us = self.rng.integers(days.start * _DAY_US, days.stop * _DAY_US, row_count)
        return {"user": users, "time": np.datetime64(START_DAY, "us") + offsets_us}


@contextmanager
def create_event_project(event_count: int = 20_000_000, **options: Any) -> Iterator[EventProject]:
    with TemporaryDirectory() as directory:
        yield EventProject(Path(directory), event_count, **options)


def require_equal(*results: str | list[str]) -> None:
    query = "SELECT COLUMNS('_[0-9]+d')::DOUBLE FROM read_parquet(?) ORDER BY user::BIGINT, time"
    first, *others = (duckdb.execute(query, [result]).df() for result in results)
    for other in others:
        np.testing.assert_allclose(first, other[first.columns], rtol=1e-9)


BASIC_AGGREGATIONS = {"count": "amount", "sum": "amount", "max": "amount"}
COSTLY_AGGREGATIONS = {"count_distinct": "item", "last": "amount"}


def benchmark_windows() -> None:
    """20M events, 200,000 users, 500,000 examples; count, sum and max over 1, 7, 30 and 90 days."""
    with create_event_project() as project:
        events = project.spark.read.parquet(str(project.directory / "events"))
        capture_seconds, _ = measure_seconds(partial(project.capture, rebuild=True), warmups=1)
        copy_seconds, _ = measure_seconds(
            lambda: events.write.parquet(str(project.directory / "copy"), mode="overwrite"), warmups=1
        )
        print_result("capture", capture_seconds)
        print_result("a plain Parquet copy in Spark", copy_seconds, capture_seconds)
        stratagem_seconds, stratagem_result = measure_seconds(
            partial(project.compute_features, BASIC_AGGREGATIONS), repeats=5, warmups=2
        )
        print_result("Stratagem", stratagem_seconds)
        for name, peer, repeats in (
            ("DuckDB", project.join_in_duckdb, 3),
            ("Spark", project.join_in_spark, 1),
        ):
            seconds, peer_result = measure_seconds(partial(peer, BASIC_AGGREGATIONS), repeats, warmups=1)
            require_equal(stratagem_result, peer_result)
            print_result(f"range join in {name}", seconds, stratagem_seconds)


EXPRESSION_MEASURES = {
    "count": {"where": "amount > 20 AND item % 10 < 7"},
    "sum": {"of": "amount * (1 + item % 3)", "where": "item < 400"},
    "max": {"of": "amount / (1 + item)"},
}
"""By aggregation. Spark and DuckDB agree on this SQL."""


def compare_local_expressions(event_count: int) -> None:
    """Time `EXPRESSION_MEASURES` on the local engine and as DuckDB's range join, from Parquet to Parquet."""
    with create_event_project(event_count, engine="local") as project:
        directory, windows = project.directory, [f"{days}d" for days in WINDOW_DAYS]
        measures = {
            agg: {"source": "events", "agg": agg, "window": windows, **settings}
            for agg, settings in EXPRESSION_MEASURES.items()
        }
        operands = ", ".join(
            f"CASE WHEN {settings.get('where', 'true')} THEN {settings.get('of', 'true')} END AS {agg}_operand"
            for agg, settings in EXPRESSION_MEASURES.items()
        )
        query = project.build_range_join(
            {agg: f"{agg}_operand" for agg in EXPRESSION_MEASURES},
            f"(SELECT user, time, {operands} FROM '{directory}/events/*.parquet')",
            f"'{directory}/examples.parquet'",
        )

        def compute_features() -> str:
            features = Project.open(directory).features(
                pq.read_table(directory / "examples.parquet"), measures
            )
            pq.write_table(features, directory / "stratagem.parquet")
            return f"{directory}/stratagem.parquet"

        print_result("capture", measure_seconds(project.capture)[0])
        seconds, result = measure_seconds(compute_features, repeats=3, warmups=1)
        peer_seconds, peer_result = measure_seconds(
            partial(project.run_in_duckdb, query), repeats=3, warmups=1
        )
        require_equal(result, peer_result)
        print_result("Stratagem", seconds)
        print_result("range join in DuckDB", peer_seconds, seconds)


def benchmark_local_expressions() -> None:
    """The same twelve features with `where` and `of` expressions, on the local engine."""
    compare_local_expressions(20_000_000)


def benchmark_worst_cases() -> None:
    """The `windows` case, in shapes that could be much slower."""

    def compare_with_duckdb(
        title: str, project: EventProject, aggs: Mapping[str, str], visibility_sql: str = "true"
    ) -> None:
        stratagem_seconds, stratagem_result = measure_seconds(
            partial(project.compute_features, aggs), repeats=3, warmups=1
        )
        seconds, peer_result = measure_seconds(partial(project.join_in_duckdb, aggs, visibility_sql))
        require_equal(stratagem_result, peer_result)
        print_result(title, stratagem_seconds)
        print_result("  range join in DuckDB", seconds, stratagem_seconds)

    with create_event_project() as project:
        project.capture()
        compare_with_duckdb("count_distinct and last", project, COSTLY_AGGREGATIONS)
        project.add_events("late", project.event_count // 100, range(HISTORY_DAYS))
        print_result(
            "capturing 1% late rows, spread over the year",
            measure_seconds(partial(project.capture, HISTORY_DAYS + 1))[0],
        )
        has_arrived_sql = (
            f"(f.filename NOT LIKE '%late%' OR e.time >= DATE '{START_DAY + timedelta(HISTORY_DAYS + 1)}')"
        )
        compare_with_duckdb("1% late rows", project, BASIC_AGGREGATIONS, has_arrived_sql)
    with create_event_project(hot_user_share=0.1) as project:
        project.capture()
        compare_with_duckdb("one user with 10% of the events and 500 examples", project, BASIC_AGGREGATIONS)


def benchmark_daily() -> None:
    """A year of daily captures of 5,000 events, against the same rows captured at once."""
    with create_event_project(2_000_000) as project:
        shutil.rmtree(project.directory / "events")
        (project.directory / "events").mkdir()
        seconds = []
        for day in range(HISTORY_DAYS):
            project.add_events(f"{day}", 5_000, range(day, day + 1))
            seconds.append(measure_seconds(partial(project.capture, day + 1))[0])
        print_result("a capture in the second month (median)", float(np.median(seconds[30:60])))
        print_result("a capture in the last month (median)", float(np.median(seconds[-30:])))
        daily_seconds, daily_result = measure_seconds(
            partial(project.compute_features, BASIC_AGGREGATIONS), repeats=3, warmups=1
        )
        project.capture(rebuild=True)
        single_seconds, single_result = measure_seconds(
            partial(project.compute_features, BASIC_AGGREGATIONS), repeats=3, warmups=1
        )
        require_equal(daily_result, single_result)
        print_result("features after daily captures", daily_seconds)
        print_result("features after one capture", single_seconds, daily_seconds)


@requires_data
def benchmark_snapshots() -> None:
    """A year of Online Retail snapshots in one pass, against every 15th day alone."""
    with TemporaryDirectory() as directory:
        shutil.copy(Path(__file__).parents[1] / "examples/retail/stratagem.yaml", directory)
        project = Project.open(directory)
        [last_day] = project.snapshot()
        days = [last_day - timedelta(days_ago) for days_ago in range(365, 0, -1)]
        single_day_seconds = [measure_seconds(partial(project.snapshot, day, day))[0] for day in days[::15]]
        project.snapshot(rebuild=True)
        one_pass_seconds, _ = measure_seconds(partial(project.snapshot, days[0], days[-1]))
        print_result("one pass", one_pass_seconds)
        print_result(
            "day by day (365 times the median)", 365 * float(np.median(single_day_seconds)), one_pass_seconds
        )


def benchmark_scale() -> None:
    """Ten times the events, users and examples."""
    for event_count in (20_000_000, 200_000_000):
        with create_event_project(event_count) as project:
            print_result(f"capture of {event_count:,} events", measure_seconds(project.capture)[0])
            seconds, _ = measure_seconds(partial(project.compute_features, BASIC_AGGREGATIONS), warmups=1)
            workers = [
                child for child in psutil.Process().children(recursive=True) if "python" in child.name()
            ]
            peak = max(_read_peak_megabytes(worker.pid) for worker in workers)
            print_result("features", seconds, note=f"largest worker so far: {peak} MB")


def _read_peak_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


CASES = [
    benchmark_windows,
    benchmark_local_expressions,
    benchmark_worst_cases,
    benchmark_daily,
    benchmark_snapshots,
    benchmark_scale,
]
