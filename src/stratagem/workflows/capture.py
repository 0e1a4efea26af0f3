"""Captures a project's sources: chooses the day, checks that their rows have arrived, and orders the work."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from functools import partial

from stratagem.catalog.captures import Capture
from stratagem.engine.expressions import union_by_name
from stratagem.errors import InputError, IssueCollector, SourceBehindError
from stratagem.facts.capture import write_capture
from stratagem.facts.freshness import Freshness
from stratagem.facts.loss import UnconfirmedLossError, detect_loss
from stratagem.facts.scan import SourceScan
from stratagem.facts.semantics import is_capture_current, require_same_semantics
from stratagem.progress import report_progress
from stratagem.spec.time import DayRange, get_today, list_days_between
from stratagem.workflows.histories import open_latest_history, require_captures
from stratagem.workflows.sources import open_source
from stratagem.workspace import Workspace

_DAY = timedelta(days=1)

logger = logging.getLogger("stratagem.capture")


def capture_all_sources(
    workspace: Workspace, day: date | None = None, *, rebuild: bool = False, confirm_loss: bool = False
) -> date:
    """Capture every source up to the same day, or none of them if one is behind. Return the day.

    Args:
        workspace: The open project.
        day: The new frontier. By default, the latest day for which every source's rows have arrived.
        rebuild: Whether to discard the captured facts and read all history again.
        confirm_loss: Whether the capture may drop many facts.

    Raises:
        SourceBehindError: A source's rows before `day` have not arrived.
        InputError: A source is invalid, or would lose many facts without `confirm_loss`.
    """
    with _scan_sources(workspace, _list_source_names(workspace, "all"), rebuild) as scans:
        day = day or _choose_default_day(workspace, scans)
        for scan in scans:
            _require_complete_day(scan, day)
        _check_losses(scans, day, confirm_loss)
        # State tables go first, because comparing their rows can still reveal a loss.
        for scan in sorted(scans, key=lambda scan: not scan.source.spec.is_state):
            _capture_scanned_source(workspace, scan, day, confirm_loss)
    for name in _list_source_names(workspace, "cohorts"):
        # This evaluates the cohorts. If they need Spark, the sources above must not be rebuilt again.
        workspace.run_with_fallback(
            partial(capture_source, workspace, name, day, rebuild=rebuild, confirm_loss=confirm_loss)
        )
    return day


def capture_source(
    workspace: Workspace,
    source_name: str,
    day: date,
    *,
    rebuild: bool = False,
    include_later_days: bool = False,
    confirm_loss: bool = False,
) -> Capture:
    """Capture one source up to `day`, unless it is already, and return its latest capture.

    With `include_later_days`, as in a backfill, a capture that is needed also takes the later days whose rows have
    arrived. The other parameters and the errors are those of `capture_all_sources`.
    """
    previous = workspace.catalog.captures.find_capture(source_name)
    if previous and not rebuild:
        # A state table's current rows cannot affect a day that has already begun.
        is_past = (
            include_later_days
            and workspace.project.spec.sources[source_name].is_state
            and day <= previous.frontier
        )
        if is_past or is_capture_current(workspace.project.spec, previous, day):
            require_same_semantics(workspace.project, previous)
            return previous
    with _scan_sources(workspace, [source_name], rebuild) as [scan]:
        _require_complete_day(scan, day)
        day = max(day, _find_latest_complete_day(workspace, scan, day)) if include_later_days else day
        _check_losses([scan], day, confirm_loss)
        return _capture_scanned_source(workspace, scan, day, confirm_loss)


def find_default_day(workspace: Workspace) -> date:
    """Scan the sources, and return the day up to which `capture_all_sources` would capture them."""
    with _scan_sources(workspace, _list_source_names(workspace, "all"), False) as scans:
        return _choose_default_day(workspace, scans)


def get_frontier(workspace: Workspace) -> date:
    """Return the day up to which every source with `capture: all` is captured."""
    captures = require_captures(workspace)
    return min(captures[name].frontier for name in _list_source_names(workspace, "all"))


def _list_source_names(workspace: Workspace, capture_mode: str) -> list[str]:
    project = workspace.project.spec
    return [name for name in project.captured_sources if project.sources[name].capture == capture_mode]


@contextmanager
def _scan_sources(workspace: Workspace, names: Sequence[str], rebuild: bool) -> Iterator[list[SourceScan]]:
    """Yield a completed scan of each source.

    Each source is locked until the block ends, so that two captures never start from the same frontier.
    """
    if not names:
        raise InputError("No source has a `user`, so there is nothing to capture.")
    with ExitStack() as stack:
        scratch, scans = stack.enter_context(workspace.open_scratch()), []
        for name in sorted(names):
            stack.enter_context(workspace.catalog.acquire_mutex(f"capture {name}"))
            previous = None if rebuild else workspace.catalog.captures.find_capture(name)
            if previous:
                require_same_semantics(workspace.project, previous)
            scans.append(
                SourceScan(
                    open_source(workspace, name), workspace.catalog, workspace.store, scratch, previous
                )
            )
            with report_progress(f"read {name}"), workspace.project.locate_issues("sources", name):
                scans[-1].scan_changes()
        yield scans


def _choose_default_day(workspace: Workspace, scans: Sequence[SourceScan]) -> date:
    """Return the day after the newest row of any source, but not past today or a day when one is behind."""
    freshness_by_source = {scan.source.name: scan.freshness for scan in scans if scan.freshness}
    target_day = get_today(workspace.project.spec.timezone)
    if freshness_by_source:
        target_day = min(
            target_day, max(freshness.newest_time.date() for freshness in freshness_by_source.values()) + _DAY
        )
    day = max(
        min([target_day, *(freshness.fresh_until for freshness in freshness_by_source.values())]),
        min(scan.previous_capture.frontier if scan.previous_capture else date.min for scan in scans),
    )
    for name, freshness in freshness_by_source.items():
        if max(day, freshness.fresh_until) < target_day:
            reason = _describe_delay(name, freshness, target_day)
            logger.warning("The capture stops at %s instead of %s. %s", day, target_day, reason)
    return day


def _find_latest_complete_day(workspace: Workspace, scan: SourceScan, day: date) -> date:
    """Return the latest day up to which the source can be captured when `day` is requested.

    Today is left to the scheduled capture, which runs at the configured hour.
    """
    limits = [get_today(scan.source.timezone) - _DAY]
    if freshness := scan.freshness:
        after_newest = freshness.newest_time.date() + _DAY
        limits.append(
            min(after_newest, freshness.fresh_until) if day <= after_newest else freshness.fresh_until
        )
    if scan.source.spec.capture == "cohorts":
        limits.append(get_frontier(workspace))
    return min(limits)


def _require_complete_day(scan: SourceScan, day: date) -> None:
    """Raise `InputError` if `day` is in the future, or `SourceBehindError` if rows before it are missing."""
    if day > (today := get_today(scan.source.timezone)):
        raise InputError(
            f"{day} has not begun, so the facts before it are incomplete. Capture up to {today} at most."
        )
    if scan.source.spec.is_state or (scan.previous_capture and day <= scan.previous_capture.frontier):
        return
    name, freshness = scan.source.name, scan.freshness
    with scan.source.project.locate_issues("sources", name):
        if freshness is None and not scan.previous_capture:
            raise SourceBehindError(
                "none of its rows has a `time` up to today, so there is nothing to capture."
            )
        if freshness and day > freshness.fresh_until:
            raise SourceBehindError(_describe_delay(name, freshness, day))


def _describe_delay(name: str, freshness: Freshness, day: date) -> str:
    """Explain why source `name` cannot be captured up to `day`, and how to proceed."""
    newest_day = freshness.newest_time.date()
    gaps = [gap for gap in freshness.gaps if gap.capture_limit < day]
    ranges = [DayRange(gap.missing_days.first, min(gap.missing_days.last, day - _DAY)) for gap in gaps]
    silences = [days.last + _DAY - gap.last_complete_day for gap, days in zip(gaps, ranges, strict=True)]
    if not ranges or ranges[-1].last < newest_day < day - _DAY:
        ranges.append(DayRange(newest_day + _DAY, day - _DAY))
    formatted_ranges = ", ".join(map(str, ranges))
    return (
        f"`{name}` is behind: it has no rows{', or only strays,' * bool(gaps)} on {formatted_ranges}. "
        f"Its newest row is from {freshness.newest_time:%Y-%m-%d %H:%M}. "
        f"Wait for its rows, or capture up to {freshness.fresh_until}. "
        f"If those days really had no events, add `closed: [{formatted_ranges}]` to the source. If such a silence is "
        f"normal or the source has ended, add `quiet: {max([day - newest_day, *silences]).days}d` or longer."
    )


def _check_losses(scans: Sequence[SourceScan], day: date, confirm_loss: bool) -> None:
    """Report the losses of all `scans` together, since one confirmation covers them all."""
    issues = IssueCollector()
    for scan in scans:
        name = scan.source.name
        with issues.collect_issues(), scan.source.project.locate_issues("sources", name):
            loss = detect_loss(scan, day)
            if loss and not confirm_loss:
                raise UnconfirmedLossError(name, loss, day, rebuild=scan.previous_capture is None)
            if loss:
                logger.warning("As confirmed, `%s` drops %s.", name, loss)
    issues.raise_if_any()


def _capture_scanned_source(workspace: Workspace, scan: SourceScan, day: date, confirm_loss: bool) -> Capture:
    name, previous = scan.source.name, scan.previous_capture
    if previous and day <= previous.frontier and not scan.source.spec.is_state:
        scan.edit_detector.require_unedited(previous)
        if is_capture_current(workspace.project.spec, previous, day):
            return previous
        day = previous.frontier
    with report_progress(f"capture {name}"), ExitStack() as stack:
        members = None
        if scan.source.spec.capture == "cohorts":
            history = stack.enter_context(open_latest_history(workspace))
            # After an edit, the cohorts may have had other members on any day.
            has_same_cohorts = previous and previous.cohorts == workspace.project.spec.fingerprint_cohorts()
            days = list_days_between(
                min(
                    day, (previous.frontier if previous and has_same_cohorts else history.earliest_day) + _DAY
                ),
                day,
            )
            members = union_by_name(
                history.get_members(cohort, days)[0].select("user")
                for cohort in workspace.project.spec.cohorts
            )
        with workspace.project.locate_issues("sources", name):
            return write_capture(scan, day, members, confirm_loss=confirm_loss)
