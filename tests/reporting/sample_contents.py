"""Report contents, built by the real evaluation and gate from small tables with names that need escaping."""

from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache

import numpy as np
import pandas as pd

from stratagem.datasets.groups import Segmentation, SegmentGroup
from stratagem.engine.partitions import PartitionedDataset
from stratagem.evaluation import gate
from stratagem.evaluation.curves import compute_curves
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.evaluation.scoring import evaluate_examples
from stratagem.models.baseline import compute_baseline_prediction
from stratagem.reporting import model_charts, search_charts
from stratagem.reporting.contents import ReportContents, RunResult, SourceVersion
from stratagem.sampling.report import Report, RuleReport, ValueReport
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.measure import MeasureSpec
from stratagem.tuning.trial import Trial
from tests.models.tables import make_examples, make_problem

SCRIPT = "<script>document.title = 'ran'</script>"
NAMES = [
    SCRIPT,
    "$x^2$",
    '"><img src=x onerror=alert(1)>',
    "{{ 7 * 7 }} &amp;",
    "_a *b* [c](d)",
    "日本" * 40,
    "مصر",
]
LONG_NAME = "w" * 200
ROW_COUNT = 1200

TRIALS = [
    Trial(number=0, worker=0, params={}, started=0, ended=2, state="complete", value=0.6),
    Trial(number=1, worker=1, params={}, started=0, ended=1, state="failed", cause=SCRIPT),
    Trial(number=2, worker=1, params={}, started=1, ended=3, state="pruned", value=0.7),
    Trial(
        number=3,
        worker=0,
        params={"depth": 3, SCRIPT: LONG_NAME},
        started=2,
        ended=4,
        state="complete",
        value=0.5,
    ),
]


def _make_label_and_predictor(task, rng):
    """Return a label, and a function that predicts it with a given noise level for each row."""
    signal = rng.normal(size=(ROW_COUNT, 3))
    if task == "multiclass":
        label = (2 * signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    else:
        label = 2 * signal[:, 0] + rng.logistic(size=ROW_COUNT)

    def predict(noise):
        score = 2 * signal + np.reshape(noise, (-1, 1)) * rng.normal(size=signal.shape)
        if task == "multiclass":
            return np.exp(score) / np.exp(score).sum(axis=1, keepdims=True)
        return 1e6 * score[:, 0] if task == "regression" else 1 / (1 + np.exp(-score[:, 0]))

    return {"binary": label > 0, "regression": 1e6 * label, "multiclass": label}[task], predict


@cache
def make_minimal_contents(task):
    """Return the contents of a first run with no rules and no slices."""
    label, predict = _make_label_and_predictor(task, np.random.default_rng(0))
    problem, test_examples, prediction = make_problem(task), make_examples(label), predict(0)
    if task == "multiclass":
        problem = replace(problem, task=replace(problem.task, classes=[NAMES[0], NAMES[4], NAMES[5]]))
    baseline = np.repeat(
        compute_baseline_prediction(problem, PartitionedDataset.from_partitions(test_examples)),
        ROW_COUNT,
        axis=0,
    )
    evaluation, metric = (
        evaluate_examples(problem, test_examples, prediction, {"baseline": baseline}, {}),
        problem.metric.name,
    )
    importances = dict.fromkeys([*NAMES, LONG_NAME], 1 / 8)
    charts = model_charts.draw_model_charts(
        compute_curves(
            problem,
            PartitionedDataset.from_partitions(
                PredictedExamples.from_examples(test_examples, prediction, {}, {})
            ),
        ),
        importances,
    )
    checks = [gate.check_against_baseline(evaluation, metric)]
    return ReportContents(
        project="shop",
        name="churn",
        run_id="0123456789abcdef" * 2,
        started=datetime(2024, 5, 1, 9, 30, tzinfo=UTC),
        experiment=ExperimentSpec.model_validate({"label": {"source": "rows", "value": "outcome"}}),
        task=task,
        classes=problem.task.classes,
        test_from=None,
        result=RunResult(metric=metric, evaluation=evaluation, checks=checks, version="1", alias="champion"),
        funnel={
            "examples": 6000,
            "immature": 0,
            "unlabelled": 300,
            "purged": 0,
            "train": 4500,
            "test": ROW_COUNT,
        },
        trials=TRIALS,
        best_trial=TRIALS[3],
        tuned_metric=metric,
        importances=importances,
        measures={
            NAMES[1]: MeasureSpec(
                source="rows", agg="sum", of=SCRIPT, where=f"a = '{LONG_NAME}'", window="7d"
            )
        },
        charts=_draw_search_charts(metric) | charts,
        replay_command=["stratagem", "--project", "/my shop/$(reboot) it's", "run", "churn"],
    )


@cache
def _draw_search_charts(metric):
    return search_charts.draw_search_charts(TRIALS, metric, -1, {"depth": 0.75, SCRIPT: 0.25})


@cache
def make_full_contents():
    """Return contents with rules, segments, 215 slices, and a champion that wins in the ninth largest country."""
    rng, problem = np.random.default_rng(1), make_problem()
    label, predict = _make_label_and_predictor("binary", rng)
    test_examples = make_examples(label)
    country = pd.Series(np.repeat([*NAMES, LONG_NAME, "Norway"], [140] * 8 + [80]))
    slices = {"country": country, "country: big": country.eq(SCRIPT).astype(str)}
    slices |= {
        f"shop_{index}": pd.Series(rng.integers(120, size=ROW_COUNT)).astype(str) for index in range(4)
    }
    prediction = predict(np.where(country == "Norway", 8, 0))
    reference_predictions = {"baseline": np.full(ROW_COUNT, 0.5), "control": predict(5)}
    evaluation = evaluate_examples(problem, test_examples, prediction, reference_predictions, slices)
    champion_evaluation = evaluate_examples(
        problem, test_examples, prediction, {"champion": predict(0.3)}, slices
    )
    spec = ExperimentSpec.model_validate(
        {"label": {"source": "rows", "agg": "any", "where": SCRIPT, "horizon": "7d"}, "slices": [*slices]}
    )
    values = tuple(ValueReport(name, 300, 100) for name in [*NAMES, LONG_NAME, *"abcdefg"])
    rules = (
        RuleReport(SCRIPT, "min_share 40%", 600, 600, True, 900),
        RuleReport("each country", "share equal", 4500, 1500, False, 0, values),
    )
    groups = [
        SegmentGroup(
            number=index, description=NAMES[index], rows=2250, share=0.5, means={LONG_NAME: None, "a": 2}
        )
        for index in (0, 1)
    ]
    return replace(
        make_minimal_contents("binary"),
        experiment=spec,
        result=RunResult(
            metric="log_loss",
            evaluation=evaluation,
            checks=[
                gate.check_against_baseline(evaluation, "log_loss"),
                *gate.check_against_champion(champion_evaluation, "log_loss", spec.gate),
            ],
            warnings=[f"`{SCRIPT}` alone explains 95% of the label."],
            champion="3",
            against_champion=champion_evaluation,
        ),
        funnel={**make_minimal_contents("binary").funnel, "stratified": 1500, "stratified_positive": 750},
        stratification=Report(4500, 1500, 12, 1234.5, 30, rules).to_dict(),
        segments={"persona": Segmentation(method="kmeans", groups=groups)},
        source_versions=[SourceVersion("rows", 3, date(2024, 4, 30)), SourceVersion("census")],
        locations={"Model": f"file:///{LONG_NAME}"},
        step_seconds={"labels": 1.0, "tune": 12.34},
        reused_steps=["labels"],
        airflow_url='http://localhost:8080/dags/a/runs/"b"',
    )
