"""Live metrics: how accurate each arm's scores were, measured once their labels are known."""

from collections.abc import Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

from stratagem.catalog.scores import ScoreRecord
from stratagem.errors import InputError
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.time import get_day_start
from stratagem.sql.equivalence import is_equivalent_sql
from stratagem.workspace import Workspace

LIVE_METRICS_WINDOW = timedelta(days=28)


def get_score_status(workspace: Workspace, experiment_name: str | None = None) -> list[dict[str, Any]]:
    """Return the latest scored day and the live metrics of `experiment_name`, or by default of each experiment.

    The engine starts only if the cached metrics are out of date. If there are none yet, `waiting` gives the reason.
    """
    statuses = []
    for experiment, records in workspace.catalog.scores.list_daily_scores().items():
        if experiment_name in (None, experiment):
            latest = records[-1].model_dump(
                mode="json", include={"experiment", "day", "versions", "users", "note"}
            )
            try:
                statuses.append(latest | {"live": _get_live_metrics(workspace, records), "waiting": None})
            except InputError as error:
                statuses.append(latest | {"live": None, "waiting": str(error)})
    return statuses


def _get_live_metrics(workspace: Workspace, records: Sequence[ScoreRecord]) -> dict[str, Any]:
    """Return the metrics of the mature days in the latest window that the same model versions scored."""
    catalog = workspace.catalog
    mature_records = _select_mature_days(workspace, _select_current_days(workspace, records))
    latest = mature_records[-1]
    window_records = [
        record
        for record in mature_records
        if record.versions == latest.versions and record.day > latest.day - LIVE_METRICS_WINDOW
    ]
    # A later capture may bring late or corrected labels.
    fingerprint = compute_fingerprint(
        [record.table for record in window_records], catalog.captures.find_capture(latest.label.source)
    )
    if (result := catalog.live_metrics.find_result(fingerprint)) is None:
        from stratagem.workflows.arms import evaluate_arms

        result = workspace.run_with_fallback(lambda: evaluate_arms(workspace, window_records))
        catalog.live_metrics.create_result(fingerprint, result)
    return result


def _select_current_days(workspace: Workspace, records: Sequence[ScoreRecord]) -> Sequence[ScoreRecord]:
    """Drop the scores from before the label's source changed its `user`. Their ids would match other users."""
    catalog, source = workspace.catalog, records[-1].label.source
    rebuild_times = [
        new_user.began_at
        for old_user, new_user in pairwise(catalog.captures.list_user_expressions(source))
        if not is_equivalent_sql(old_user.expression, new_user.expression)
    ]
    if not rebuild_times:
        return records
    current_days = catalog.scores.list_scored_days(
        records[-1].experiment, since=rebuild_times[-1].timestamp()
    )
    if not current_days:
        raise InputError(f"Nothing has been scored since `sources.{source}.user` changed.")
    return [record for record in records if record.day in current_days]


def _select_mature_days(workspace: Workspace, records: Sequence[ScoreRecord]) -> list[ScoreRecord]:
    """Return the days whose labels are all known now, and were unknown when the models were trained."""
    timezone = workspace.project.spec.timezone
    held_out_records = [
        record
        for record in records
        if not record.learned_until or record.learned_until <= get_day_start(record.day, timezone)
    ]
    if not held_out_records:
        raise InputError("The models trained on the outcomes of every day that they have scored.")
    sources = {record.label.source for record in held_out_records}
    captures = {source: workspace.catalog.captures.find_capture(source) for source in sources}

    def is_mature(record: ScoreRecord) -> bool:
        if (capture := captures[record.label.source]) is None or capture.newest is None:
            return False
        captured_until = capture.newest + timedelta(1) if record.label.agg else capture.frontier
        return _get_label_maturity_day(record) <= captured_until

    if not (mature_records := list(filter(is_mature, held_out_records))):
        raise InputError(
            f"The first labels mature once the facts before {_get_label_maturity_day(held_out_records[0])} are in."
        )
    return mature_records


def _get_label_maturity_day(record: ScoreRecord) -> date:
    """Return the day before which all facts must be captured for the labels of `record` to be known."""
    assert record.label.horizon
    # The horizon of a label without `agg` starts at its row's time, which may be the end of the day.
    return record.day + timedelta(record.label.horizon.days_spanned + (not record.label.agg))
