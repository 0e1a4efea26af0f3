"""Merges small batches, so that a year of daily captures reads like a few large ones."""

from collections.abc import Sequence
from dataclasses import replace

from stratagem.facts.batch_writer import write_sorted
from stratagem.facts.batches import ARRIVED_AT, KNOWN_AT, RETRACTED_AT
from stratagem.facts.table import Facts
from stratagem.storage.batches import Batch

_FAN_IN = 8
_MAX_MERGED_BATCH_ROWS = 50_000_000
"""A batch with more rows is efficient to read on its own, and is never merged."""


def select_batches_to_merge(batches: Sequence[Batch]) -> Sequence[Batch]:
    """Return the newest batches, once there are `_FAN_IN` of them and none has over half of their rows.

    A merge at least doubles the batch that a row is in, so a row is rewritten a logarithmic number of times.
    """
    for start in range(len(batches) - _FAN_IN + 1):
        row_counts = [batch.row_count for batch in batches[start:]]
        if max(row_counts) <= min(_MAX_MERGED_BATCH_ROWS, sum(row_counts) // 2):
            return batches[start:]
    return []


def merge_batches(facts: Facts, batches: Sequence[Batch]) -> Batch:
    """Write the rows of `batches`, which belong to `facts`, as one new batch."""
    selected = replace(facts, batches=batches)
    rows = selected.table.drop(
        *(name for name in (KNOWN_AT, ARRIVED_AT, RETRACTED_AT) if not selected.has_stored_column(name))
    )
    merged = write_sorted(facts.store, rows, selected.row_count, f"facts/{facts.capture.source}")
    day_range = {
        "first_day": min(batch.first_day for batch in batches),
        "last_day": max(batch.last_day for batch in batches),
    }
    return merged.model_copy(update=day_range)
