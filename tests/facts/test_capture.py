"""What a capture stores when a source's files, tables or definition change."""

from datetime import date, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stratagem.errors import InputError
from stratagem.facts.table import Facts
from stratagem.workflows.capture import capture_all_sources
from stratagem.workspace import Workspace

HEADER = "user,time,amount\n"


def define_source(project_directory, source="path: data/*, user: user, time: time, quiet: 30d", settings=""):
    project_directory.write("stratagem.yaml", f"name: shop\n{settings}\nsources:\n  orders: {{{source}}}")


def run_capture(project_directory, day=None, **options):
    workspace = Workspace(project_directory.path)
    try:
        capture_all_sources(workspace, day and date(2024, 3, day), **options)
    finally:
        workspace.engine.close()
    return workspace.catalog.captures.find_capture("orders")


def load_facts(project_directory, capture_number):
    workspace = Workspace(project_directory.path)
    capture = workspace.catalog.captures.find_capture("orders", capture_number)
    return Facts.from_capture(workspace.engine, workspace.store, workspace.catalog, capture)


def compute_sums(project_directory, *days, of="amount"):
    """Return user a's sum at the start of each of `days` in March 2024."""
    examples = pa.table({"user": ["a"] * len(days), "time": [f"2024-03-{day:02}" for day in days]})
    table = project_directory.open().features(
        examples, {"total": {"source": "orders", "agg": "sum", "of": of}}
    )
    return table.sort_by("time")["total"].to_pylist()


def read_amounts(project, as_of=None):
    return sorted(project.facts("orders", as_of, output="arrow")["amount"].to_pylist())


def test_late_corrected_and_vanished_rows_count_from_the_capture_that_finds_them(project_directory):
    define_source(project_directory)
    duplicate_rows = "a,2024-03-02,1\n" * 3
    project_directory.write(
        "data/1.csv", f"{HEADER}a,2024-03-01,0\n{duplicate_rows}a,2024-03-05,10\na,2024-03-10,1000\n"
    )
    assert run_capture(project_directory, 10).tally.facts == 5
    assert run_capture(project_directory, 10).number == 1

    project_directory.write(
        "data/1.csv", f"{HEADER}a,2024-03-01,0\n{duplicate_rows[15:]}a,2024-03-05,12\na,2024-03-10,1000\n"
    )
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-05,100\n")
    row_counts = run_capture(project_directory, 12).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (6, 2, 2)
    assert compute_sums(project_directory, 8, 10, 11, 12) == [13, 13, 1013, 1114]
    assert compute_sums(project_directory, 11, 12, of="amount * 2") == [2026, 2228]
    project = project_directory.open()
    assert read_amounts(project, "2024-03-08") == [0, 1, 1, 1, 10]
    assert read_amounts(project) == [0, 1, 1, 12, 100, 1000]

    run_capture(project_directory, 12, rebuild=True)
    assert compute_sums(project_directory, 8) == [114]


def test_moving_rows_adding_a_column_and_dropping_old_files_correct_nothing(project_directory):
    define_source(project_directory)
    old_file = project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\n")
    moved_file = project_directory.write("data/2.csv", f"{HEADER}a,2024-03-03,2\n17.0,2024-03-03,2\n")
    run_capture(project_directory, 5)
    old_file.unlink()
    moved_file.unlink()
    rows = "a;2024-03-03 00:00:00;2,0;7\n17;2024-03-03;2;7\na;2024-03-06;4,5;8\n"
    project_directory.write("data/3.csv", f"User;time;amount;tip\n{rows}")
    row_counts = run_capture(project_directory, 7).tally
    assert (row_counts.facts, row_counts.late, row_counts.vanished) == (4, 0, 0)
    assert compute_sums(project_directory, 7) == [7.5]
    assert compute_sums(project_directory, 7, of="tip") == [8]


def test_a_file_that_grows_or_is_restored_from_an_archive_adds_only_what_is_new(project_directory):
    define_source(project_directory)
    old_file = project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\n")
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-02,10\n")
    run_capture(project_directory, 3)
    old_file.unlink()
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-02,10\na,2024-03-03,100\n")
    run_capture(project_directory, 4)
    project_directory.write("data/restored.csv", f"{HEADER}a,2024-03-01,1\na,2024-03-02,10\n")
    assert run_capture(project_directory, 5).tally.late == 1
    assert compute_sums(project_directory, 4, 5) == [111, 121]


