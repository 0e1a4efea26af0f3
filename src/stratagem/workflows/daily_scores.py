"""Scheduled scoring of an experiment's population. Imports the scoring libraries only to score."""

import logging
from collections.abc import Sequence
from datetime import date
from functools import partial

from stratagem.workspace import Workspace

_logger = logging.getLogger("stratagem")


def has_scores(workspace: Workspace, experiment: str, day: date, since: float = 0) -> bool:
    """Return whether `day` was scored at or after `since`, a Unix time in seconds."""
    return bool(workspace.catalog.scores.list_scores(experiment, day, since))


def get_scores_uri(workspace: Workspace, experiment: str, day: date) -> str:
    """Return the URI of the latest scores of `day`, which must have been scored."""
    return workspace.store.get_uri(workspace.catalog.scores.list_scores(experiment, day)[-1].table.path)


def score_days(workspace: Workspace, experiment: str, days: Sequence[date], since: float) -> None:
    """Score each of `days`, and update the experiment's live metrics.

    Args:
        workspace: The project's workspace.
        experiment: The experiment's name.
        days: The days to score.
        since: A day that was scored at or after this Unix time, in seconds, is skipped.

    Raises:
        NoChampionError: The experiment has no champion.
    """
    from stratagem.workflows.live_metrics import get_score_status
    from stratagem.workflows.score import score_population

    workspace.select_engine(workspace.project.spec.reference_sources)
    for day in days:
        if not has_scores(workspace, experiment, day, since):
            record = workspace.run_with_fallback(partial(score_population, workspace, experiment, day))
            _logger.info("Users scored on %s: %s. %s", day, record.users, record.note or "")
    # This caches the live metrics, so that `stratagem status` does not need to start the engine.
    get_score_status(workspace, experiment)
