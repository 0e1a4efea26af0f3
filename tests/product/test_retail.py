"""Runs the Online Retail example from the command line, and checks its known results."""

import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

from stratagem import Project
from stratagem.workflows.experiment.portability import list_expressions, may_need_session
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

EXAMPLE = Path(__file__).parents[2] / "examples" / "retail"


@pytest.fixture(scope="module")
def result(shared_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STRATAGEM_DATA", str(shared_data))
        patch.setenv("STRATAGEM_HOME", str(tmp_path_factory.mktemp("retail")))
        command = [sys.executable, "-m", "stratagem", "--project", EXAMPLE, "run", "repurchase", "--json"]
        yield json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def test_funnel_matches_the_known_counts(result):
    assert result["engine"] == "local"
    assert result["funnel"] == {
        "examples": 77_922,
        "immature": 5_420,
        "unlabelled": 0,
        "purged": 7_976,
        "train": 50_311,
        "train_positive": 16_066,
        "test": 14_215,
        "test_positive": 5_798,
        "stratified": 19_480,
        "stratified_positive": 9_740,
    }
    non_uk_rule = result["stratification"]["rules"][0]
    assert non_uk_rule["available"] == non_uk_rule["got"] == 4_870
    train = pd.read_parquet(result["dataset"]).query("split == 'train'")
    assert (len(train), train.sample_weight.sum()) == (19_480, pytest.approx(50_311))


def test_model_is_tuned_and_registered_with_the_known_auc(result):
    assert sum(trial["state"] in ("complete", "pruned") for trial in result["trials"]) == 60
    assert result["metrics"]["auc"] > 0.72
    assert result["registered"]["alias"] == "champion"


def test_automatic_features_need_no_check_in_a_new_process(result):
    expressions = list(list_expressions(Run.open(Workspace(EXAMPLE), result["run_id"])))
    assert "to_date(time)" in dict(expressions)
    assert [sql for sql, columns in expressions if may_need_session(sql, columns)] == []


def test_facts_cohort_sizes_and_features_match_the_known_values(result):
    project = Project.open(EXAMPLE)
    facts = project.facts("orders", output="pandas")
    assert (len(facts), facts.user.nunique()) == (406_829, 4_372)
    sizes = [
        len(project.cohort("active", day, output="arrow"))
        for day in ("2011-03-07", "2011-06-06", "2011-10-03")
    ]
    assert sizes == [1_690, 1_986, 2_178]
    measures = {
        "lines": {"source": "orders", "agg": "count", "window": "30d"},
        "spend": {"source": "orders", "agg": "sum", "of": "Quantity * UnitPrice", "window": "30d"},
        "invoices": {"source": "orders", "agg": "count_distinct", "of": "InvoiceNo", "window": "90d"},
    }
    examples = pd.DataFrame({"user": [14911], "time": [date(2011, 10, 3)]})
    row = project.features(examples, measures).iloc[0]
    assert (row.lines, round(row.spend, 2), row.invoices) == (875, 16_382.48, 74)
