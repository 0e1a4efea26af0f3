"""The `labels`, `stratify` and `features` steps, run through `Project.run`."""

from datetime import date, timedelta

import pandas as pd
import pytest
from mlflow import MlflowClient
from ruamel.yaml import YAML

from stratagem.datasets.columns import FIT_WEIGHT
from stratagem.errors import InputError
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

PROJECT = """
name: shop
sources:
  orders: {path: orders*.csv, user: user, time: time, quiet: 90d}
attributes:
  country: {source: orders, agg: last, of: country}
cohorts:
  french: {where: country = 'FR'}
"""
ORDERS = """
user,time,amount,country
a,2024-03-01,1,FR
b,2024-03-01,2,DE
a,2024-03-07 23:59:59,10,FR
a,2024-03-08,100,FR
b,2024-03-15,1000,DE
c,2024-03-16,5,FR
a,2024-03-28,7,FR
"""
WEEKLY_EXPERIMENT = """
examples: {from: 2024-03-08, to: 2024-03-29, every: 7d}
label: {source: orders, agg: sum, of: amount, horizon: 7d}
split: {test: 2024-03-22}
features:
  spend: {source: orders, agg: sum, of: amount, window: 7d}
"""


def read_dataset(result, *columns):
    table = pd.read_parquet(result["dataset"]).sort_values(["time", "user"])
    return [tuple(row) for row in table[list(columns)].to_numpy()] if columns else table