def test_facts_in_many_buckets_and_of_any_type_round_trip_unchanged(project_directory, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    monkeypatch.setattr("stratagem.facts.batches._ROWS_PER_BUCKET", 40)
    columns = ["id % 50 AS user", "timestamp_seconds(1709300000 + id) AS time", "id AS amount"]
    complex_columns = [
        "decimal(id) AS price",
        "array(id) AS `a.list`",
        "map('k', id) AS m",
        "struct(id) AS s",
        "NULL AS nothing",
    ]
    rows = spark.range(300, numPartitions=3).selectExpr(*columns, *complex_columns)
    rows.replace(7, 8, "user").createOrReplaceTempView("many")
    define_source(project_directory, "table: many, user: user, time: time")
    [batch] = load_facts(project_directory, run_capture(project_directory).number).batches
    assert len(batch.files) == 8
    project, expected_columns = project_directory.open(), rows.columns[2:]
    stored = project.facts("orders").drop("user", "time").orderBy("amount")
    assert (stored.columns, stored.collect()) == (expected_columns, rows.drop("user", "time").collect())
    examples = spark.range(50).selectExpr("id AS user", "DATE '2024-03-02' AS time")
    counts = project.features(examples, {"n": {"source": "orders", "agg": "count"}}).collect()
    assert {row.user: row.n for row in counts} == {str(user): 6 for user in range(50)} | {"7": 0, "8": 12}


def test_the_local_engine_writes_each_user_to_one_of_many_buckets(project_directory, monkeypatch):
    monkeypatch.setattr("stratagem.facts.batches._ROWS_PER_BUCKET", 40)
    monkeypatch.setattr("stratagem.engine.local.engine.LocalEngine.task_buffer_bytes", 1)
    define_source(project_directory)
    project_directory.write(
        "data/1.csv", HEADER + "".join(f"{row % 50},2024-03-01,{row}\n" for row in range(300))
    )
    [batch] = load_facts(project_directory, run_capture(project_directory).number).batches
    assert len(batch.files) == 8
    assert read_amounts(project_directory.open()) == list(range(300))
    examples = pa.table({"user": range(50), "time": ["2024-03-02"] * 50})
    counts = project_directory.open().features(examples, {"n": {"source": "orders", "agg": "count"}})
    assert counts["n"].to_pylist() == [6] * 50


@pytest.mark.parametrize("engine_names", [("spark", "local"), ("local", "spark")], ids="-".join)
def test_a_change_of_engine_corrects_no_fact(project_directory, spark, monkeypatch, engine_names):
    def write_files(amount):
        times = pa.array([1_709_294_400_123_456_789] * 2, pa.timestamp("ns"))
        columns = {
            "user": [17850.0, 7.5],
            "time": times,
            "amount": [float("nan"), -0.0],
            "size": pa.array([2**64 - 1, 0], pa.uint64()),
        }
        labels = pa.array([[("b", 1.5), ("a", None)], None], pa.map_(pa.string(), pa.float64()))
        pq.write_table(
            pa.table({**columns, "labels": labels}), project_directory.write("data/shop=01/1.parquet", "")
        )
        row = '{"user": 7, "time": "2024-03-01 12:00", "items": [{"id": 1.50}, {"id": "é"}]}'
        project_directory.write("data/shop=02/2.json", row)
        project_directory.write("data/3.csv", f"{HEADER}a,2024-03-01,{amount}\n")

    define_source(project_directory, settings="timezone: Europe/Berlin")
    captures = []
    for day, engine_name in enumerate(engine_names, 2):
        monkeypatch.setenv("STRATAGEM_ENGINE", engine_name)
        write_files(amount=day)
        captures.append(run_capture(project_directory, day))
    first, second = captures
    assert second.columns == first.columns
    # Only the amount in the CSV file has changed.
    assert (second.tally.facts, second.tally.late, second.tally.vanished) == (4, 1, 1)


def test_correcting_a_late_row_puts_its_user_in_no_earlier_snapshot(project_directory):
    define_source(project_directory, settings="cohorts: {everyone: }")
    project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\n")
    run_capture(project_directory, 10)
    for day, amount in ((12, 1), (14, 22)):
        project_directory.write("data/2.csv", f"{HEADER}b,2024-03-05,{amount}\n")
        run_capture(project_directory, day)
    assert [
        len(project_directory.open().cohort("everyone", f"2024-03-{day}", output="arrow")) for day in (11, 12)
    ] == [
        1,
        2,
    ]


def test_an_edit_of_how_a_source_is_read_requires_a_rebuild(project_directory):
    source = "path: data/*, user: user, time: time, quiet: 300d, time_format: "
    project_directory.write("data/1.csv", f"{HEADER}a,01/02/2024,1\n")
    define_source(project_directory, f"{source}M/d/yyyy")
    run_capture(project_directory, 1)
    define_source(project_directory, f"{source}d/M/yyyy")
    with pytest.raises(InputError, match="--rebuild"):
        run_capture(project_directory, 1)
    project_directory.write("data/2.csv", f"{HEADER}a,0001-01-01,1\n")
    with pytest.raises(InputError, match=r"2.csv has a row on 0001-01-01"):
        run_capture(project_directory, 1, rebuild=True)


def test_a_row_counts_from_when_it_was_known(project_directory):
    define_source(project_directory, "path: data/*, user: user, time: time, known_at: loaded, quiet: 30d")
    project_directory.write(
        "data/1.csv", "user,time,loaded,amount\na,2024-03-01,2024-03-06 12:00,1\na,2024-03-02,,10\n"
    )
    assert run_capture(project_directory, 4).tally.facts == 1
    assert run_capture(project_directory, 9).tally.late == 0
    assert compute_sums(project_directory, 6, 7) == [10, 11]


def test_every_row_is_accounted_for_and_ids_are_text(project_directory):
    define_source(project_directory)
    rows = ["007,2024-03-01,1", "7,2024-03-01,1", "17850.0,2024-03-01,1", "17850,2024-03-01T01:00:00+01:00,1"]
    project_directory.write("data/1.csv", HEADER + "\n".join([*rows, ",2024-03-01,1", "7,,1"]))
    frame = pd.DataFrame({"user": [17850.0, None], "time": pd.to_datetime(["2024-03-01"] * 2), "amount": 1.5})
    frame.to_parquet(project_directory.path / "data/2.parquet")
    project_directory.write("data/3.jsonl", '{"user": "007", "time": "2024-03-01"}\n')
    row_counts = run_capture(project_directory).tally
    assert (row_counts.facts, row_counts.no_user, row_counts.no_time) == (6, 2, 1)
    facts = project_directory.open().facts("orders", output="arrow").to_pylist()
    assert sorted((row["user"], row["time"].timestamp()) for row in facts) == [
        (user, 1709251200) for user in ["007"] * 2 + ["17850"] * 3 + ["7"]
    ]


@pytest.mark.parametrize(
    "times",
    [
        ("1299456000", "1301011200"),
        ("1299456000000", "1301011200000"),
        ("20110307", "20110325"),
        ("07/03/2011", "25/03/2011"),
        ("3/7/2011 12:00 AM", "3/25/2011 12:00 AM"),
        ("7 Mar 2011", "2011-03-25"),
    ],
)
def test_times_in_other_formats_are_parsed_correctly(project_directory, times):
    define_source(project_directory)
    project_directory.write("data/1.csv", HEADER + "".join(f"a,{time},1\n" for time in times))
    capture = run_capture(project_directory)
    assert (capture.earliest, capture.newest) == (date(2011, 3, 7), date(2011, 3, 25))


def test_ambiguous_times_are_rejected_with_the_format_to_add(project_directory):
    define_source(project_directory)
    project_directory.write("data/1.csv", f"{HEADER}a,07/03/2011,1\n")
    with pytest.raises(InputError, match='time_format: "d/M/yyyy"` or `time_format: "M/d/yyyy"'):
        run_capture(project_directory)
    define_source(project_directory, "path: data/*, user: user, time: time, time_format: d/M/yyyy")
    assert run_capture(project_directory).newest == date(2011, 3, 7)


def test_an_unreadable_time_stops_the_capture_and_loses_nothing(project_directory):
    define_source(project_directory)
    project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\n")
    run_capture(project_directory, 2)
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-02,1\na,2024-03-32,1\n")
    with pytest.raises(InputError, match=r"`2024-03-32` in column `time` of .*2.csv"):
        run_capture(project_directory, 4)
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-02,1\na,2024-03-03,1\n")
    assert run_capture(project_directory, 4).tally.facts == 3


def test_a_missing_day_stops_the_snapshot_and_names_the_source(project_directory):
    define_source(project_directory, "path: data/*, user: user, time: time")
    project_directory.write(
        "data/1.csv", f"{HEADER}a,2024-03-01 01:00,1\na,2024-03-02 23:00,1\na,2024-03-03 20:00,1\n"
    )
    with pytest.raises(InputError, match="`orders` is behind"):
        project_directory.open().snapshot(end="2024-03-05")
    assert run_capture(project_directory).frontier == date(2024, 3, 4)


def test_facts_are_not_mixed_across_a_change_of_time_zone(project_directory):
    define_source(project_directory)
    project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\n")
    run_capture(project_directory, 2)
    define_source(project_directory, settings="timezone: Asia/Tokyo")
    with pytest.raises(InputError, match=r"stratagem.yaml:2  timezone: .*--rebuild"):
        run_capture(project_directory, 3)


def test_a_capture_that_fails_before_its_commit_leaves_each_row_once(project_directory, monkeypatch):
    define_source(project_directory)
    project_directory.write("data/1.csv", f"{HEADER}a,2024-03-01,1\na,2024-03-02,1\n")
    with monkeypatch.context() as patch:
        patch.setattr("stratagem.facts.capture._commit_capture", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run_capture(project_directory)
    run_capture(project_directory)
    assert len(project_directory.open().facts("orders", output="arrow")) == 2


def test_daily_captures_are_merged_and_old_captures_stay_readable(project_directory, monkeypatch):
    monkeypatch.setattr("stratagem.facts.compaction._FAN_IN", 3)
    define_source(project_directory)
    for day in (1, 2, 3):
        project_directory.write(f"data/{day}.csv", HEADER + f"a,2024-03-0{day},{day}\n" * 3)
        if day == 3:
            project_directory.write("data/1.csv", HEADER + "a,2024-03-01,1\n" * 2)
        run_capture(project_directory, day + 1)
    second, third = (load_facts(project_directory, number) for number in (2, 3))
    assert (len(second.batches), second.read_visible().count(), len(third.batches)) == (2, 6, 1)
    assert compute_sums(project_directory, 3, 4) == [9, 17]


def test_a_state_table_dates_its_changes_at_the_time_of_capture(project_directory):
    define_source(project_directory, "path: data/*, user: user")
    project_directory.write("data/1.csv", "user,amount\na,1\nb,5\n")
    run_capture(project_directory)
    with pytest.raises(InputError, match="static: true"):
        compute_sums(project_directory, 1)

    define_source(project_directory, "path: data/*, user: user, static: true")
    run_capture(project_directory, rebuild=True)
    project_directory.write("data/1.csv", "user,amount\na,2\nb,5\n")
    run_capture(project_directory)
    assert compute_sums(project_directory, 1) == [1]
    assert read_amounts(project_directory.open(), datetime.now() + timedelta(1)) == [2, 5]


def test_a_query_over_other_sources_is_captured(project_directory, engine, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", engine.name)
    project_directory.write("lines.csv", "invoice,amount\n1,2\n1,3\n2,10\n")
    project_directory.write("invoices.csv", "invoice,who,day\n1,a,2024-03-01\n2,a,2024-03-02\n")
    query = "SELECT *, '{x}' AS braces FROM lines JOIN invoices USING (invoice) -- one row a line"
    sources = f'lines: {{path: lines.csv}}\n  invoices: {{path: invoices.csv}}\n  orders:\n    sql: "{query}"'
    project_directory.write(
        "stratagem.yaml", f"name: shop\nsources:\n  {sources}\n    user: who\n    time: day"
    )
    run_capture(project_directory, 2)
    run_capture(project_directory, 3)
    assert compute_sums(project_directory, 2, 3) == [5, 15]
    assert engine.name == "local" or not engine.session.catalog.tableExists("lines")


def test_a_table_is_read_again_only_as_far_back_as_late(project_directory, spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")

    def fill_table(*rows):
        values = [("a", date(2024, 3, day), amount) for day, amount in rows]
        spark.createDataFrame(values, "user string, time date, amount int").createOrReplaceTempView("sales")

    define_source(project_directory, "table: sales, user: user, time: time, late: 6d, quiet: 30d")
    fill_table((1, 1), (5, 10), (9, 100))
    run_capture(project_directory, 10)
    fill_table((1, 2), (9, 100), (11, 1000))
    run_capture(project_directory, 12)
    assert compute_sums(project_directory, 11, 12) == [111, 1101]


def test_a_postgresql_table_is_streamed(project_directory, postgres):
    import psycopg2

    connection = psycopg2.connect(postgres)
    connection.autocommit = True
    execute_sql = connection.cursor().execute
    execute_sql('CREATE TABLE "Sales" ("user" text, "time" timestamptz, amount numeric(8, 2), tags jsonb)')
    execute_sql(
        """INSERT INTO "Sales" VALUES ('a', '2024-03-01Z', 1, '[]'), ('a', '2024-03-05Z', 10.5, null)"""
    )
    define_source(project_directory, f"table: Sales, url: '{postgres}', user: user, time: time, quiet: 30d")
    run_capture(project_directory, 10)
    execute_sql(
        """UPDATE "Sales" SET amount = 12 WHERE amount = 10.5; INSERT INTO "Sales" VALUES ('a', '2024-03-10Z', 100)"""
    )
    run_capture(project_directory, 12)
    assert compute_sums(project_directory, 10, 11, 12) == [11.5, 111.5, 113]

    define_source(project_directory, f"table: Sails, url: '{postgres}', user: user, time: time")
    with pytest.raises(InputError, match=r"sources.orders.table: .*Sails") as error:
        run_capture(project_directory, 13)
    assert "s3cret" not in str(error.value)
    connection.close()


def test_a_source_captured_for_cohorts_holds_members_only_with_their_history(project_directory):
    project_directory.write(
        "signups.csv", "user,time,plan\nb,2024-03-01,pro\nc,2024-03-01,free\na,2024-03-05,pro\n"
    )
    project_directory.write(
        "orders.csv", f"{HEADER}a,2024-03-01,1\nb,2024-03-02,2\nc,2024-03-02,3\nb,2024-03-05,4\n"
    )
    project_directory.write(
        "stratagem.yaml",
        """
        name: shop
        sources:
          signups: {path: signups.csv, user: user, time: time}
          orders: {path: orders.csv, user: user, time: time, capture: cohorts}
        attributes:
          plan: {source: signups, agg: last, of: plan}
        cohorts:
          paying: {where: plan = 'pro'}
        """,
    )
    assert run_capture(project_directory, 4).tally.facts == 1
    assert run_capture(project_directory, 6).tally.facts == 3
    assert compute_sums(project_directory, 2) == [1]
    project_directory.write(
        "stratagem.yaml", (project_directory.path / "stratagem.yaml").read_text().replace("= 'pro'", "!= ''")
    )
    assert run_capture(project_directory, 6).tally.facts == 4


def test_deleting_old_files_withdraws_nothing_though_newer_ones_hold_late_rows_of_their_days(
    project_directory,
):
    define_source(project_directory)

    def format_rows(*days):
        return "".join(f"a,2024-03-{day:02},1\n" for day in days)

    old_file = project_directory.write("data/1.csv", HEADER + format_rows(1, 2, 3, 4))
    project_directory.write("data/2.csv", f"{HEADER}a,2024-03-02 12:00,10\n{format_rows(5, 6, 7)}")
    run_capture(project_directory, 8)
    old_file.unlink()
    assert run_capture(project_directory, 9).tally.vanished == 0

    # Those days still take a late row and a correction, and a newer day still loses a row.
    project_directory.write(
        "data/2.csv", f"{HEADER}a,2024-03-02 12:00,20\na,2024-03-03 12:00,100\n{format_rows(5, 7, 8, 9)}"
    )
    row_counts = run_capture(project_directory, 10).tally
    assert (row_counts.late, row_counts.vanished) == (3, 2)
    assert compute_sums(project_directory, 9, 10) == [17, 128]


def test_deleting_a_file_from_the_middle_withdraws_its_rows_once_confirmed(project_directory):
    define_source(project_directory)
    files = [
        project_directory.write(f"data/{day}.csv", HEADER + f"a,2024-03-0{day},1\n" * count)
        for day, count in ((1, 1), (2, 9), (3, 1))
    ]
    run_capture(project_directory, 4)
    files[1].unlink()
    assert run_capture(project_directory, 5, confirm_loss=True).tally.vanished == 9
