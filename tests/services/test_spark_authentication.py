"""Tests that a local Spark session requires authentication."""


def test_a_local_spark_authenticates_its_rpc_port_and_runs_python_tasks(spark):
    assert spark.sparkContext.getConf().get("spark.authenticate") == "true"
    assert spark.range(4).repartition(2).rdd.map(lambda row: row.id).sum() == 6
