"""Queries for Python callers: a cohort on a day, facts as of an instant, and measures for any examples."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from pydantic import RootModel

from stratagem.catalog.captures import Capture
from stratagem.cohorts.history import History
from stratagem.datasets.each import expand_each
from stratagem.engine.expressions import (
    infer_expression_type,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, format_unknown_name, prefix_issue_keys
from stratagem.facts.batches import TIME, USER
from stratagem.sources.entity_key import USER_KEY
from stratagem.spec.measure import MeasureName, MeasureSpec, get_measure_sources
from stratagem.spec.time import get_day_start, parse_timestamp_argument
from stratagem.spec.validation import validate_spec
from stratagem.sql import functions as F
from stratagem.sql.types import (
    TIMESTAMP,
)
from stratagem.workflows.histories import open_latest_history
from stratagem.workspace import Workspace

_Measures = RootModel[dict[MeasureName, MeasureSpec]]


def query_cohort(workspace: Workspace, name: str, day: date) -> Table:
    """Return the members of cohort `name` on `day`, with their attributes."""
    if name not in workspace.project.spec.cohorts:
        raise InputError(f"There is {format_unknown_name('cohort', name, workspace.project.spec.cohorts)}")
    with open_latest_history(workspace) as history:
        return history.get_members(name, [day])[0]


def query_facts(workspace: Workspace, source: str, as_of: datetime | date | str | None) -> Table:
    """Return the facts of `source` that were known just before `as_of`, or at the latest capture if it is None."""
    with open_latest_history(workspace) as history:
        if source not in history.facts:
            raise InputError(f"There is {format_unknown_name('captured source', source, history.facts)}")
        facts = history.facts[source]
        instant = parse_timestamp_argument(as_of, history.zone) if as_of else None
        if instant and facts.is_state:
            facts.require_state_at(instant)
        rows = facts.read_visible(F.lit(instant) if instant else None)
    source_columns = [name for name in facts.column_names if name.lower() not in ("user", "time")]
    # A source column called `user` or `time` that is not the source's user or time is kept under a prefix.
    renamed_columns = [
        F.col(name).alias(f"{source}_{name}")
        for name in facts.column_names
        if name not in source_columns and str(facts.capture.meaning[name.lower()]).lower() != name.lower()
    ]
    return rows.select(
        F.col(USER).alias("user"),
        F.col(TIME).alias("time"),
        *source_columns,
        *renamed_columns,
    )


def query_features(workspace: Workspace, examples: Table, definitions: Mapping[str, Any]) -> Table:
    """Return `examples` with a column for each measure.

    Args:
        workspace: The open project.
        examples: Rows with `user` and `time` columns.
        definitions: Measures in their YAML form, by output column name.

    Raises:
        InputError: A definition is invalid, or an example needs facts that are not captured.
    """
    with prefix_issue_keys("measures"):
        measures = validate_spec(_Measures, dict(definitions)).root
    with open_latest_history(workspace) as history:
        with prefix_issue_keys("examples"):
            infer_expression_type(examples, "time")
            examples = examples.with_columns(
                {"user": USER_KEY.compute_ids(examples), "time": F.col("time").cast(TIMESTAMP)}
            )
            example_count, last_time = _get_count_and_last_time(history, examples)
            for source in sorted(get_measure_sources(measures) & history.facts.keys()):
                history.facts[source].require_captured_until(last_time)
                _require_captured_users(workspace, examples, history.facts[source].capture)
        with prefix_issue_keys("measures"):
            # These columns go only to the caller, never into a model or MLflow.
            measures = expand_each(measures, history.facts, last_time, min_user_count=1)
            return workspace.read_table(history.write_measures(examples, measures, "queries", example_count))


def _require_captured_users(workspace: Workspace, examples: Table, capture: Capture) -> None:
    """Raise `InputError` if, under `capture: cohorts`, an example's user was never a member.

    Such a user has no facts, and would look inactive.
    """
    if capture.members:
        captured = workspace.read_table(capture.members).select(F.col(USER).alias("user"))
        if missing := examples.join(captured, ["user"], "anti").select("user").limit(1).collect():
            raise InputError(
                f"`{capture.source}` is captured for cohorts only, and user `{missing[0].user}` has been in none. "
                "Keep only cohort members, or set `capture: all` and run `stratagem snapshot --rebuild`."
            )


def _get_count_and_last_time(history: History, examples: Table) -> tuple[int, datetime]:
    """Return the number of examples and their latest time, which is the frontier if there are none."""
    example_count, timed_count, last_time_us = examples.compute(
        F.count_rows(), F.count("time"), F.max(F.unix_micros("time"))
    )
    if timed_count < example_count:
        raise InputError(
            f"{example_count - timed_count:,} of them have no `time`. Drop those, or give them one."
        )
    frontier = get_day_start(history.frontier, history.zone)
    last_time = datetime.fromtimestamp(last_time_us / 1e6, frontier.tzinfo) if example_count else frontier
    return example_count, last_time
