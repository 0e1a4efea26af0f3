"""One project captures on the local engine and trains on Spark, another does the reverse, and their results agree."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
import pytest

from stratagem import Project
from stratagem.datasets.columns import EXAMPLE, FIT_WEIGHT
from stratagem.facts.batches import ARRIVED_AT, ID, VISIBLE_UNTIL
from stratagem.workflows.experiment.data_outputs import FeaturesOutput, LabelsOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.histories import open_latest_history
from stratagem.workflows.overview import get_cohort_history
from stratagem.workflows.score import score_population
from stratagem.workspace import Workspace

# The clocks change on 10 March, within the training period.
DEFINITIONS = {
    "stratagem.yaml": """
name: shop
timezone: America/New_York
sources:
  orders: {path: orders.csv, user: customer, time: at}
  plans: {path: plans.parquet, user: customer, static: true}
attributes:
  town: {source: orders, agg: last, of: town}
  plan: {source: plans, agg: last, of: plan}
  recent: {source: orders, agg: count, window: 28d}
cohorts:
  active:
    where: recent > 0
    rules: [{where: "town = 'Köln'", max_share: 40%}, {each: plan, min_share: 30%}]
""",
    "experiments/again.yaml": """
cohort: active
examples: {from: 2024-02-19, to: 2024-04-15, every: 7d}
label: {source: orders, agg: any, where: amount > 5, horizon: 7d}
split: {test: 2024-04-04}
stratify:
  rules: [{where: label, share: 50%}, {where: "plan = 'paid'", min_share: 55%}]
features:
  auto: true
  orders_in: {source: orders, agg: count, each: town, window: 14d}
  evening_spend: {source: orders, agg: sum, of: amount, where: hour(time) >= 18}
slices: [town, recent > 3]
model: linear
tune: {trials: 1, workers: 1, folds: 2}
gate: false
score: {challenger: 30%}
""",
    "experiments/returns.yaml": """
label: {source: orders, value: returned, horizon: 3d}
context: [amount]
split: {test: 25%}
segments:
  persona: {method: kmeans, k: 2, of: [recent, plan]}
stratify:
  rules: [{each: persona, share: equal}]
features:
  return_count: {source: orders, agg: count, where: returned}
""",
}
FIRST_FRONTIER, LAST_FRONTIER = date(2024, 3, 20), date(2024, 4, 20)
USERS = ["007", "7", "Zoë", "顧客", *(f"u{number}" for number in range(196))]
LATE_ROW_COUNT, CORRECTED_ROW_COUNT = 40, 25


@dataclass
class ProjectResults:
    tables: dict[str, pd.DataFrame]
    summaries: dict[str, object]
    engine_names: list[str]
    """The engine that each run reported."""


def generate_order_versions():
    """Return the source's rows at the first capture, and at the second, which has late rows and corrections."""
    rng = np.random.default_rng(0)
    user_indexes = np.repeat(np.arange(len(USERS)), rng.poisson(np.resize([4, 8, 30], len(USERS))))
    row_count = len(user_indexes)
    orders = pd.DataFrame(
        {
            "customer": np.array(USERS)[user_indexes],
            "at": pd.Timestamp("2024-01-15")
            + pd.to_timedelta(rng.integers(100 * 1440, size=row_count), "min"),
            "amount": rng.gamma(2, 10, row_count).round(2),
            "town": np.array(["Köln", "Köln", "Oslo", "Rome", None])[user_indexes % 5],
            "returned": rng.random(row_count) < 0.2,
        }
    )
    # This time does not exist in the project's zone.
    orders.loc[0, "at"] = pd.Timestamp("2024-03-10 02:30")
    changed = (
        orders[orders["at"] < "2024-03-15"].sample(LATE_ROW_COUNT + CORRECTED_ROW_COUNT, random_state=0).index
    )
    first_version = orders.drop(changed[:LATE_ROW_COUNT])
    orders.loc[changed[LATE_ROW_COUNT:], ["amount", "returned"]] = [0.0, True]
    return first_version, orders


def sort_rows(table, keys):
    return table.sort_values(keys).reset_index(drop=True)


