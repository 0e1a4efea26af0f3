"""`stratify` on Spark DataFrames, and on other frames when a rule needs Spark."""

from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from stratagem import InputError, Segment, each, stratify

US = Segment("country = 'US'")


def make_users(spark, row_count, us_count):
    return spark.range(row_count).selectExpr("id", f"if(id < {us_count}, 'US', 'BR') AS country")


def collect_ids(rows):
    return sorted(row.id for row in rows.collect())


def test_partitions_order_and_engine_do_not_change_the_sample(spark):
    table, rules = make_users(spark, 3000, 500), [US.share(0.5)]
    expected = sorted(stratify(table.toArrow(), rules, key="id", size=400).rows["id"].to_pylist())
    assert len(expected) == 400
    for other in table.coalesce(1), table.orderBy(F.hash("id")).repartition(7):
        assert collect_ids(stratify(other, rules, key="id", size=400).rows) == expected


def test_the_frames_own_session_is_used_with_its_settings(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    session.conf.set("spark.sql.ansi.enabled", "false")
    settings = session.conf.getAll
    table = session.range(24).selectExpr("id", "timestamp_seconds(3600 * id) AS time")
    rules = [Segment("hour(time) = 9 AND int('x') IS NULL").share(1.0)]
    rows = stratify(table, rules, reference=pd.DataFrame({"id": [1]})).rows
    assert (collect_ids(rows), rows.sparkSession, session.conf.getAll) == ([0], session, settings)


def test_pyspark_columns_combine_with_sql_conditions(spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "auto")
    table = pa.table({"n": [1, 2, None, 3]})
    rules = [(~(Segment("n = 1") | (F.col("n") > 2))).share(1.0)]
    assert stratify(table, rules).rows.to_pydict() == {"n": [2, None], "sample_weight": [1, 1]}


def test_invalid_pyspark_columns_are_reported_together(spark):
    conditions = [F.col("id"), F.col("contry") == "US", F.sum("id") > 1]
    with pytest.raises(InputError) as error:
        stratify(make_users(spark, 5, 1), [Segment(condition).count(1) for condition in conditions])
    not_boolean, unknown_column, aggregate = (issue.message for issue in error.value.mistakes)
    assert "`id` is bigint, not a condition" in not_boolean
    assert "Did you mean `country`" in unknown_column
    assert "Spark SQL cannot use" in aggregate


def test_pandas_falls_back_to_spark_for_sql_that_is_not_on_the_allowlist(spark, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "auto")
    table = pd.DataFrame({"xml": ["<a>1</a>", "<a>2</a>"]})
    assert stratify(table, [Segment("xpath_int(xml, 'a') = 2").share(1.0)]).rows.index.tolist() == [1]


def test_nondeterministic_table_gives_an_exact_sample(spark):
    random_flag = F.expr("reflect('java.lang.Math', 'random') < '0.3'")
    table = spark.range(5000).select("id", F.when(random_flag, "US").otherwise("BR").alias("country"))
    rows = stratify(table, [US.share(0.5)], key="id", size=1000).rows
    assert Counter(row.country for row in rows.collect()) == {"US": 500, "BR": 500}


def test_only_simple_deterministic_scans_are_not_checkpointed(spark, spark_engine, tmp_path):
    def is_checkpointed(frame):
        wrapped = spark_engine.wrap_frame(frame)
        return wrapped.ensure_repeatable_reads() is not wrapped

    make_users(spark, 10, 5).write.parquet(str(tmp_path / "users"))
    table = spark.read.parquet(str(tmp_path / "users")).where("id > 1")
    assert not is_checkpointed(table)
    nondeterministic_tables = [table.limit(3), table.dropDuplicates(["country"]), table.sample(0.5)]
    nondeterministic_tables += [
        table.selectExpr(value) for value in ("rand()", "uuid()", "now()", "current_date")
    ]
    assert all(map(is_checkpointed, nondeterministic_tables))


def test_spark_columns_of_any_name_and_type_are_preserved(spark):
    values = ["id", "id % 2", "map(id, 'a')", "parse_json('{}')", "double('nan')", "array(id)", "NULL", "id"]
    names = ["cell", "a.b `c`", "rank", "weight", "twice", "twice", "c0", "Unit Price"]
    table = spark.range(40).selectExpr(*values).toDF(*names)
    rows = stratify(table, [each("a.b `c`").count(5)]).rows
    assert rows.schema.fields[:-1] == table.schema.fields
    originals = {repr(tuple(row)) for row in table.collect()}
    assert [repr(row[:-1]) in originals for row in rows.collect()] == [True] * 10
