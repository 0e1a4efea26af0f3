"""Implements `features: auto`: selects measures from the sources' columns, using only the training period."""

from collections.abc import Iterable
from datetime import datetime
from itertools import zip_longest

from stratagem.cohorts.history import History
from stratagem.datasets.profile import profile_source
from stratagem.datasets.proposals import MeasureProposer, merge_round_robin
from stratagem.errors import InputError, format_unknown_name
from stratagem.facts.table import Facts
from stratagem.features.plan import expand_windows
from stratagem.sources.files import FILE_COLUMN
from stratagem.spec.experiment import AutoSpec, ExperimentSpec
from stratagem.spec.measure import RESERVED_COLUMNS, MeasureSpec
from stratagem.spec.source import SourceSpec
from stratagem.sql.references import references_column
from stratagem.tasks.identifiers import is_id_name

MAX_FEATURES = 150


def generate_auto_measures(
    history: History, experiment: ExperimentSpec, until: datetime, used_names: Iterable[str]
) -> dict[str, MeasureSpec]:
    """Return measures with at most `MAX_FEATURES` columns, in order of expected importance.

    Args:
        history: The facts of each source.
        experiment: An experiment that has `features.auto`.
        until: The time of the last training example. Later facts are not profiled.
        used_names: Names that no generated measure may have.

    Raises:
        InputError: An entry of `exclude` is unknown, or a candidate column has an invalid value.
    """
    assert experiment.features.auto
    excluded = {name.lower() for name in experiment.features.auto.exclude}
    reserved_names, tiers = {*used_names, *RESERVED_COLUMNS}, []
    for source, facts in history.facts.items():
        spec = history.project.spec.sources[source]
        covers_examples = (experiment.cohort or spec.capture == "all") and (spec.static or spec.time)
        if covers_examples and source.lower() not in excluded:
            profile = profile_source(
                facts, _select_candidate_columns(facts, spec, experiment.features.auto), until
            )
            if profile:
                tiers.append(
                    MeasureProposer(source, profile, experiment.label, reserved_names).propose_tiers()
                )
    selected: dict[str, MeasureSpec] = {}
    for tier in zip_longest(*tiers, fillvalue=[]):
        for family in merge_round_robin(list(tier)):
            extended = selected | family
            column_count = sum(len(measure.get_windows()) for measure in extended.values())
            if column_count <= MAX_FEATURES and excluded.isdisjoint(
                name.lower()
                for column in expand_windows(family)
                for name in (column.name, column.measure_name)
            ):
                selected = extended
    validate_exclusions(experiment.features.auto, history, reserved_names)
    return selected


def validate_exclusions(auto: AutoSpec, history: History, features: Iterable[str] = ()) -> None:
    """Raise `InputError` if an entry of `auto.exclude` names no source, column or one of `features`.

    A misspelt entry would otherwise keep the column that leaks the label.
    """
    columns = {source: facts.column_names for source, facts in history.facts.items()}
    columns |= {source: copy.table.column_names for source, copy in history.copies.items()}
    valid_names = [
        *features,
        *columns,
        *(
            spelling
            for source, names in columns.items()
            for name in names
            for spelling in (name, f"{source}.{name}")
        ),
    ]
    for index, name in enumerate(auto.exclude):
        if name.lower() not in map(str.lower, valid_names):
            raise InputError(
                format_unknown_name("source, column or feature", name, valid_names),
                key=("auto", "exclude", index),
            )


def _select_candidate_columns(facts: Facts, spec: SourceSpec, auto: AutoSpec) -> list[str]:
    key_expressions = [sql for sql in (spec.user, spec.time, spec.known_at, FILE_COLUMN) if sql]
    names = []
    for column in facts.capture.columns:
        if any(references_column(sql, column.name) for sql in key_expressions) or auto.is_excluded(
            facts.capture.source, column.name
        ):
            continue
        if column.stray and column.stray.surely_wrong and not is_id_name(column.name):
            raise InputError(
                f"{column.stray.format_message(column.name)}, and run `stratagem snapshot --rebuild`. "
                f"Or leave it out: `auto: {{exclude: [{column.name}]}}`."
            )
        names.append(column.name)
    return names
