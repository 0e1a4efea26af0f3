"""Captures that would store wrong facts: they stop with a remedy, or read the source correctly."""

import json
import re
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg2
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from stratagem.cli.app import app
from stratagem.errors import InputError, SourceBehindError
from stratagem.workflows.capture import capture_all_sources, capture_source
from stratagem.workspace import Workspace

FILES = "path: data, user: user, time: time"
LONG_ID = 12345678901234567890


def define_source(project_directory, source=FILES, settings=""):
    project_directory.write("stratagem.yaml", f"name: shop\nsources:\n  orders: {{{source}}}\n{settings}")


def write_days(project_directory, name, days, row_count=20):
    rows = (f"u{index},2024-03-{day:02} {index:02}:00\n" for day in days for index in range(row_count))
    return project_directory.write(name, "user,time\n" + "".join(rows))


def run_capture(project_directory, day=None, **options):
    workspace = Workspace(project_directory.path)
    try:
        capture_all_sources(workspace, day and date(2024, 3, day), **options)
    finally:
        workspace.engine.close()
    return workspace.catalog.captures.find_capture("orders")


def run_command(project_directory, *arguments):
    return CliRunner().invoke(app, ["--project", str(project_directory.path), *arguments])


@pytest.fixture
def execute_sql(postgres):
    with closing(psycopg2.connect(postgres)) as connection:
        connection.autocommit = True
        yield connection.cursor().execute


def test_missing_files_hold_the_frontier_until_their_days_are_declared_closed(project_directory, caplog):
    define_source(project_directory)
    write_days(project_directory, "data/1.csv", [*range(1, 15), 17, 18])
    run_capture(project_directory, 10)
    write_days(project_directory, "data/2.csv", [24])
    # The gap on 15 and 16 March was in the history of the first capture.
    with pytest.raises(SourceBehindError, match=r"closed: \[2024-03-19..2024-03-23\]") as error:
        run_capture(project_directory, 25)
    assert run_capture(project_directory).frontier == date(2024, 3, 19)
    assert "2024-03-19..2024-03-23" in caplog.text
    define_source(project_directory, f"{FILES}, {re.search('`(closed: .*?)`', str(error.value))[1]}")
    assert run_capture(project_directory).frontier == date(2024, 3, 25)


def test_snapshot_names_the_source_that_limits_the_day(project_directory):
    write_days(project_directory, "data/1.csv", range(1, 21))
    write_days(project_directory, "surveys.csv", [1, 2, 3], row_count=1)
    surveys = "  surveys: {path: surveys.csv, user: user, time: time"
    define_source(project_directory, settings=surveys + "}")
    result = run_command(project_directory, "snapshot", "--json")
    output = json.loads(result.stdout)
    [warning] = output["warnings"]
    assert output["to"] == "2024-03-04"
    assert "`surveys` is behind" in warning
    assert warning in result.stderr
    define_source(project_directory, settings=f"{surveys}, {re.search('`(quiet: .*?)`', warning)[1]}}}")
    assert run_capture(project_directory).frontier == date(2024, 3, 21)


def test_a_state_table_that_loses_most_rows_needs_a_confirmation_each_time(project_directory):
    def write_export(users, plan):
        project_directory.write("plans.csv", "user,plan\n" + "".join(f"u{user},{plan}\n" for user in users))

    define_source(project_directory, "path: plans.csv, user: user")
    write_export(range(50), "free")
    run_capture(project_directory)
    for users, rebuild in (([], False), ([], True), (range(50, 100), False)):
        write_export(users, "free")
        with pytest.raises(InputError, match=r"50 of 50 facts.*--confirm-loss"):
            run_capture(project_directory, rebuild=rebuild)
    write_export(range(40), "professional")
    assert run_capture(project_directory).tally.facts == 40
    write_export(range(10), "professional")
    assert run_capture(project_directory, confirm_loss=True).tally.facts == 10
    write_export([], "free")
    with pytest.raises(InputError, match="10 of 10 facts"):
        run_capture(project_directory)


def test_deleting_a_middle_file_stops_the_capture_until_the_given_command_confirms_it(project_directory):
    define_source(project_directory)
    files = [write_days(project_directory, f"data/{day}.csv", [day]) for day in range(1, 13)]
    run_capture(project_directory, 12)
    files[5].unlink()
    with pytest.raises(InputError, match=r"20 of 220 facts, dated 2024-03-06, from .*/6.csv") as error:
        capture_source(Workspace(project_directory.path), "orders", date(2024, 3, 13))
    # Airflow would wait for a source that is behind, and fails at once on any other input error.
    assert not isinstance(error.value, SourceBehindError)
    assert (
        run_command(project_directory, *re.search("`stratagem (.*?)`", str(error.value))[1].split()).exit_code
        == 0
    )
    assert Workspace(project_directory.path).catalog.captures.find_capture("orders").tally.vanished == 20


