"""Validates the definitions against the sources' schemas, before any work starts."""

from collections.abc import Iterable

from stratagem.cohorts.schema_history import SchemaOnlyHistory, infer_source_schema
from stratagem.datasets.each import expand_each
from stratagem.datasets.features import (
    get_referenced_row_columns,
    resolve_context_columns,
    with_features,
    with_slices,
)
from stratagem.datasets.labels import build_labelled_examples
from stratagem.datasets.segments import with_segments
from stratagem.engine.expressions import (
    parse_condition,
)
from stratagem.engine.table import Table
from stratagem.errors import IssueCollector, prefix_issue_keys
from stratagem.spec.document import Document
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.rules import StratifySpec
from stratagem.sql import functions as F
from stratagem.workflows.histories import create_history
from stratagem.workflows.sources import open_source
from stratagem.workspace import Workspace


def check_against_sources(workspace: Workspace, experiments: Iterable[Document[ExperimentSpec]]) -> None:
    """Check the project and `experiments` against the sources' current columns.

    Raises:
        InputError: With every issue that was found.
    """
    project, issues, facts, copies = workspace.project.spec, IssueCollector(), {}, {}
    with workspace.open_scratch() as scratch:
        for name in project.sources:
            with issues.collect_issues():
                source = open_source(workspace, name)
                # A missing file is found without starting the engine.
                source.fingerprint_partitions()
                source_facts, copies[name] = infer_source_schema(
                    source, workspace.catalog.captures.find_capture(name), scratch
                )
                if source_facts:
                    facts[name] = source_facts
        if len(copies) == len(project.sources):
            history = SchemaOnlyHistory.from_history(
                create_history(workspace, workspace.project, facts, copies, scratch)
            )
            with issues.collect_issues():
                check_project(history)
            for experiment in experiments:
                with issues.collect_issues():
                    check_experiment(history, experiment)
    issues.raise_if_any()


def check_project(history: SchemaOnlyHistory) -> None:
    """Raise `InputError` with every issue in the project's attributes and cohorts."""
    population, _ = history.get_members(None, [])
    issues = IssueCollector()
    for name, cohort in history.project.spec.cohorts.items():
        with issues.collect_issues(), history.project.locate_issues("cohorts", name, "where"):
            if cohort.where:
                parse_condition(population, cohort.where)
        with issues.collect_issues(), history.project.locate_issues("cohorts", name):
            _check_rules(population, cohort)
    issues.raise_if_any()


def check_experiment(history: SchemaOnlyHistory, document: Document[ExperimentSpec]) -> None:
    """Raise `InputError` with every issue in the experiment's model, label, rules, slices and features."""
    experiment, issues = document.spec, IssueCollector()
    with document.locate_issues():
        if "model" in experiment.model_fields_set:
            from stratagem.models.families.registry import create_model_family

            with issues.collect_issues("model"):
                create_model_family(experiment.model)
        if experiment.tune.sampler == "gp":
            from stratagem.tuning.proposals import require_sampler

            with issues.collect_issues():
                require_sampler(experiment.tune)
        examples = None
        with issues.collect_issues():
            examples = build_labelled_examples(history, experiment).table
        if examples is None and experiment.label.agg:
            # The rest can still be checked, with a placeholder label.
            examples = history.get_members(None, [])[0].with_column(
                "label", F.lit(experiment.label.agg in ("any", "none") or 0.0)
            )
        if examples is not None:
            with issues.collect_issues():
                with_segments(history, examples, experiment)
            # Rules and slices that name a segment can be checked even if its own definition is wrong.
            examples = examples.with_columns(dict.fromkeys(experiment.segments, F.lit(0)))
            with issues.collect_issues("stratify"):
                _check_rules(examples, experiment.stratify)
            with issues.collect_issues():
                with_slices(examples, experiment)
            with issues.collect_issues():
                with prefix_issue_keys("features"):
                    measures = expand_each(experiment.features.explicit_measures, history.facts, None)
                if any(measure.each for measure in experiment.features.explicit_measures.values()):
                    # An expression may name a column of `each`, and only the training period can tell which exist.
                    measures = {name: measure for name, measure in measures.items() if not measure.expr}
                with_features(
                    history, examples, experiment, measures, resolve_context_columns(history, experiment)
                )
            if experiment.score and (
                row_columns := get_referenced_row_columns(
                    history, experiment, experiment.features.explicit_measures
                )
            ):
                reason = f"a feature reads `{row_columns[0]}` from the example's own row"
                issues.add_issue(
                    f"{reason}, so it can be served, but not scored daily. Leave `score` out.", "score"
                )
        issues.raise_if_any()


def _check_rules(table: Table, spec: StratifySpec) -> None:
    if spec.rules:
        from stratagem.sampling import build_rules, check_rules

        check_rules(table, build_rules(spec))
