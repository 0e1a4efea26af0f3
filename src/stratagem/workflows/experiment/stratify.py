"""The `stratify` step: samples the training examples by the rules. The test set is not sampled."""

from stratagem.datasets.columns import CONTROL, EXAMPLE, FIT_WEIGHT, TEST, TRAIN
from stratagem.datasets.labels import get_outcome_columns
from stratagem.datasets.rare_values import merge_rare_values
from stratagem.datasets.segments import with_segments
from stratagem.datasets.weights import with_fit_weights
from stratagem.engine.expressions import (
    union_by_name,
)
from stratagem.engine.table import Table
from stratagem.errors import prefix_issue_keys
from stratagem.sampling import Report, build_rules, list_cell_columns, stratify
from stratagem.sql import functions as F
from stratagem.sql.references import references_column
from stratagem.tasks.registry import create_task
from stratagem.workflows.experiment.data_outputs import LabelsOutput, StratifyOutput
from stratagem.workflows.experiment.recording import log_funnel
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.histories import open_pinned_history


def stratify_examples(run: Run) -> StratifyOutput:
    """Write the test examples, the weighted training sample and, if rules dropped examples, a control sample."""
    labels, spec, store = run.get_output(LabelsOutput), run.experiment.stratify, run.workspace.store
    task = create_task(labels.task, labels.classes)
    rules, report = build_rules(spec), None
    with open_pinned_history(run.workspace, run.pin) as history:
        examples, segments = with_segments(history, run.workspace.read_table(labels.table), run.experiment)
        train = sampled = examples.where(F.col("split") == TRAIN)
        parts = [examples.where(F.col("split") == TEST).with_column(FIT_WEIGHT, F.lit(1.0))]
        sampled_count = labels.funnel[TRAIN]
        if spec.is_sampled:
            with prefix_issue_keys("stratify"):
                sample = stratify(
                    train, rules, key=EXAMPLE, salt="training", **history.get_stratify_options(spec)
                )
            sampled, report = sample.rows, merge_rare_values(sample.report, train, rules).to_dict()
            sampled_count = report["rows_out"]
        parts.append(
            with_fit_weights(
                sampled,
                list_cell_columns(sampled, rules),
                _find_stratified_label_columns(run, sampled),
                task.is_classification,
            )
        )
        if rules and sampled_count < labels.funnel[TRAIN]:
            control = stratify(
                train, [], key=EXAMPLE, salt="control", size=sampled_count, seed=spec.seed
            ).rows
            parts.append(with_fit_weights(control, [], [], False).with_column("split", F.lit(CONTROL)))
        with prefix_issue_keys("stratify"):
            table = union_by_name(parts).write(store, "examples")
        funnel = {"stratified": sampled_count}
        if task.positive_class is not None:
            is_positive = (F.col("split") == TRAIN) & (F.col("label") == task.positive_class)
            funnel["stratified_positive"] = run.workspace.read_table(table).where(is_positive).count()
    return StratifyOutput(table=table, funnel=funnel, report=report, segments=segments)


def _find_stratified_label_columns(run: Run, examples: Table) -> list[str]:
    """Return the label and the columns that give it if a rule reads any of them, and otherwise no columns."""
    names = list(dict.fromkeys(["label", *get_outcome_columns(examples.columns, run.experiment)]))
    expressions = [sql for rule in run.experiment.stratify.rules for sql in (rule.where, *rule.each)]
    return names if any(references_column(sql, name) for sql in expressions for name in names) else []


def record_stratification(run: Run, stratified: StratifyOutput) -> None:
    """Log the funnel, the segments and the stratification report to the tracker."""
    log_funnel(run, stratified.funnel)
    if stratified.segments:
        run.workspace.tracker.log_file(
            run.id, "segments.json", stratified.model_dump(mode="json")["segments"]
        )
    if stratified.report:
        run.workspace.tracker.log_file(run.id, "stratification/report.json", stratified.report)
        run.workspace.tracker.log_file(
            run.id, "stratification/report.txt", str(Report.from_dict(stratified.report))
        )


STEP = Step(StratifyOutput, stratify_examples, record_stratification)
