"""Runs the Adult example on its published files, and checks its known results."""

from pathlib import Path

import pytest

from stratagem import Project

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "adult"


@pytest.fixture(scope="module")
def run_experiment(shared_data, spark, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRATAGEM_DATA", str(shared_data))
        patch.setenv("STRATAGEM_HOME", str(tmp_path_factory.mktemp("adult")))
        yield lambda name, **tune: Project.open(EXAMPLE).run(name, set={"tune": {"repeatable": True, **tune}})


def test_default_model_reaches_the_known_accuracy(run_experiment):
    result = run_experiment("income")
    assert (result["funnel"]["train"], result["funnel"]["test"], len(result["features"])) == (
        32_561,
        16_281,
        14,
    )
    assert result["metrics"]["accuracy"] >= 0.873
    assert result["evaluation"]["warnings"] == []


def test_mlp_reaches_the_known_accuracy(run_experiment):
    assert run_experiment("income_mlp", trials=1, workers=1)["metrics"]["accuracy"] >= 0.85


def test_probabilities_are_calibrated_for_each_sex_after_stratification(run_experiment):
    result = run_experiment("income_balanced", trials=1, workers=1)
    assert (result["funnel"]["stratified"], result["funnel"]["stratified_positive"]) == (4 * 1_179, 2 * 1_179)
    men, women = (data_slice["means"] for data_slice in result["evaluation"]["evaluation"]["slices"])
    assert (men["mean_label"], women["mean_label"]) == pytest.approx((0.30, 0.11), abs=0.005)
    for means in (men, women):
        assert means["mean_prediction"] == pytest.approx(means["mean_label"], abs=0.02)
