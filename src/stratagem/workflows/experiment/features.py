"""The `features` step: computes each example's features as of its own time, and writes the data set."""

from collections.abc import Mapping
from datetime import UTC, datetime

from stratagem.cohorts.history import History
from stratagem.datasets.auto import generate_auto_measures, validate_exclusions
from stratagem.datasets.columns import CONTROL, TEST
from stratagem.datasets.each import expand_each
from stratagem.datasets.features import (
    get_usable_columns,
    resolve_context_columns,
    with_features,
    with_slices,
)
from stratagem.datasets.id_overlap import require_shared_users
from stratagem.engine.table import Table
from stratagem.errors import InputError, prefix_issue_keys
from stratagem.features.plan import expand_windows
from stratagem.spec.measure import RESERVED_COLUMNS, MeasureSpec, get_measure_sources
from stratagem.sql import functions as F
from stratagem.storage.store import TableRef
from stratagem.workflows.experiment.data_outputs import FeaturesOutput, LabelsOutput, StratifyOutput
from stratagem.workflows.experiment.recording import log_dataset, log_funnel
from stratagem.workflows.experiment.run import Run, Step
from stratagem.workflows.histories import open_pinned_history


def build_features(run: Run) -> FeaturesOutput:
    """Write the examples with their features, and the public data set, which omits the control sample.

    Raises:
        InputError: A feature is invalid, there are no features, or a source lags or shares no user with the examples.
    """
    labels, stratified = run.get_output(LabelsOutput), run.get_output(StratifyOutput)
    experiment, store = run.experiment, run.workspace.store
    with open_pinned_history(run.workspace, run.pin) as history:
        examples = with_slices(run.workspace.read_table(stratified.table), experiment)
        context = resolve_context_columns(history, experiment)
        with prefix_issue_keys("features"):
            measures = expand_each(experiment.features.explicit_measures, history.facts, labels.train_until)
            if experiment.features.auto and labels.train_until:
                used_names = [*context, *measures, *(column.name for column in expand_windows(measures))]
                measures |= generate_auto_measures(history, experiment, labels.train_until, used_names)
            elif experiment.features.auto:
                validate_exclusions(experiment.features.auto, history)
            if not (features := [*context, *(column.name for column in expand_windows(measures))]):
                raise InputError(
                    "`auto` found nothing to measure in the training period. List some features."
                )
        with prefix_issue_keys("examples"):
            _require_complete_windows(history, examples, measures)
        example_count = stratified.funnel["stratified"] + labels.funnel[TEST]
        examples_with_features = with_features(
            history, examples, experiment, measures, context, example_count
        )
        with prefix_issue_keys("features"):
            table = examples_with_features.write(store, "examples")
            written = run.workspace.read_table(table)
            row_counts = _count_and_check_rows(history, written, measures)
        dataset_rows = written.where(F.col("split") != CONTROL).select(*RESERVED_COLUMNS, *features)
        dataset = dataset_rows.write(store, "datasets")
    return FeaturesOutput(
        table=table,
        dataset=dataset,
        features=features,
        measures=measures,
        task=labels.task,
        classes=labels.classes,
        test_from=labels.test_from,
        rows=row_counts,
    )


def compute_test_features(run: Run, measures: Mapping[str, MeasureSpec]) -> TableRef:
    """Write the run's test examples with another model's `measures` and every usable context column."""
    with open_pinned_history(run.workspace, run.pin) as history:
        test = run.workspace.read_table(run.get_output(StratifyOutput).table).where(F.col("split") == TEST)
        measure_columns = {column.name.lower() for column in expand_windows(measures)}
        context = [
            name
            for name in get_usable_columns(history, run.experiment)
            if name.lower() not in measure_columns
        ]
        return with_features(history, test, run.experiment, measures, context).write(
            run.workspace.store, "examples"
        )


def _require_complete_windows(history: History, examples: Table, measures: Mapping[str, MeasureSpec]) -> None:
    """Raise `InputError` if a given label's row is later than the frontier of a source that lags the others."""
    newest_frontier = max((facts.capture.frontier for facts in history.facts.values()), default=None)
    names = sorted(get_measure_sources(measures) | get_measure_sources(history.project.spec.attributes))
    sources = [history.facts[name] for name in names if name in history.facts]
    if lagging_sources := [facts for facts in sources if facts.capture.frontier != newest_frontier]:
        last_micros = examples.compute(F.max(F.unix_micros("time")))[0]
        for facts in lagging_sources:
            facts.require_captured_until(datetime.fromtimestamp(last_micros / 1e6, UTC))


def _count_and_check_rows(
    history: History, written: Table, measures: Mapping[str, MeasureSpec]
) -> dict[str, int]:
    """Return the row count of each split, and check the user ids of any source whose features are all constant."""
    columns_by_source: dict[str, list[str]] = {}
    for column in expand_windows(measures):
        if column.measure.source and not column.measure.key:
            columns_by_source.setdefault(column.measure.source, []).append(column.name)
    digests = [F.xxhash64(*names) for names in columns_by_source.values()]
    groups = written.aggregate(
        F.count_rows(), *(F.array(F.min(digest), F.max(digest)) for digest in digests), by=["split"]
    ).collect()
    for index, source in enumerate(columns_by_source):
        if len({bound for group in groups for bound in group[2 + index]}) == 1:
            require_shared_users(written, history.facts[source])
    return {group[0]: group[1] for group in groups}


def record_features(run: Run, output: FeaturesOutput) -> None:
    """Log the feature count, the expanded definitions and the data set to the tracker."""
    log_funnel(run, {"features": len(output.features)})
    definitions = {
        name: measure.model_dump(mode="json", exclude_none=True) for name, measure in output.measures.items()
    }
    run.workspace.tracker.log_file(run.id, "definitions/features.yaml", {"features": definitions})
    log_dataset(run, output.dataset, sum(count for split, count in output.rows.items() if split != CONTROL))


STEP = Step(FeaturesOutput, build_features, record_features)