@pytest.fixture
def shop(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("orders.csv", ORDERS)
    project_directory.write("experiments/e.yaml", WEEKLY_EXPERIMENT)
    return project_directory.open()


def test_labels_use_later_facts_features_use_earlier_ones_and_the_funnel_adds_up(shop):
    result = shop.run("e", until="features")
    assert result["funnel"] == {
        "examples": 10,
        "immature": 3,
        "unlabelled": 0,
        "purged": 0,
        "train": 4,
        "test": 3,
        "stratified": 4,
    }
    assert read_dataset(result, "user", "split", "spend", "label") == [
        ("a", "train", 11, 100),
        ("b", "train", 2, 0),
        ("a", "train", 100, 0),
        ("b", "train", 0, 1000),
        ("a", "test", 0, 7),
        ("b", "test", 1000, 0),
        ("c", "test", 5, 0),
    ]
    assert list(read_dataset(result).columns) == ["user", "time", "label", "split", "sample_weight", "spend"]

    funnel = shop.run("e", until="labels", set={"split.test": "2024-03-20", "cohort": "french"})["funnel"]
    assert [funnel[name] for name in ("train", "purged", "test")] == [1, 1, 2]


def test_unchanged_steps_are_reused_and_a_replay_ignores_later_changes(shop, project_directory):
    first = shop.run("e", until="features")
    second = shop.run("e", until="features", set={"features.spend.window": "14d"})
    assert second["reused"] == ["labels", "stratify"]
    logged = MlflowClient(second["tracking_uri"]).get_run(second["run_id"])
    assert (logged.data.metrics["funnel/examples"], logged.info.status) == (10, "FINISHED")

    project_directory.write("orders2.csv", "user,time,amount,country\nb,2024-03-09,50,DE\n")
    project_directory.write("experiments/e.yaml", WEEKLY_EXPERIMENT.replace("agg: sum", "agg: max"))
    shop.snapshot(end="2024-03-30")
    replay = shop.run("e", until="features", replay=first["run_id"][:8])
    assert (replay["fingerprint"], replay["reused"]) == (first["fingerprint"], [])
    assert read_dataset(replay).reset_index(drop=True).equals(read_dataset(first).reset_index(drop=True))
    assert ("b", 2, 50) in read_dataset(shop.run("e", until="features"), "user", "spend", "label")


def test_a_failed_run_ends_as_failed_with_its_cause(shop):
    with pytest.raises(InputError, match=r"--set  split.test: no example is left to test on"):
        shop.run("e", set={"split.test": "2024-04-01"})
    client = MlflowClient(f"sqlite:///{shop.folder}/.stratagem/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("shop_e").experiment_id])
    assert run.info.status == "FAILED"
    assert "no example is left" in run.data.tags["cause"]


def create_reviews_project(project_directory, user_template="u{}"):
    rows = [
        f"{user_template.format(index % 5)},{date(2024, 1, 1) + timedelta(index)},{index % 7},"
        f"card{index % 3},{int(index % 4 == 0)}"
        for index in range(200)
    ]
    project_directory.write("reviews.csv", "user,time,amount,card,is_fraud\n" + "\n".join(rows))
    project_directory.write(
        "orders.csv",
        "user,time\n"
        + "".join(f"u{index % 5},{date(2024, 1, 1) + timedelta(index)}\n" for index in range(200)),
    )
    sources = "".join(
        f"\n  {name}: {{path: {name}.csv, user: user, time: time}}" for name in ("orders", "reviews")
    )
    project_directory.write("stratagem.yaml", f"name: shop\nsources:{sources}")
    project_directory.write(
        "experiments/e.yaml",
        """
        label: {source: reviews, value: is_fraud = 1, horizon: 45d}
        context: all
        features:
          auto: true
          frauds: {source: reviews, agg: sum, of: is_fraud}
          since_outcome: {source: reviews, agg: days_since_last, of: is_fraud, key: card}
          reviews: {source: reviews, agg: count}
          relative: {expr: amount / reviews}
        """,
    )
    return project_directory.open()


def test_no_feature_sees_an_outcome_before_its_horizon_has_passed(project_directory):
    project = create_reviews_project(project_directory)
    project.snapshot()
    result = project.run("e", until="features")
    table = read_dataset(result)
    day = (table.time - pd.Timestamp("2024-01-01", tz="UTC")).dt.days
    assert (result["funnel"]["immature"], table.since_outcome.min()) == (44, 45)
    assert table.frauds.tolist() == [
        sum(index % 4 == 0 for index in range(example_day % 5, example_day - 44, 5)) for example_day in day
    ]
    assert table.reviews.tolist() == (day // 5).tolist()
    assert {"amount", "card", "relative", "is_fraud"} - set(table) == {"is_fraud"}
    outcome_features = [name for name in table if name.startswith("reviews_is_fraud")]
    assert outcome_features
    assert table[day < 45][outcome_features].isna().all(axis=None)

    with pytest.raises(InputError, match="cannot see the example's own `is_fraud`"):
        project.run("e", set={"features.relative.expr": "is_fraud * 2"})


def test_logged_auto_features_reproduce_the_dataset(project_directory):
    project = create_reviews_project(project_directory)
    result = project.run("e", until="features")
    logged = MlflowClient(result["tracking_uri"]).download_artifacts(
        result["run_id"], "definitions/features.yaml", project_directory.path
    )
    with open(logged) as file:  # noqa: PTH123
        reproduced = project.run("e", until="features", set=YAML(typ="safe").load(file))
    assert reproduced["reused"] == ["labels", "stratify"]
    pd.testing.assert_frame_equal(
        read_dataset(reproduced).reset_index(drop=True), read_dataset(result).reset_index(drop=True)
    )


def test_labels_whose_ids_match_no_facts_show_both_sides(project_directory):
    with pytest.raises(InputError, match=r"`user-0`, `user-1`.* `orders` has `u0`, `u1`"):
        create_reviews_project(project_directory, "user-{}").run("e", until="features")


def test_a_plain_table_has_fit_weights_that_restore_each_groups_label_rate(project_directory):
    counts = {("f", "yes"): 20, ("f", "no"): 180, ("m", "yes"): 200, ("m", "no"): 200}
    rows = "".join(f"{sex},{income}\n" * count for (sex, income), count in counts.items())
    project_directory.write("data/train.csv", f"sex,income\n{rows}")
    project_directory.write("data/test.csv", "sex,income\nf,yes\nm,no\nm,\n")
    project_directory.write("stratagem.yaml", "name: census\nsources: {people: {path: data}}")
    project_directory.write(
        "experiments/e.yaml",
        """
        label: {source: people, value: income = 'yes'}
        split: {test: _file = 'test.csv'}
        stratify:
          rules:
            - {where: "sex = 'f' AND income = 'yes'", share: 25%}
            - {where: "sex = 'f' AND NOT label", share: 25%}
        """,
    )
    result = project_directory.open().run("e", until="features")
    assert [result["funnel"][name] for name in ("examples", "unlabelled", "train", "test")] == [
        603,
        1,
        600,
        2,
    ]
    assert result["features"] == ["sex"]
    assert read_dataset(result).user.is_unique

    run = Run.open(Workspace(project_directory.path), result["run_id"])
    table = run.workspace.store.read_arrow(run.get_output(FeaturesOutput).table).to_pandas()
    assert table.split.value_counts().to_dict() == {"train": 80, "control": 80, "test": 2}
    women = table[(table.split == "train") & (table.sex == "f")]
    assert women[FIT_WEIGHT].sum() == pytest.approx(40)
    assert women[FIT_WEIGHT][women.label].sum() / 40 == pytest.approx(0.1)


def test_an_outcome_is_hidden_in_the_source_that_it_is_selected_from(project_directory):
    project = create_reviews_project(project_directory)
    project_directory.write(
        "stratagem.yaml",
        """
        name: shop
        sources:
          raw: {path: reviews.csv, user: user, time: time}
          judged:
            sql: |
              -- each user's verdicts
              SELECT user, time, if(is_fraud = 1 AND time IS NOT NULL, 'yes', 'no') AS `bank's verdict` FROM raw
            user: user
            time: time
          recent: {sql: "SELECT * FROM raw WHERE time > '2020-01-01'", user: user, time: time}
        """,
    )
    project_directory.write(
        "experiments/e.yaml",
        """
        label: {source: judged, value: "`bank's verdict` = 'yes'", horizon: 45d}
        context: all
        split: {test: "time >= '2024-05-01'"}
        features:
          outcome: {source: raw, agg: days_since_last, of: is_fraud}
          amount: {source: recent, agg: days_since_last, of: amount}
          n: {source: raw, agg: count, each: CARD}
          ratio: {expr: n_card0 / n_card1}
        """,
    )
    result = project.run("e", until="features")
    table = read_dataset(result)
    assert (table.outcome.min(), table.amount.min(), result["funnel"]["purged"]) == (45, 5, 44)
    assert result["features"] == ["outcome", "amount", "n_card0", "n_card1", "n_card2", "ratio"]


def test_default_examples_begin_where_the_labels_source_does(project_directory):
    project = create_reviews_project(project_directory)
    project_directory.write("orders.csv", "user,time\nu0,2021-01-01\nu1,2024-07-18\n")
    project_directory.write(
        "reviews.csv", (project_directory.path / "reviews.csv").read_text() + "\nu0,1970-01-01,1,card0,0"
    )
    features = "features: {auto: {exclude: [amount]}, reviews_count_30d: {source: orders, agg: count}}"
    project_directory.write(
        "experiments/e.yaml", f"label: {{source: reviews, agg: any, horizon: 2d}}\n{features}"
    )
    table = read_dataset(project.run("e", until="features"))
    assert str(table.time.min()).startswith("2024-01")
    assert not any("amount" in name for name in table)


def test_auto_on_a_plain_table_omits_ids_and_excluded_columns(project_directory):
    rows = "".join(
        f"{index},{index % 3},{'am' if index % 2 else 'pm'},{index % 7},{index % 5}\n" for index in range(60)
    )
    project_directory.write("tips.csv", f"id,size,time,leak,stars\n{rows}")
    project_directory.write("stratagem.yaml", "name: cafe\nsources: {tips: {path: tips.csv}}")
    project_directory.write(
        "experiments/e.yaml", "label: {source: tips, value: stars}\nfeatures: {auto: {exclude: leak}}"
    )
    project = project_directory.open()
    assert project.run("e", until="features")["features"] == ["size", "tips_time"]
    with pytest.raises(InputError, match="Did you mean `leak`"):
        project.run("e", until="features", set={"features.auto.exclude": "leek"})
    project_directory.write("tips.csv", f"id,size,time,leak,stars\n{rows}60,1,am,1,x\n")
    with pytest.raises(InputError, match=r"tips.csv has `x`"):
        project.run("e", until="labels")


def test_a_cohort_is_the_same_in_one_pass_or_alone_and_follows_an_edit(project_directory):
    rows = [f"u{index},2024-03-0{1 + index % 3},1,{'FR' if index % 4 else 'DE'}" for index in range(80)]
    project_directory.write("orders.csv", "user,time,amount,country\n" + "\n".join(rows))
    project_yaml = PROJECT + """  even: {rules: [{where: "country = 'FR'", share: 50%}]}"""
    members = []
    for home, start in (("one", "2024-03-01"), ("two", None)):
        project_directory.write("stratagem.yaml", f"{project_yaml}\nhome: {home}")
        project_directory.open().snapshot(start)
        cohort = project_directory.open().cohort("even", "2024-03-04", output="pandas")
        members.append(sorted(zip(cohort.user, cohort.sample_weight, strict=True)))
    assert members[0] == members[1]
    assert (len(members[0]), sum(weight for _, weight in members[0])) == (40, 80)
    project_directory.write("stratagem.yaml", f"{project_yaml.replace('50%', '20%')}\nhome: two")
    assert len(project_directory.open().cohort("even", "2024-03-04", output="arrow")) == 25
    with pytest.raises(InputError, match="past the frontier"):
        project_directory.open().cohort("even", "2024-03-05", output="arrow")


def test_an_outcome_is_hidden_in_every_source_that_derives_from_it(project_directory, spark, monkeypatch):
    # Only Spark can name the column of `unnamed`.
    monkeypatch.setenv("STRATAGEM_ENGINE", "spark")
    project = create_reviews_project(project_directory)
    queries = {
        "chosen": "SELECT user, time FROM reviews WHERE is_fraud = 1",
        "renamed": "SELECT r.user, r.time, r.amount, r.is_fraud verdict FROM reviews r",
        "chained": "SELECT user, time, 2 * verdict AS twice FROM renamed",
        "unnamed": "SELECT user, time, abs(is_fraud) FROM reviews",
    }
    sources = {"reviews": "path: reviews.csv", "globbed": "path: ./rev*.csv"}
    sources |= {name: f"sql: '{sql}'" for name, sql in queries.items()}
    source_entries = "".join(
        f"\n  {name}: {{{origin}, user: user, time: time}}" for name, origin in sources.items()
    )
    project_directory.write("stratagem.yaml", f"name: shop\nsources:{source_entries}")
    project_directory.write(
        "experiments/e.yaml",
        """
        label: {source: reviews, value: is_fraud = 1, horizon: 45d}
        features:
          chosen: {source: chosen, agg: days_since_last}
          renamed: {source: renamed, agg: days_since_last, of: verdict}
          chained: {source: chained, agg: days_since_last, of: twice}
          globbed: {source: globbed, agg: days_since_last, of: is_fraud}
          unnamed: {source: unnamed, agg: days_since_last, of: "`abs(is_fraud)`"}
          amount: {source: renamed, agg: days_since_last, of: amount}
        """,
    )
    result = project.run("e", until="features")
    assert read_dataset(result)[result["features"]].min().tolist() == [45, 45, 45, 45, 45, 5]

    with pytest.raises(InputError, match="reads `amount` from the example's own row"):
        project.run("e", set={"features": {"twice": {"expr": "2 * amount"}}, "score": True, "split.seed": 1})


def test_a_day_from_before_the_labels_source_began_is_unlabelled_not_false(project_directory):
    project = create_reviews_project(project_directory)
    project_directory.write("orders.csv", "user,time\nu0,2023-01-01\nu1,2024-07-18\n")
    project_directory.write(
        "experiments/e.yaml",
        """
        examples: {from: 2023-10-02, to: 2024-07-01, every: 28d}
        label: {source: reviews, agg: any, horizon: 2d}
        """,
    )
    # The source has a row a day from 1 January: the days up to 27 November are over 30 rows before that.
    assert project.run("e", until="labels")["funnel"]["unlabelled"] == 3