def test_retention_needs_no_confirmation_but_a_rebuild_after_it_does(project_directory):
    define_source(project_directory)
    files = [write_days(project_directory, f"data/{day}.csv", [day]) for day in range(1, 6)]
    run_capture(project_directory, 5)
    files[0].unlink()
    with pytest.raises(InputError, match=r"20 of 80 facts, dated 2024-03-01.*--rebuild --confirm-loss"):
        run_capture(project_directory, rebuild=True)
    # Retention by age cuts the oldest remaining day at the current time of day.
    project_directory.write("data/2.csv", "user,time\nu19,2024-03-02 19:00\n")
    assert run_capture(project_directory, 6).tally.facts == 100
    with pytest.raises(InputError, match="39 of 100 facts"):
        run_capture(project_directory, rebuild=True)
    project_directory.open().snapshot(rebuild=True, confirm_loss=True)
    assert Workspace(project_directory.path).catalog.captures.find_capture("orders").tally.facts == 61


def test_a_run_is_refused_after_an_edit_of_path_until_a_rebuild(project_directory):
    write_days(project_directory, "old.csv", range(1, 9))
    write_days(project_directory, "new.csv", range(5, 9))
    project_directory.write("experiments/churn.yaml", "label: {source: orders, agg: none, horizon: 1d}")
    define_source(project_directory, "path: old.csv, user: user, time: time")
    run_capture(project_directory)
    define_source(project_directory, "path: new.csv, user: user, time: time")
    with pytest.raises(InputError, match=r"has been edited.*--rebuild"):
        project_directory.open().run("churn")
    assert run_capture(project_directory, rebuild=True).tally.facts == 80


def test_an_unchanged_postgresql_table_loses_nothing_and_an_old_row_is_found(
    project_directory, postgres, execute_sql
):
    execute_sql(
        """CREATE TABLE visits AS SELECT 'a' AS "user", "time"
        FROM generate_series(timestamp '2024-03-01', '2024-03-21 23:00', '1 hour') AS "time" """
    )
    # The project's day starts 8 hours after the server's.
    url = f"{postgres}?options=-ctimezone%3DUTC"
    define_source(
        project_directory,
        f"table: visits, url: '{url}', user: user, time: time",
        "timezone: America/Los_Angeles",
    )
    run_capture(project_directory, 20)
    row_counts = run_capture(project_directory, 21).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (480, 0, 0)
    execute_sql("INSERT INTO visits VALUES ('b', '2024-03-06 23:30'), ('b', '2024-02-01')")
    execute_sql("""DELETE FROM visits WHERE "user" = 'a' AND "time" < '2024-03-04 20:00'""")
    row_counts = run_capture(project_directory, 22).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (506, 2, 0)
    execute_sql("""UPDATE visits SET "user" = 'c' WHERE "user" = 'b' AND "time" > '2024-03-01'""")
    execute_sql(
        "INSERT INTO visits SELECT 'a', generate_series(timestamp '2024-03-22', '2024-03-22 23:00', '1 hour')"
    )
    row_counts = run_capture(project_directory, 23).tally
    assert (row_counts.late, row_counts.vanished) == (3, 1)


