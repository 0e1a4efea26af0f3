"""The rules of `engine: auto` and `engine: local` that depend only on settings and definitions."""

import pytest

from stratagem.catalog.runs import Pin
from stratagem.engine.spark import session
from stratagem.errors import InputError
from stratagem.spec.files import load_experiment
from stratagem.workspace import Workspace

PROJECT = """name: shop
sources:
  orders: {path: orders.csv, user: customer, time: at}
  remote: {path: 'hdfs://localhost/orders'}
  bucket: {path: 's3a://bucket/orders'}
  warehouse: {table: sales.orders}
  postgres: {table: orders, url: 'postgresql://localhost/shop'}
  joined: {sql: SELECT * FROM warehouse}
"""
EXPERIMENT = "label: {source: orders, agg: any, horizon: 7d}\n"


@pytest.fixture
def select_engine(project_directory, monkeypatch):
    """Return a function that gives the engine's name and reason for a command."""
    monkeypatch.delenv("STRATAGEM_ENGINE")
    monkeypatch.delenv("SPARK_REMOTE", raising=False)

    def select_engine(settings="", sources=(), model="lightgbm"):
        project_directory.write("stratagem.yaml", PROJECT + settings)
        project_directory.write("experiments/churn.yaml", f"{EXPERIMENT}model: {model}")
        workspace = Workspace(project_directory.path)
        workspace.select_engine(sources, [load_experiment(workspace.directory, None, "churn")])
        assert workspace.engine.name == workspace.engine_choice.name
        return workspace.engine_choice.name, workspace.engine_choice.reason

    return select_engine


SPARK_DEFINITIONS = [
    (
        {"settings": "spark: {spark.sql.ansi.enabled: true}"},
        "stratagem.yaml:9",
        "spark.spark.sql.ansi.enabled",
    ),
    ({"settings": "store: hdfs://localhost/store"}, "stratagem.yaml:9", "store"),
    ({"sources": ["orders", "remote"]}, "stratagem.yaml:4", "sources.remote.path"),
    ({"sources": ["warehouse"]}, "stratagem.yaml:6", "sources.warehouse.table"),
    ({"sources": ["joined"]}, "stratagem.yaml:6", "sources.warehouse.table"),
    ({"model": "{engine: spark}"}, "experiments/churn.yaml:2", "model.engine"),
    ({"model": "[linear, {engine: spark}]"}, "experiments/churn.yaml:2", "model[1].engine"),
]


@pytest.mark.parametrize(("arguments", "location", "key"), SPARK_DEFINITIONS)
def test_definition_that_needs_spark_selects_it_or_is_a_located_error(
    select_engine, monkeypatch, arguments, location, key
):
    name, reason = select_engine(**arguments)
    assert name == "spark"
    assert reason.startswith(f"`{key}`")
    monkeypatch.setenv("STRATAGEM_ENGINE", "local")
    with pytest.raises(InputError) as exc_info:
        select_engine(**arguments)
    assert str(exc_info.value).startswith(f"{location}  {key}: this needs Spark")
    assert "Set STRATAGEM_ENGINE to `auto`" in str(exc_info.value)


def test_auto_is_local_if_the_command_uses_no_definition_that_needs_spark(select_engine):
    choice = select_engine("spark: {spark.driver.memory: 2g}", ["orders", "bucket", "postgres"])
    assert choice == ("local", "nothing needs Spark")


@pytest.mark.parametrize("key", ["spark.master", "spark.remote"])
def test_cluster_address_selects_spark_unless_the_engine_is_local(select_engine, key):
    settings = f"spark: {{{key}: 'local[2]'}}\n"
    assert select_engine(settings) == ("spark", f"`{key}` is set")
    assert select_engine(f"{settings}engine: local") == ("local", "`engine` is `local`")


def test_spark_remote_selects_spark_and_needs_no_java(select_engine, monkeypatch):
    monkeypatch.setenv("SPARK_REMOTE", "sc://localhost:1")
    monkeypatch.setenv("JAVA_HOME", "/nonexistent")
    assert select_engine() == ("spark", "SPARK_REMOTE is set")


def test_environment_overrides_the_file_and_is_validated(select_engine, monkeypatch):
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    assert select_engine("engine: local") == ("spark", "STRATAGEM_ENGINE is `spark`")
    monkeypatch.setenv("STRATAGEM_ENGINE", "sparc")
    with pytest.raises(InputError, match=r"STRATAGEM_ENGINE: no engine `sparc`\. Did you mean `spark`"):
        select_engine()


def test_only_a_session_that_stratagem_did_not_start_selects_spark(select_engine, spark):
    assert select_engine()[0] == "local"
    spark.conf.unset(session._OWN_SESSION_KEY)
    try:
        assert select_engine() == ("spark", "a Spark session is active")
    finally:
        spark.conf.set(session._OWN_SESSION_KEY, "true")


def test_engine_does_not_change_the_fingerprint_of_a_pin(project_directory):
    project_directory.write("experiments/churn.yaml", EXPERIMENT)
    fingerprints = set()
    for engine in ("local", "spark"):
        project_directory.write("stratagem.yaml", f"{PROJECT}engine: {engine}")
        workspace = Workspace(project_directory.path)
        experiment = load_experiment(workspace.directory, None, "churn")
        pin = Pin(project=workspace.project, experiment=experiment, captures={}, engine=engine)
        fingerprints.add(pin.fingerprint)
    assert len(fingerprints) == 1