def run_project(directory, capture_engine, training_engine):
    (directory / "experiments").mkdir()
    for name, text in DEFINITIONS.items():
        (directory / name).write_text(text)
    plans = pd.DataFrame({"customer": USERS, "plan": np.resize(["free", "paid", "free", "free"], len(USERS))})
    plans.to_parquet(directory / "plans.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRATAGEM_ENGINE", capture_engine)
        for frontier, orders in zip((FIRST_FRONTIER, LAST_FRONTIER), generate_order_versions(), strict=True):
            orders.to_csv(directory / "orders.csv", index=False)
            Project.open(directory).snapshot(end=frontier)

        patch.setenv("STRATAGEM_ENGINE", training_engine)
        project = Project.open(directory)
        runs = {
            "again": project.run("again"),
            "challenger": project.run("again", set={"model": "lightgbm"}),
            "returns": project.run("returns", until="features"),
        }
        scores = {"scores": score_population(Workspace(directory), "again", include_features=True)}

        patch.setenv("STRATAGEM_ENGINE", "local")
        scores["local scores"] = score_population(Workspace(directory), "again", include_features=True)
    workspace = Workspace(directory)
    cohort = get_cohort_history(workspace, "active")
    summaries = {"cohort": [cohort.days, cohort.latest.report], "arm_sizes": scores["scores"].users}
    for name, run in runs.items():
        report = run["stratification"]
        report |= {"effective_size": round(report["effective_size"], 6)}
        summaries[name] = [run["funnel"], run["features"], report]
    return ProjectResults(
        read_tables(workspace, runs, scores), summaries, [run["engine"] for run in runs.values()]
    )


def read_tables(workspace, runs, scores):
    """Return what the project stored. The same reader serves both projects."""
    with open_latest_history(workspace) as history:
        tables = {}
        for name, facts in history.facts.items():
            # An id depends on the order in which rows of the same user and time reached the writer.
            rows = facts.read_history().drop(ID).to_arrow().to_pandas()
            tables[f"{name} facts"] = sort_rows(rows, list(rows.columns))
        members, _ = history.get_members("active", [FIRST_FRONTIER, LAST_FRONTIER])
        tables["members"] = sort_rows(members.to_arrow().to_pandas(), ["time", "user"])
    for name in ("again", "returns"):
        run = Run.open(workspace, runs[name]["run_id"])
        for table_name, output_type in (("splits", LabelsOutput), ("data set", FeaturesOutput)):
            rows = workspace.store.read_arrow(run.get_output(output_type).table).to_pandas()
            tables[f"{name} {table_name}"] = sort_rows(rows, ["split", EXAMPLE])
    for name, record in scores.items():
        tables[name] = sort_rows(workspace.store.read_arrow(record.table).to_pandas(), ["user"])
    return tables


@pytest.fixture(scope="module")
def results(spark, tmp_path_factory):
    return [
        run_project(tmp_path_factory.mktemp("shop"), *engine_names)
        for engine_names in (("spark", "local"), ("local", "spark"))
    ]


def test_each_project_trains_on_its_own_engine(results):
    assert [set(result.engine_names) for result in results] == [{"local"}, {"spark"}]


def test_the_projects_have_late_rows_corrections_samples_and_two_arms(results):
    tables = results[0].tables
    facts = tables["orders facts"]
    assert facts[ARRIVED_AT].count() == LATE_ROW_COUNT + CORRECTED_ROW_COUNT
    assert facts[VISIBLE_UNTIL].count() == CORRECTED_ROW_COUNT
    assert tables["members"].sample_weight.max() > 1
    assert set(tables["again splits"].split) == {"train", "purged", "test", "immature"}
    assert set(tables["again data set"].split) == {"train", "control", "test"}
    assert tables["again data set"][FIT_WEIGHT].nunique() > 2
    assert len(tables["again data set"].columns) > 30
    assert set(tables["scores"].arm) == {"champion", "challenger"}


@pytest.mark.parametrize(
    "name",
    ["orders facts", "plans facts", "members", "again splits", "returns splits"],
)
def test_stored_tables_are_identical(results, name):
    pd.testing.assert_frame_equal(*(result.tables[name] for result in results), check_exact=True)


@pytest.mark.parametrize("name", ["again data set", "returns data set"])
def test_data_sets_differ_only_in_the_last_digits_of_aggregates(results, name):
    first, second = (result.tables[name] for result in results)
    pd.testing.assert_frame_equal(first, second, rtol=1e-14, atol=0)
    weight_columns = ["sample_weight", FIT_WEIGHT]
    pd.testing.assert_frame_equal(first[weight_columns], second[weight_columns], check_exact=True)


def test_the_same_models_give_the_same_scores_on_both_engines(results):
    tables = results[1].tables
    pd.testing.assert_frame_equal(tables["scores"], tables["local scores"], rtol=1e-12, atol=0)


def test_the_projects_have_the_same_arms_and_nearly_the_same_models(results):
    first, second = (result.tables["scores"] for result in results)
    pd.testing.assert_frame_equal(
        first.drop(columns="score"), second.drop(columns="score"), rtol=1e-14, atol=0
    )
    # The fit is iterative, so a feature's last digit can move the point at which it stops.
    np.testing.assert_allclose(first.score, second.score, atol=2e-3)


@pytest.mark.parametrize("name", ["cohort", "again", "returns", "arm_sizes"])
def test_profiles_funnels_and_reports_are_identical(results, name):
    assert results[0].summaries[name] == results[1].summaries[name]
