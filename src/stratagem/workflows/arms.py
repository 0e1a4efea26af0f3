"""Joins daily scores to their matured labels, and compares the arms of an A/B test."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stratagem.catalog.scores import ScoreRecord
from stratagem.datasets.columns import EXAMPLE, FIT_WEIGHT, LABEL_KNOWN
from stratagem.datasets.labels import build_labelled_examples
from stratagem.datasets.outcome_masking import hide_outcomes
from stratagem.engine.expressions import (
    union_by_name,
)
from stratagem.errors import InputError
from stratagem.evaluation.scoring import compute_unpaired_gain, evaluate_examples
from stratagem.progress import report_progress
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.experiment import ExperimentSpec
from stratagem.sql import functions as F
from stratagem.tasks.problem import Problem
from stratagem.tasks.registry import create_task
from stratagem.workflows.experiment.learning import sort_examples
from stratagem.workflows.experiment.tables import to_examples
from stratagem.workflows.histories import open_latest_history
from stratagem.workspace import Workspace

MAX_ARM_EXAMPLES = 500_000
"""An arm with more examples is evaluated on a random sample of its users."""


def evaluate_arms(workspace: Workspace, score_records: Sequence[ScoreRecord]) -> dict[str, Any]:
    """Return each arm's live metrics and the challenger's gains, as JSON values.

    Args:
        workspace: The project's workspace.
        score_records: One record per day, in ascending order, all scored by the same model versions.

    Raises:
        InputError: No scored user has a label.
    """
    last_record = score_records[-1]
    with report_progress(f"live metrics of {last_record.experiment}"):
        table = _join_scores_to_labels(workspace, score_records)
    if not len(table):
        raise InputError(
            f"No user who was scored from {score_records[0].day} to {last_record.day} has a label."
        )
    task = create_task(last_record.task, last_record.classes)
    examples = to_examples(sort_examples(table), ["arm", *last_record.predictions], task)
    arm, prediction = examples.features.pop("arm"), examples.features.to_numpy(np.float64)
    problem = Problem(task, task.get_metric(last_record.metric))
    prediction = task.to_predictions(prediction)
    masks = {alias: (arm == alias).to_numpy() for alias in arm.unique()}
    arms = {
        alias: evaluate_examples(problem, examples[mask], prediction[mask], {}, {}).overall
        for alias, mask in masks.items()
    }
    gains = {
        name: compute_unpaired_gain(
            metric, arms["challenger"].metrics[name], arms["champion"].metrics[name]
        ).model_dump()
        for name, metric in (task.metrics if len(arms) == 2 else {}).items()
    }
    reported_fields = {"rows", "users", "notes", "metrics", "means"}
    return {
        "from": score_records[0].day.isoformat(),
        "to": last_record.day.isoformat(),
        "days": len(score_records),
        "metric": last_record.metric,
        "arms": {
            alias: {"version": version, **arms[alias].model_dump(include=reported_fields)}
            for alias, version in last_record.versions.items()
            if alias in arms
        },
        "gains": gains,
    }


def _join_scores_to_labels(workspace: Workspace, score_records: Sequence[ScoreRecord]) -> pa.Table:
    """Return the experiment's examples on the days of `score_records`, each with its user's score on that day."""
    first_record, last_record = score_records[0], score_records[-1]
    step_days = math.gcd(*((record.day - first_record.day).days for record in score_records)) or 1
    example_days = {
        "from": first_record.day.isoformat(),
        "to": last_record.day.isoformat(),
        "every": f"{step_days}d",
    }
    experiment = ExperimentSpec.model_validate({"label": last_record.label, "examples": example_days})
    score_columns = ["user", "arm", *last_record.predictions]
    scores = union_by_name(
        workspace.read_table(record.table).select(*score_columns, F.lit(record.day).alias("_day"))
        for record in score_records
    )
    with open_latest_history(workspace) as history:
        examples = build_labelled_examples(hide_outcomes(history, experiment), experiment).table
        has_known_label = (
            F.col("label").is_in(last_record.classes) if last_record.classes else F.isnotnull("label")
        )
        examples = examples.where(F.isnull("split") & has_known_label).select(
            "user", "time", "label", "sample_weight", EXAMPLE, LABEL_KNOWN, F.to_date("time").alias("_day")
        )
        joined = examples.join(scores, ["user", "_day"], "inner").with_column(FIT_WEIGHT, F.lit(1.0))
        joined = joined.checkpoint(history.scratch, "outcomes")
        sizes = joined.aggregate(F.count_rows().alias("_size"), by=["arm"])
        sample_position = EntityKey.hash_to_unit_interval(F.col("user"), "live")
        return (
            joined.join(sizes, ["arm"], "inner", is_other_small=True)
            .where(sample_position * F.col("_size") < MAX_ARM_EXAMPLES)
            .to_arrow()
        )
