"""Decrements the catalog's counts of facts, members and scores by the rows that `forget` erases."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from stratagem.catalog.catalog import Repositories
from stratagem.facts.batches import RETRACTED_AT
from stratagem.storage.directories import get_prefix

COUNT_COLUMNS = {"facts": RETRACTED_AT, "snapshots": "time", "scores": "arm"}
"""The column by whose values the erased rows are counted, for each top-level directory of the store."""

type _CountsByPath = Mapping[str, Counter[Any]]


def decrement_counts(transaction: Repositories, counts_by_file: _CountsByPath, timezone: str) -> None:
    """Subtract the erased rows from the records that count them.

    Args:
        transaction: The transaction that also lists the users as forgotten.
        counts_by_file: The number of rows to be erased from each file, by value of its column in `COUNT_COLUMNS`.
        timezone: The project's, in which a snapshot's `time` is converted to its day.
    """
    counts_by_directory: dict[str, Counter[Any]] = defaultdict(Counter)
    for file, counts in counts_by_file.items():
        counts_by_directory[file.rpartition("/")[0]] += counts
    _decrement_fact_counts(transaction, counts_by_file, counts_by_directory)
    _decrement_member_counts(transaction, counts_by_directory, timezone)
    for entry in transaction.scores.list_entries():
        if counts_by_arm := counts_by_directory.get(entry.record.table.path):
            transaction.scores.decrement_user_counts(entry, counts_by_arm)


def _decrement_fact_counts(
    transaction: Repositories, counts_by_file: _CountsByPath, counts_by_directory: _CountsByPath
) -> None:
    totals_by_file = {file: counts.total() for file, counts in counts_by_file.items()}
    fact_counts_by_source: Counter[str] = Counter()
    for entry in transaction.batches.list_entries():
        if counts := counts_by_directory.get(entry.path):
            transaction.batches.decrement_row_counts(entry.path, totals_by_file)
            if entry.removed_in is None:
                # A row with a retraction time had subtracted one from the count, and any other row had added one.
                fact_counts_by_source[entry.source] += 2 * counts[None] - counts.total()
    for source, count in fact_counts_by_source.items():
        transaction.captures.decrement_fact_count(source, count)


def _decrement_member_counts(
    transaction: Repositories, counts_by_directory: _CountsByPath, timezone: str
) -> None:
    """Also delete the profiles of the snapshots that lose members, so that they are computed again."""
    erased_counts: dict[tuple[str, date], int] = {
        (directory, datetime.fromisoformat(day_start).astimezone(ZoneInfo(timezone)).date()): count
        for directory, counts in counts_by_directory.items()
        if get_prefix(directory) == "snapshots"
        for day_start, count in counts.items()
    }
    for entry in transaction.snapshots.list_entries():
        if erased_count := erased_counts.get((entry.snapshot.table.path, entry.day)):
            changes = {"members": entry.snapshot.members - erased_count, "profile": None}
            transaction.snapshots.update_snapshots(
                entry.key, {entry.day: entry.snapshot.model_copy(update=changes)}
            )