def test_an_old_row_of_a_spark_table_is_found(project_directory, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")

    def fill_table(days, renamed_day=None):
        values = [("b" if day == renamed_day else "a", date(2024, 3, day)) for day in days]
        rows = spark.createDataFrame(values, "user string, time date")
        rows.createOrReplaceTempView("clicks")

    define_source(project_directory, "table: clicks, user: user, time: time")
    fill_table(range(1, 21))
    run_capture(project_directory, 20)
    fill_table([2, *range(1, 21)])
    row_counts = run_capture(project_directory, 21).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (21, 1, 0)
    fill_table([2, *range(1, 22)], renamed_day=3)
    row_counts = run_capture(project_directory, 22).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (22, 2, 1)


def test_long_postgresql_numerics_are_distinct_users_and_keys(project_directory, postgres, execute_sql):
    execute_sql(
        f"""CREATE TABLE payments ("user" numeric, card numeric(30, 2), amount numeric, "time" date);
        INSERT INTO payments VALUES ({LONG_ID}, {LONG_ID}, 1 / 3.0, '2024-03-01'),
        ({LONG_ID + 1}.0, {LONG_ID + 1}, 1, '2024-03-01'), (7.0, 7, 1, '2024-03-01'), (7.50, 7, 1, '2024-03-01')"""
    )
    define_source(project_directory, f"table: payments, url: '{postgres}', user: user, time: time")
    run_capture(project_directory)
    facts = project_directory.open().facts("orders", output="arrow")
    assert set(facts["user"].to_pylist()) == {str(LONG_ID), str(LONG_ID + 1), "7", "7.5"}
    assert facts["amount"].type == pa.float64()
    examples = pa.table({"user": ["a"] * 2, "time": ["2024-03-02"] * 2, "card": [str(LONG_ID), "7.0"]})
    features = project_directory.open().features(
        examples, {"uses": {"source": "orders", "agg": "count", "key": "card"}}
    )
    assert {row["card"]: row["uses"] for row in features.to_pylist()} == {str(LONG_ID): 1, "7.0": 2}


def test_ids_are_equal_across_files_of_any_type(project_directory):
    def write_parquet(name, day, user, card):
        table = pa.table({"user": [user], "card": [card], "time": [date(2024, 3, day)]})
        pq.write_table(table, project_directory.write(f"data/{name}.parquet", ""))

    define_source(project_directory)
    write_parquet("integer", 1, 2**53 + 1, "12345678")
    write_parquet("double", 1, 7.0, 12345678.0)
    run_capture(project_directory)
    write_parquet("decimal", 2, Decimal("7.00"), "12345678")
    run_capture(project_directory)
    facts = project_directory.open().facts("orders", output="arrow").to_pylist()
    assert sorted(row["user"] for row in facts) == ["7", "7", str(2**53 + 1)]
    assert {row["card"] for row in facts} == {"12345678"}


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_int96_timestamps_are_instants(project_directory, zone):
    instants = [datetime(2024, 3, day, 3, tzinfo=UTC) for day in (1, 2)]
    for name, instant in zip(("int96", "nanoseconds"), instants, strict=True):
        table = pa.table({"user": ["a"], "time": pa.array([instant], pa.timestamp("ns", "UTC"))})
        path = project_directory.write(f"data/{name}.parquet", "")
        pq.write_table(table, path, use_deprecated_int96_timestamps=name == "int96", store_schema=False)
    define_source(project_directory, settings=f"timezone: {zone}")
    run_capture(project_directory)
    times = project_directory.open().facts("orders", output="arrow")["time"].to_pylist()
    assert sorted(time.timestamp() for time in times) == [instant.timestamp() for instant in instants]


@pytest.mark.slow
def test_a_key_that_exceeds_double_precision_requires_a_rebuild(project_directory, postgres, execute_sql):
    execute_sql(
        """CREATE TABLE cards ("user" text, card numeric, "time" date);
        INSERT INTO cards VALUES ('a', 7, '2024-03-01')"""
    )
    define_source(project_directory, f"table: cards, url: '{postgres}', user: user, time: time")
    run_capture(project_directory)
    execute_sql(
        f"INSERT INTO cards VALUES ('a', {LONG_ID}, '2024-03-02'), ('a', {LONG_ID + 1}, '2024-03-02')"
    )
    run_capture(project_directory)
    examples = pa.table({"user": ["a"], "time": ["2024-03-03"], "card": [str(LONG_ID)]})
    measures = {
        "uses": {"source": "orders", "agg": "count", "key": "card"},
        "cards": {"source": "orders", "agg": "count_distinct", "of": "card"},
    }
    with pytest.raises(InputError, match=r"would merge keys.*--rebuild"):
        project_directory.open().features(examples, measures)
    run_capture(project_directory, rebuild=True)
    [row] = project_directory.open().features(examples, measures).to_pylist()
    assert (row["uses"], row["cards"]) == (1, 3)


@pytest.mark.slow
def test_a_new_member_of_a_cohort_gets_its_whole_history_from_a_table(project_directory, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    rows = [("a", date(2024, 3, day)) for day in range(1, 22)]
    spark.createDataFrame(rows, "user string, time date").createOrReplaceTempView("views")
    project_directory.write("signups.csv", "user,time\nb,2024-03-01\na,2024-03-20\n")
    signups = "  signups: {path: signups.csv, user: user, time: time}\ncohorts: {everyone: }"
    define_source(project_directory, "table: views, user: user, time: time, capture: cohorts", signups)
    assert run_capture(project_directory, 20).tally.facts == 0
    assert run_capture(project_directory, 21).tally.facts == 20
