"""Daily scores, A/B arms and live metrics, through the command line."""

import json
from datetime import date

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from typer.testing import CliRunner

from stratagem.cli.app import app
from stratagem.sql import functions as F
from stratagem.sql.types import STRING
from stratagem.workflows import arms
from stratagem.workflows.experiment import runner
from stratagem.workflows.score import assign_arm
from stratagem.workspace import Workspace

PROJECT = """
name: shop
timezone: America/New_York
sources:
  orders: {path: orders.csv, user: customer, time: at}
  reviews: {path: reviews.csv, user: customer, time: at}
attributes:
  recent: {source: orders, agg: count, window: 28d}
cohorts:
  active: {where: recent > 0, size: 150}
"""

REPURCHASE_EXPERIMENT = """
cohort: active
examples: {from: 2024-02-05, to: 2024-03-11, every: 7d}
label: {source: orders, agg: any, horizon: 7d}
split: {test: 2024-03-04}
features:
  orders: {source: orders, agg: count, window: 28d}
  score: {source: orders, agg: last, of: item}
tune: {trials: 1, workers: 1, folds: 2}
gate: false
score: {challenger: 30%}
"""

MOOD_EXPERIMENT = """
label: {source: reviews, value: mood, horizon: 2d}
examples: {to: 2024-02-28}
features:
  orders: {source: orders, agg: count, window: 28d}
  last_mood: {source: reviews, agg: last, of: mood}
model: linear
tune: {trials: 1, workers: 1, folds: 2}
"""

IDS = np.array(["007", "=1+1", "-5", *(f"u{number}" for number in range(297))])


