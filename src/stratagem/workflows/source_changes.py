"""Finds edits of a source that change the meaning of a model's features or label."""

from collections.abc import Mapping

from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import MeasureSpec, get_measure_sources
from stratagem.spec.project import ProjectSpec
from stratagem.sql.equivalence import is_equivalent_sql
from stratagem.sql.lineage import trace_column
from stratagem.sql.references import find_possible_columns

_SQL_KEYS = ("user", "time", "known_at")


def find_source_change(
    trained: ProjectSpec, current: ProjectSpec, label: LabelSpec, measures: Mapping[str, MeasureSpec]
) -> str | None:
    """Return a clause that describes the first edit that changes the model's inputs or label, or None.

    The clause names keys and never their values, because an expression may contain a secret, such as a salt.

    Args:
        trained: The project's definitions when the model was trained.
        current: The definitions under which it would be used.
        label: The model's label.
        measures: The definitions of the model's features.
    """
    for name in sorted(
        {label.source, *get_measure_sources(measures)} & trained.sources.keys() & current.sources.keys()
    ):
        old_source, new_source = trained.sources[name], current.sources[name]
        for key in _SQL_KEYS:
            if not is_equivalent_sql(getattr(old_source, key), getattr(new_source, key)):
                return f"`sources.{name}.{key}` has changed"
        if old_source.static != new_source.static:
            return f"`sources.{name}.static` has changed"
        if old_source.time and trained.timezone != current.timezone:
            return "`timezone` has changed"
        old_queries, new_queries = _get_queries(trained, name), _get_queries(current, name)
        if old_queries != new_queries:
            expressions = [getattr(old_source, key) for key in _SQL_KEYS]
            if label.source == name:
                expressions += [label.of, label.where, label.value]
            for measure in measures.values():
                expressions += [measure.of, measure.where, measure.key] if measure.source == name else []
            for column in sorted(
                {column for sql in expressions if sql for column in find_possible_columns(sql)}
            ):
                if trace_column(column, old_queries) != trace_column(column, new_queries):
                    return f"the `sql` that computes the column `{column}` of `{name}` has changed"
    return None


def find_scoring_conflict(
    trained: ProjectSpec, current: ProjectSpec, label: LabelSpec, measures: Mapping[str, MeasureSpec]
) -> str | None:
    """Return `find_source_change`, or None for a plain table's model, whose caller supplies every feature."""
    source = trained.sources.get(label.source)
    return find_source_change(trained, current, label, measures) if source and source.time else None


def _get_queries(project: ProjectSpec, source: str) -> set[str]:
    return {sql for name in project.get_lineage(source) if (sql := project.sources[name].sql)}
