"""Hides a given label's outcome from all measures until its horizon has passed, in every source that has it."""

from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import permutations, product

from stratagem.cohorts.history import History
from stratagem.datasets.labels import get_outcome_columns
from stratagem.facts.table import HiddenOutcome
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.settings import resolve_path
from stratagem.sql.lineage import WILDCARD, QueryLineage, find_downstream_columns, find_upstream_columns
from stratagem.sql.references import contains_identifier, references_column


def hide_outcomes(history: History, experiment: ExperimentSpec) -> History:
    """Return `history` with the label's outcome columns, and all columns derived from them, masked.

    A source whose query filters on the outcome has whole rows masked. A derived label needs no masking.
    """
    label, project = experiment.label, history.project.spec
    if label.value is None or label.horizon is None or label.source not in history.facts:
        return history
    outcome_columns = {
        name.lower() for name in get_outcome_columns(history.facts[label.source].column_names, experiment)
    }
    queries = {
        name: QueryLineage.from_sql(source.sql) for name, source in project.sources.items() if source.sql
    }
    upstream, masked_facts = project.get_lineage(label.source), {}
    # A row's user and time are known immediately, even if the outcome is computed from them.
    key_expressions = [
        sql for name in upstream for sql in (project.sources[name].user, project.sources[name].time) if sql
    ]
    input_columns = find_upstream_columns(
        outcome_columns, [queries[name] for name in upstream & queries.keys()]
    ) - {WILDCARD}
    root_columns = outcome_columns | {
        name for name in input_columns if not any(references_column(sql, name) for sql in key_expressions)
    }
    for source, facts in history.facts.items():
        lineage = project.get_lineage(source)
        if label.source in lineage or _has_shared_origin(history, source, label.source):
            query_sources = lineage & queries.keys()
            names = find_downstream_columns(
                outcome_columns if source == label.source else root_columns,
                [queries[name] for name in query_sources],
            )
            # The examples' own rows are known at their time, whichever filter selected them.
            whole_rows = any(
                {*names, WILDCARD} & queries[name].filter_columns for name in query_sources - upstream
            )
            columns = tuple(
                column
                for column in facts.column_names
                if column.lower() in names or _is_unaliased_reference(column, names)
            )
            if columns or whole_rows:
                masked_facts[source] = replace(
                    facts, outcome=HiddenOutcome(columns, label.horizon, whole_rows)
                )
    return replace(history, facts={**history.facts, **masked_facts})


def _is_unaliased_reference(column: str, names: set[str]) -> bool:
    """Return whether `column` is an unaliased expression of `names`. Spark names such a column by its text."""
    return "(" in column and any(contains_identifier(column, name) for name in names)


def _has_shared_origin(history: History, *sources: str) -> bool:
    """Return whether two sources may read the same file or table, however their paths are written."""
    project, directory = history.project.spec, history.project_directory
    origin_sets = (
        {resolve_path(origin, directory) for origin in project.get_origins(name)} for name in sources
    )
    return any(
        path == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern.rstrip('/')}/*")
        for pair in product(*origin_sets)
        for path, pattern in permutations(pair)
    )