def write_events(directory):
    rng = np.random.default_rng(0)

    def generate_events(rates):
        user_indices = np.repeat(np.arange(300), rng.poisson(np.resize(rates, 300)))
        times = pd.Timestamp("2024-01-01 12:00") + pd.to_timedelta(
            rng.integers(90, size=len(user_indices)), "D"
        )
        return user_indices, pd.DataFrame({"customer": IDS[user_indices], "at": times})

    _, orders = generate_events([30, 30, 30, 2, 2, 2])
    orders["item"] = rng.choice(["@cmd", "tea"], len(orders))
    orders.to_csv(directory / "orders.csv", index=False)
    user_indices, reviews = generate_events([6])
    moods = np.array(["glad", "glad", "Glad", "sad"])
    reviews["mood"] = moods[user_indices % 6 // 3 * 2 + rng.integers(2, size=len(user_indices))]
    reviews.to_csv(directory / "reviews.csv", index=False)


class ShopProject:
    def __init__(self, directory):
        self.directory = directory

    def invoke(self, *arguments):
        return CliRunner().invoke(
            app, ["--project", str(self.directory), *map(str, arguments)], catch_exceptions=False
        )

    def invoke_json(self, *arguments):
        result = self.invoke(*arguments, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def compute_scores(self, name, day, *options):
        return pd.read_parquet(self.invoke_json("score", name, "--day", day, *options)["scores"]).set_index(
            "user"
        )

    def get_status(self, name):
        return next(entry for entry in self.invoke_json("status")["scores"] if entry["experiment"] == name)

    def read_events(self, source, start, end):
        rows = pd.read_csv(self.directory / f"{source}.csv", dtype=str)
        return rows[(rows["at"] >= start) & (rows["at"] < end)]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    shop = ShopProject(tmp_path_factory.mktemp("shop"))
    (shop.directory / "experiments").mkdir()
    files = {
        "stratagem.yaml": PROJECT,
        "experiments/again.yaml": REPURCHASE_EXPERIMENT,
        "experiments/mood.yaml": MOOD_EXPERIMENT,
    }
    for name, text in files.items():
        (shop.directory / name).write_text(text)
    write_events(shop.directory)
    assert "has no champion yet" in shop.invoke("score", "again").stderr
    shop.invoke_json("snapshot", "--to", "2024-03-20")
    return shop


@pytest.fixture(scope="module")
def runs(shop):
    """Train two versions with different windows for `orders`, then write a third window to the file."""
    workspace, overrides = Workspace(shop.directory), {"model": "linear", "features.orders.window": "14d"}
    results = {
        "champion": runner.run_experiment(workspace, "again"),
        "challenger": runner.run_experiment(workspace, "again", overrides),
    }
    (shop.directory / "experiments/again.yaml").write_text(REPURCHASE_EXPERIMENT.replace("28d", "1d"))
    return results


def test_a_score_equals_the_arms_prediction_for_that_days_example(shop, runs):
    scores = shop.compute_scores("again", "2024-03-11", "--with-features")
    assert set(scores.index) == set(shop.read_events("orders", "2024-02-12", "2024-03-11")["customer"])
    assert list(scores) == ["score", "arm", "orders", "feature_score"]
    for arm, run in runs.items():
        examples = pd.read_parquet(run["dataset"]).set_index("user")
        examples = examples[examples.time.dt.date == date(2024, 3, 11)]
        examples = examples[scores.arm[examples.index] == arm]
        assert len(examples) > 20
        predicted = mlflow.pyfunc.load_model(run["model_uri"]).predict(examples)
        assert_allclose(scores.score[examples.index], predicted, rtol=1e-12)
        assert_allclose(scores.orders[examples.index], examples.orders)


def test_a_csv_file_keeps_ids_and_formulas_as_text_and_never_replaces_a_source(shop, runs, tmp_path):
    shop.invoke_json(
        "score", "again", "--day", "2024-03-11", "--with-features", "--out", tmp_path / "scores.csv"
    )
    written = pd.read_csv(tmp_path / "scores.csv", dtype=str)
    assert {"007", "'=1+1", "-5"} < set(written.user)
    assert set(written.feature_score) == {"'@cmd", "tea"}
    assert "is an input" in shop.invoke("score", "again", "--out", shop.directory / "orders.csv").stderr
    assert "captured only up to 2024-03-20" in shop.invoke("score", "again", "--day", "2024-03-21").stderr


def test_given_labels_of_several_classes_are_scored_and_evaluated(shop):
    run = runner.run_experiment(Workspace(shop.directory), "mood")
    scores = shop.compute_scores("mood", "2024-03-10", "--with-features")
    classes = ["score_0_Glad", "score_1_glad", "score_2_sad"]
    assert_allclose(scores[classes], mlflow.pyfunc.load_model(run["model_uri"]).predict(scores))
    assert list(scores.prediction) == [name[8:] for name in scores[classes].idxmax(axis=1)]
    # As in training, a mood is unknown for two days.
    known_moods = (
        shop.read_events("reviews", "2024", "2024-03-08")
        .sort_values(["at", "mood"])
        .groupby("customer")
        .mood.last()
    )
    assert scores.last_mood.dropna().to_dict() == known_moods.to_dict()

    reviews = shop.read_events("reviews", "2024-03-10", "2024-03-11")
    live = shop.get_status("mood")["live"]["arms"]["champion"]
    is_correct = scores.prediction[reviews.customer].array == reviews.mood.array
    assert (live["rows"], live["metrics"]["accuracy"]["value"]) == (
        len(reviews),
        pytest.approx(is_correct.mean()),
    )


def test_status_shows_each_arms_metric_on_the_days_whose_labels_have_matured(shop, runs, monkeypatch):
    # The first day is in the training period, and the last day's horizon has not passed.
    days = {day: shop.compute_scores("again", day) for day in ("2024-02-26", "2024-03-11", "2024-03-18")}
    early = shop.get_status("again")["live"]
    assert (early["from"], early["to"]) == ("2024-03-11", "2024-03-11")
    shop.invoke_json("snapshot", "--to", "2024-03-25")
    live = shop.get_status("again")["live"]
    labelled_scores = pd.concat(
        days[start].assign(label=days[start].index.isin(shop.read_events("orders", start, end)["customer"]))
        for start, end in (("2024-03-11", "2024-03-18"), ("2024-03-18", "2024-03-25"))
    )
    assert labelled_scores.groupby("user").arm.nunique().max() == 1
    losses = {arm: log_loss(rows.label, rows.score) for arm, rows in labelled_scores.groupby("arm")}
    assert {
        arm: summary["metrics"]["log_loss"]["value"] for arm, summary in live["arms"].items()
    } == pytest.approx(losses)
    gain = live["gains"]["log_loss"]
    assert gain["low"] < gain["value"] == pytest.approx(losses["champion"] - losses["challenger"])
    assert "The challenger's gain in log_loss" in shop.invoke("status").stdout

    monkeypatch.setattr(arms, "MAX_ARM_EXAMPLES", 100)
    shop.invoke_json("snapshot", "--to", "2024-03-26")
    assert [
        summary["rows"] for summary in shop.get_status("again")["live"]["arms"].values()
    ] == pytest.approx([100] * 2, abs=35)


def test_a_challenger_for_another_label_gets_no_users(shop, runs):
    runner.run_experiment(Workspace(shop.directory), "again", {"label.horizon": "6d"})
    score_record = shop.invoke_json("score", "again")
    assert list(score_record["users"]) == ["champion"]
    assert "predicts another label" in score_record["note"]


def test_arms_keep_their_users_as_the_share_grows_and_are_independent_of_other_hashes(local_engine):
    user = F.col("id").cast(STRING)
    assignments = [
        assign_arm(user, *arguments) == "challenger" for arguments in (("a", 0.1), ("a", 0.5), ("b", 0.5))
    ]
    is_test = F.call("pmod", F.xxhash64(F.lit("split 0"), user), F.lit(2**32)) < 2**31
    in_tenth, in_half, in_other_model, is_test = (
        local_engine.create_range(20_000).select(*assignments, is_test).to_arrow().to_pandas().to_numpy().T
    )
    assert in_half[in_tenth].all()
    assert [
        in_tenth.mean(),
        in_half.mean(),
        in_other_model[in_tenth].mean(),
        is_test[in_tenth].mean(),
    ] == pytest.approx([0.1, 0.5, 0.5, 0.5], abs=0.03)
