"""Matches the corrected versions of rows that share a user and a time. Runs on executors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import eq
from typing import NamedTuple

import pyarrow as pa


class RowVersion(NamedTuple):
    """One stored fact. Instants are microseconds since the epoch."""

    id: int
    visible_from: int
    is_late: bool
    retracted_at: int | None
    hashes: Sequence[int]
    """One for each column that does not give the label."""


def match_groups(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the pairs of ids that `match_first_versions` gives for each list of `RowVersion` structs in `batches`."""
    for batch in batches:
        first_ids: dict[int, int] = {}
        for group in batch.column(0).to_pylist():
            first_ids |= match_first_versions([RowVersion(**fields) for fields in group])
        columns = [pa.array(ids, pa.int64()) for ids in (first_ids.keys(), first_ids.values())]
        yield pa.record_batch(columns, ["current", "first"])


def match_first_versions(versions: Sequence[RowVersion]) -> dict[int, int]:
    """Map the id of each current row that is a correction to the id of its first version."""
    versions = sorted(versions, key=lambda version: version.id)
    predecessors = _match_label_corrections(versions)
    replaced = set(predecessors.values())
    retracted = [old for old in versions if old.retracted_at is not None and old.id not in replaced]
    pairs = sorted(
        (_rank_pair(old, new), old.id, new.id)
        for new in versions
        if new.id not in predecessors
        for old in retracted
        if _can_replace(old, new)
    )
    best_ranks: dict[int, tuple[bool, int, int]] = {}
    for rank, old_id, new_id in pairs:
        if new_id not in predecessors and old_id not in best_ranks:
            predecessors[new_id], best_ranks[old_id] = old_id, rank
    # A surplus row that ties with the chosen one may be the real correction, so its values are not safe either.
    for rank, old_id, new_id in pairs:
        if best_ranks.get(old_id) == rank:
            predecessors.setdefault(new_id, old_id)

    def find_first_id(row_id: int) -> int:
        while row_id in predecessors:
            row_id = predecessors[row_id]
        return row_id

    current_ids = (version.id for version in versions if version.retracted_at is None)
    return {row_id: find_first_id(row_id) for row_id in current_ids if row_id in predecessors}


def _match_label_corrections(versions: Sequence[RowVersion]) -> dict[int, int]:
    """Map new ids to old ids where only the label changed. Unlike the general case, this takes linear time."""
    retracted_ids = defaultdict(list)
    for old in versions:
        if old.retracted_at is not None:
            retracted_ids[old.retracted_at, *old.hashes].append(old.id)
    return {
        new.id: old_ids.pop()
        for new in versions
        if new.is_late and (old_ids := retracted_ids.get((new.visible_from, *new.hashes)))
    }


def _can_replace(old: RowVersion, new: RowVersion) -> bool:
    """A correction that has a later `known_at` is not late, and may be visible before `old` is retracted."""
    assert old.retracted_at is not None
    return old.visible_from < new.visible_from and (not new.is_late or old.retracted_at <= new.visible_from)


def _rank_pair(old: RowVersion, new: RowVersion) -> tuple[bool, int, int]:
    """Lowest first: changes in the same capture, then the most equal columns, then the nearest in time."""
    assert old.retracted_at is not None
    delay = abs(new.visible_from - old.retracted_at)
    return delay > 0, -sum(map(eq, old.hashes, new.hashes, strict=True)), delay
