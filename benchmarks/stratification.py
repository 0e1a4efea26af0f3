"""Compares exact stratified samples with `sampleBy`, `row_number` and datacarve."""

import json
import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from benchmarks.harness import measure_seconds, print_result
from stratagem import InputError, Segment, each, stratify
from stratagem.engine.arrow import write_arrow_table
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.spark.session import get_or_create_session
from stratagem.sampling import Report, Rule
from stratagem.sql.functions import expr
from stratagem.storage.store import Store

CONDITIONS = ("country = 0", "tenure < 30", "plays = 1")
RULES = [
    Segment(CONDITIONS[0]).share(0.30),
    Segment(CONDITIONS[1]).min_share(0.25),
    Segment(CONDITIONS[2]).max_share(0.05),
]
_CELL_SQL = " + ".join(f"{2**index} * int({condition})" for index, condition in enumerate(CONDITIONS))

_DATACARVE_PROGRAM = """
import sys, time
import numpy as np, pyarrow.parquet as pq
from datacarve import undersample_dataset

started = time.perf_counter()
table = pq.read_table(sys.argv[1])
country, tenure, plays = (table[name].to_numpy() for name in ("country", "tenure", "plays"))
chosen = undersample_dataset(
    np.column_stack([country == 0, tenure < 30, plays == 1]).astype(float), 1000,
    target_distribution=[[70, 30], [75, 25], [95, 5]], categorical_dims=[0, 1, 2], lamda=0,
    prereduce="auto", verbose=False, scatterplot_matrix=False,
)
print(len(table.filter(chosen)), time.perf_counter() - started)
"""


