"""The `labels` step: joins labels to members and their attributes, and splits the examples."""

from dataclasses import replace
from datetime import UTC, datetime

from stratagem.cohorts.history import History
from stratagem.cohorts.population import require_one_id_kind
from stratagem.cohorts.schema_history import SchemaOnlyHistory
from stratagem.datasets.columns import TEST, TRAIN
from stratagem.datasets.duplicates import group_duplicate_rows
from stratagem.datasets.id_overlap import require_shared_users
from stratagem.datasets.labels import build_labelled_examples
from stratagem.datasets.split import assign_splits
from stratagem.engine.expressions import (
    count_rows_by,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.tasks.inference import infer_task
from stratagem.workflows.checks import check_experiment
from stratagem.workflows.experiment.data_outputs import LabelsOutput
from stratagem.workflows.experiment.recording import log_funnel
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.histories import open_pinned_history

_SPLIT_VALUES = ("immature", "unlabelled", "purged", TRAIN, TEST)


def join_labels(run: Run) -> LabelsOutput:
    """Write the run's labelled and split examples, and infer its task.

    Raises:
        InputError: A definition or a `sample_weight` is invalid, or the training or test set is empty.
    """
    with open_pinned_history(run.workspace, run.pin) as history:
        check_experiment(SchemaOnlyHistory.from_history(history), run.pin.experiment)
        unsplit = build_labelled_examples(history, run.experiment)
        with prefix_issue_keys("label"):
            unsplit = replace(unsplit, table=group_duplicate_rows(history, unsplit.table, run.experiment))
        examples, test_from = assign_splits(unsplit, run.experiment.split, history)
        with prefix_issue_keys("label"):
            table = examples.write(run.workspace.store, "examples")
        examples = run.workspace.read_table(table)
        split_statistics = examples.aggregate(
            F.count_rows(), F.max(F.unix_micros("time")), F.count_if(~_is_valid_weight()), by=["split"]
        ).collect()
        funnel = {
            "examples": sum(count for _, count, *_ in split_statistics),
            **dict.fromkeys(_SPLIT_VALUES, 0),
        }
        funnel |= {split: count for split, count, *_ in split_statistics}
        if invalid_weight_count := sum(
            count for split, *_, count in split_statistics if split in (TRAIN, TEST)
        ):
            message = (
                f"{invalid_weight_count:,} rows have a `sample_weight` that is missing, negative or infinite."
            )
            raise InputError(f"{message} Correct them, or exclude them with `where`.", key=("label",))
        if run.experiment.label.agg:
            with prefix_issue_keys("cohort"):
                require_one_id_kind(examples, history.facts)
        try:
            _require_train_and_test(funnel, test_from)
            task = infer_task(
                examples.where(F.col("split").is_in([TRAIN, TEST])).select("label"),
                run.experiment.task,
                run.experiment.label,
            )
        except InputError:
            _check_user_id_overlap(run, history, examples)
            raise
    if task.positive_class is not None:
        positive_counts = count_rows_by(examples.where(F.col("label") == task.positive_class), F.col("split"))
        funnel |= {f"{name}_positive": positive_counts.get(name, 0) for name in (TRAIN, TEST)}
    last_train_micros = next(micros for split, _, micros, _ in split_statistics if split == TRAIN)
    train_until = None if last_train_micros is None else datetime.fromtimestamp(last_train_micros / 1e6, UTC)
    test_from = test_from and test_from.astimezone(UTC)
    return LabelsOutput(
        table=table,
        funnel=funnel,
        task=task.name,
        classes=list(task.classes),
        test_from=test_from,
        train_until=train_until,
    )


def _is_valid_weight() -> Column:
    return F.coalesce(F.col("sample_weight").is_between(0, 1e300), F.lit(False))


def _require_train_and_test(funnel: dict[str, int], test_from: datetime | None) -> None:
    if not funnel["examples"]:
        raise InputError(
            "there are no examples. Check the days, the cohort's `where` and the label's `where`.",
            key=("examples",),
        )
    if empty_split := next((name for name in (TRAIN, TEST) if not funnel[name]), None):
        counts_text = ", ".join(
            f"{count:,} {name}" for name, count in funnel.items() if count and name != "examples"
        )
        period = f" with the test period from {test_from:%Y-%m-%d}" if test_from else ""
        raise InputError(
            f"no example is left to {empty_split} on{period}: {counts_text}. "
            "Move the split, widen `examples`, or shorten the horizon.",
            key=("split", "test"),
        )


def _check_user_id_overlap(run: Run, history: History, examples: Table) -> None:
    """Raise `InputError` if user ids do not match, a common cause of constant labels and of an empty cohort."""
    if not examples.is_empty():
        with prefix_issue_keys("label", "source"):
            for name, facts in history.facts.items():
                if (name == run.experiment.label.source) == bool(run.experiment.label.agg):
                    require_shared_users(examples, facts)


def record_labels(run: Run, labels: LabelsOutput) -> None:
    """Log the funnel and the task to the tracker."""
    log_funnel(run, labels.funnel)
    run.workspace.tracker.set_tags(run.id, {"task": labels.task})


STEP = Step(LabelsOutput, join_labels, record_labels)
