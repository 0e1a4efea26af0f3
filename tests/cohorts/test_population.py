"""The default population holds one kind of id, and measures are computed only where the facts are complete."""

from datetime import date

import pandas as pd
import pytest
from mlflow import MlflowClient

from stratagem import Project
from stratagem.cohorts.population import require_one_id_kind
from stratagem.errors import InputError
from stratagem.workflows.capture import capture_source
from stratagem.workflows.histories import open_latest_history
from stratagem.workflows.score import score_population
from stratagem.workspace import Workspace

SOURCE_IDS = {
    "orders": [f"c{index}" for index in range(40)],
    "devices": ["c0", *(f"device-{index}" for index in range(60))],
    "signups": [*(f"c{index}" for index in range(30)), *(f"{index}@example.com" for index in range(900))],
    "leads": [f"c{index}" for index in range(100, 200)],
}
DEFINITIONS = """
attributes:
  order_count: {source: orders, agg: count}
cohorts:
  everyone:
  customers: {where: order_count > 0}
"""
EXPERIMENT = """
examples: {from: 2024-03-02, to: 2024-03-02}
label: {source: orders, agg: any, horizon: 2d}
features: {device_count: {source: devices, agg: count}}
"""
ORDER_COUNT_MEASURE = {"order_count": {"source": "orders", "agg": "count"}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    sources = ""
    for name, users in SOURCE_IDS.items():
        rows = [f"{user},2024-03-01\n" for user in users]
        rows += [f"{user},2024-03-0{day}\n" for user in users[:10] for day in (2, 3, 4)]
        (directory / f"{name}.csv").write_text("user,time\n" + "".join(rows))
        sources += f"\n  {name}: {{path: {name}.csv, user: user, time: time, quiet: 30d}}"
    (directory / "stratagem.yaml").write_text(
        f"name: shop\ntimezone: Asia/Tokyo\nsources:{sources}{DEFINITIONS}"
    )
    (directory / "experiments").mkdir()
    (directory / "experiments/e.yaml").write_text(EXPERIMENT)
    for name in SOURCE_IDS:
        capture_source(Workspace(directory), name, date(2024, 3, 5))
    return Project.open(directory)


def test_a_run_shows_the_ids_of_both_kinds(project):
    with pytest.raises(
        InputError, match=r"`signups` has ids such as `0@.*`devices` has ids such as `device-0`"
    ):
        project.run("e", until="labels")
    client = MlflowClient(f"sqlite:///{project.folder}/.stratagem/mlflow.db")
    latest_run = client.search_runs([client.get_experiment_by_name("shop_e").experiment_id])[0]
    assert "`devices` has ids such as (redacted)" in latest_run.data.tags["cause"]
    assert "@example.com" not in str(latest_run.data.tags)


def test_a_cohort_must_select_one_kind(project):
    with pytest.raises(InputError, match=r"cohorts\.everyone: The population mixes unrelated kinds of id"):
        project.cohort("everyone", "2024-03-02", output="arrow")
    assert project.run("e", until="labels", set={"cohort": "customers"})["funnel"]["examples"] == 40


@pytest.mark.parametrize("source", ["signups", "leads"])
def test_additional_users_of_the_same_kind_are_accepted(project, source):
    with open_latest_history(Workspace(project.folder)) as history:
        population, _ = history.get_members(None, [date(2024, 3, 2)])
        require_one_id_kind(population, {name: history.facts[name] for name in ("orders", source)})


def test_features_past_the_frontier_are_refused(project):
    def count_orders(time):
        examples = pd.DataFrame({"user": ["c0"], "time": [time]})
        return project.features(examples, ORDER_COUNT_MEASURE).order_count.item()

    assert count_orders("2024-03-05 00:00:00") == 4
    with pytest.raises(InputError, match="2024-03-05 00:00:01 is past the frontier, 2024-03-05: `orders`"):
        count_orders("2024-03-05 00:00:01")


@pytest.mark.slow
def test_a_given_label_is_refused_past_the_frontier_of_a_feature_source(project_directory):
    project_directory.write(
        "rows.csv", "user,time,y\n" + "".join(f"u,2024-03-{day:02},{day % 2}\n" for day in range(1, 21))
    )
    source = "{path: rows.csv, user: user, time: time}"
    project_directory.write("stratagem.yaml", f"name: shop\nsources: {{labels: {source}, orders: {source}}}")
    project_directory.write(
        "experiments/e.yaml",
        f"label: {{source: labels, value: y, horizon: 1d}}\nfeatures: {ORDER_COUNT_MEASURE}",
    )
    capture_source(Workspace(project_directory.path), "labels", date(2024, 3, 21))
    capture_source(Workspace(project_directory.path), "orders", date(2024, 3, 10))
    with pytest.raises(InputError, match="past the frontier, 2024-03-10: `orders`"):
        project_directory.open().run("e", until="features")


@pytest.mark.slow
def test_features_are_refused_for_a_user_whose_facts_are_not_captured(project_directory):
    project_directory.write("rows.csv", "user,time\na,2024-03-01\na,2024-03-02\nb,2024-03-02\n")
    source = "path: rows.csv, user: user, time: time"
    project_directory.write(
        "stratagem.yaml",
        f"""
        name: shop
        sources: {{visits: {{{source}}}, orders: {{{source}, capture: cohorts}}}}
        cohorts: {{first: {{where: "user = 'a'"}}}}
        """,
    )
    project = project_directory.open()
    project.snapshot()
    members = project.cohort("first", "2024-03-03", output="pandas")
    assert project.features(members, ORDER_COUNT_MEASURE).order_count.item() == 2
    with pytest.raises(InputError, match="user `b` has been in none"):
        project.features(pd.DataFrame({"user": ["b"], "time": ["2024-03-03"]}), ORDER_COUNT_MEASURE)


@pytest.mark.slow
def test_daily_scores_need_one_kind_of_id(project):
    overrides = {
        "cohort": "customers",
        "features": {"auto": {"exclude": ["devices", "leads"]}},
        "gate": False,
    }
    project.run("e", set=overrides | {"model": "linear", "tune": {"trials": 1, "workers": 1, "folds": 2}})
    with pytest.raises(InputError, match="mixes unrelated kinds of id"):
        score_population(Workspace(project.folder), "e")
    (project.folder / "experiments/e.yaml").write_text(f"{EXPERIMENT}cohort: customers")
    try:
        assert score_population(Workspace(project.folder), "e").users == {"champion": 40}
    finally:
        (project.folder / "experiments/e.yaml").write_text(EXPERIMENT)