@contextmanager
def generate_users(row_count: int) -> Iterator[tuple[DataFrame, str]]:
    """Yield generated users in Parquet, and their directory. The largest of 200 countries has 17% of them."""

    def build_uniform_sql(seed: int) -> str:
        return f"pmod(xxhash64(id, {seed}), 1000000) / 1e6"

    spark = get_or_create_session()
    with TemporaryDirectory() as directory:
        spark.range(row_count, numPartitions=max(2, row_count // 4_000_000)).selectExpr(
            "id AS user_id",
            f"int(200 * pow({build_uniform_sql(1)}, 3)) AS country",
            f"int(365 * {build_uniform_sql(2)}) AS tenure",
            f"int(-8 * ln(1 - {build_uniform_sql(3)})) AS plays",
            f"int(1 + 4 * {build_uniform_sql(4)}) AS devices",
            f"round(100 * {build_uniform_sql(5)}, 2) AS spend",
        ).write.parquet(directory, mode="overwrite")
        yield spark.read.parquet(directory), directory


def generate_arrow_users(row_count: int) -> pa.Table:
    """Return users with the columns and distributions of `generate_users`, without starting Spark."""
    generate_uniform = partial(np.random.default_rng(0).random, row_count)
    return pa.table(
        {
            "user_id": np.arange(row_count),
            "country": (200 * generate_uniform() ** 3).astype(np.int32),
            "tenure": (365 * generate_uniform()).astype(np.int32),
            "plays": (-8 * np.log(1 - generate_uniform())).astype(np.int32),
            "devices": (1 + 4 * generate_uniform()).astype(np.int32),
            "spend": (100 * generate_uniform()).round(2),
        }
    )


def materialize_rows(rows: DataFrame) -> None:
    rows.write.format("noop").mode("overwrite").save()


def sample_with_stratagem(table: DataFrame, rules: Sequence[Rule] = RULES, **options: object) -> Report:
    sample = stratify(table, rules, key="user_id", **options)
    materialize_rows(sample.rows)
    return sample.report


def sample_with_sample_by(table: DataFrame, cell_quotas: dict[int, int]) -> DataFrame:
    cells = table.withColumn("cell", F.expr(_CELL_SQL))
    rates = {cell: cell_quotas.get(cell, 0) / rows for cell, rows in cells.groupBy("cell").count().collect()}
    materialize_rows(sample := cells.sampleBy("cell", rates, seed=0))
    return sample


def sample_with_row_number(table: DataFrame, cell_quotas: dict[int, int]) -> None:
    cells = table.withColumn("cell", F.expr(_CELL_SQL))
    cells.groupBy("cell").count().collect()
    row_number = F.row_number().over(Window.partitionBy("cell").orderBy(F.xxhash64("user_id")))
    quota_map = F.create_map(*(F.lit(value) for pair in cell_quotas.items() for value in pair))
    materialize_rows(
        cells.withColumn("row_number", row_number).where(F.col("row_number") <= quota_map[F.col("cell")])
    )


def compute_cell_quotas(table: DataFrame) -> dict[int, int]:
    """Return the sample size of each cell. The peers cannot solve overlapping rules, so they get this untimed."""
    return dict(stratify(table, RULES, key="user_id").rows.groupBy(F.expr(_CELL_SQL)).count().collect())


def compare_with_sample_by(table: DataFrame, repeats: int) -> tuple[float, dict[int, int]]:
    """Time the two samplers alternately, after `repeats` warm-up rounds. Return our seconds and the quotas."""
    cell_quotas = compute_cell_quotas(table)
    samplers = partial(sample_with_stratagem, table), partial(sample_with_sample_by, table, cell_quotas)
    timings = [list(map(measure_seconds, samplers)) for _ in range(2 * repeats)][repeats:]
    seconds, peer_seconds = (median(timing[index][0] for timing in timings) for index in (0, 1))
    (_, report), (_, approximate_sample) = timings[-1]
    print_result(f"stratify, {report.rows_in:,} rows", seconds, note=f"{report.rows_out:,} kept")
    print_result("count and sampleBy", peer_seconds, seconds, f"{approximate_sample.count():,} kept")
    return seconds, cell_quotas


def benchmark_overlapping() -> None:
    """16M rows under three overlapping rules."""
    with generate_users(16_000_000) as (table, _):
        seconds, cell_quotas = compare_with_sample_by(table, repeats=5)
        print_result(
            "count and row_number",
            measure_seconds(partial(sample_with_row_number, table, cell_quotas), repeats=2)[0],
            seconds,
        )


def compare_with_duckdb(row_count: int) -> None:
    """Time the local engine and DuckDB's `row_number`, from a Parquet file to the sample in Arrow."""
    with TemporaryDirectory() as directory, closing(LocalEngine("UTC", Path(directory, "spill"))) as engine:
        store = Store(directory)
        ref = write_arrow_table(store, generate_arrow_users(row_count).to_reader(2**18), "users")
        table = engine.read_table(store, ref)
        cell_quotas = dict(stratify(table, RULES, key="user_id").rows.count_by(expr(_CELL_SQL)).collect())
        cell_sql = " + ".join(
            f"{2**index} * ({condition})::INT" for index, condition in enumerate(CONDITIONS)
        )
        cells_sql = f"(SELECT *, {cell_sql} AS cell FROM '{directory}/{ref.path}/*.parquet')"
        quota_sql = f"{[cell_quotas.get(cell, 0) for cell in range(2 ** len(CONDITIONS))]}[cell + 1]"

        def sample_locally() -> int:
            return len(stratify(table, RULES, key="user_id").rows.to_arrow())

        def sample_in_duckdb() -> int:
            with duckdb.connect() as database:
                database.execute("SET enable_progress_bar = false")
                database.sql(f"SELECT cell, count(*) FROM {cells_sql} GROUP BY cell").fetchall()
                row_number_sql = "row_number() OVER (PARTITION BY cell ORDER BY hash(user_id))"
                return len(
                    database.sql(f"FROM {cells_sql} QUALIFY {row_number_sql} <= {quota_sql}").to_arrow_table()
                )

        seconds, kept_count = measure_seconds(sample_locally, repeats=3)
        peer_seconds, peer_count = measure_seconds(sample_in_duckdb, repeats=3, warmups=1)
        print_result(f"stratify, {row_count:,} rows", seconds, note=f"{kept_count:,} kept")
        print_result("count and row_number in DuckDB", peer_seconds, seconds, f"{peer_count:,} kept")


def benchmark_local() -> None:
    """The same on the local engine."""
    compare_with_duckdb(16_000_000)


def benchmark_thousand() -> None:
    """1,000 of 16M rows."""
    with generate_users(16_000_000) as (table, directory):
        seconds, report = measure_seconds(
            partial(sample_with_stratagem, table, size=1000), repeats=3, warmups=3
        )
        print_result("stratify", seconds, note=f"{report.rows_out:,} kept")
        # Its solver needs an older protobuf than ours, so it gets an environment of its own.
        isolation_arguments = [
            "run",
            "--quiet",
            "--isolated",
            "--no-project",
            "--with=datacarve==0.2.0",
            "--with=pyarrow",
        ]
        command = [
            sys.executable,
            "-m",
            "uv",
            *isolation_arguments,
            "python",
            "-c",
            _DATACARVE_PROGRAM,
            directory,
        ]
        kept_count, peer_seconds = subprocess.check_output(command, text=True).split()[-2:]
        print_result("datacarve", float(peer_seconds), seconds, f"{int(kept_count):,} kept")


def benchmark_small() -> None:
    """1.6M and 10,000 rows in a warm Spark."""
    for row_count in (1_600_000, 10_000):
        with generate_users(row_count) as (table, _):
            compare_with_sample_by(table, repeats=7)


def benchmark_many_cells() -> None:
    """200 countries under `each` and ten more rules on 1.6M rows; then `each` on an id."""
    extra_rules = [
        *RULES[1:],
        Segment("devices >= 3").share(0.55),
        Segment("spend > 90").min_share(0.12),
        Segment("plays > 20").min_share(0.10),
        Segment("plays = 0").max_share(0.10),
        Segment("tenure > 300").max_share(0.12),
        Segment("spend < 5").max_count(10_000),
        Segment("devices = 1").max_share(0.20),
        Segment("tenure < 30 AND spend > 90").min_count(3_000),
    ]
    with generate_users(1_600_000) as (table, _):
        sample_with_stratagem(table, extra_rules)
        for name, rule, margin in [
            ("max_share 1%", each("country").max_share(0.01), 0),
            ("equal", each("country").share("equal"), 0),
            ("equal, margin 5%", each("country").share("equal"), 0.05),
        ]:
            seconds, report = measure_seconds(
                partial(sample_with_stratagem, table, [rule, *extra_rules], margin=margin)
            )
            print_result(
                f"each country {name}", seconds, note=f"{report.cells:,} cells, {report.rows_out:,} kept"
            )

        def assert_rejected() -> None:
            with suppress(InputError):
                sample_with_stratagem(table, [each("user_id").max_count(1)])
                raise AssertionError("`each` on an id was not rejected.")

        print_result("each user_id, refused", measure_seconds(assert_rejected)[0])


def benchmark_scale() -> None:
    """16M and 160M rows, with the peak memory of the Python driver."""
    for row_count in (16_000_000, 160_000_000):
        with generate_users(row_count) as (table, _):
            seconds, report = measure_seconds(
                partial(sample_with_stratagem, table), warmups=3 * (row_count < 10**8)
            )
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print_result(
                f"stratify, {row_count:,} rows", seconds, note=f"{report.rows_out:,} kept, {peak:,} MB"
            )


def benchmark_command() -> None:
    """`stratagem stratify` from start to exit, CSV to CSV."""
    for row_count in (5_000, 4_000_000):
        with TemporaryDirectory() as directory:
            source, rules, output_file = (
                Path(directory, file) for file in ("users.csv", "rules.yaml", "sample.csv")
            )
            pyarrow.csv.write_csv(generate_arrow_users(row_count), source)
            rules.write_text(json.dumps({"rules": [rule.spec.model_dump(mode="json") for rule in RULES]}))
            arguments = ["stratify", source, "--rules", rules, "--out", output_file, "--key", "user_id"]
            run = partial(subprocess.run, check=True, capture_output=True)
            print_result(
                f"{row_count:,} rows",
                measure_seconds(partial(run, [sys.executable, "-m", "stratagem", *arguments]))[0],
            )


CASES = [
    benchmark_overlapping,
    benchmark_local,
    benchmark_thousand,
    benchmark_small,
    benchmark_many_cells,
    benchmark_scale,
    benchmark_command,
]
