"""Applies later corrections of a given label's row to the label only."""

from collections.abc import Collection

from stratagem.datasets.row_versions import match_groups
from stratagem.engine.expressions import (
    hash_columns,
)
from stratagem.engine.table import Table
from stratagem.facts.batches import ARRIVED_AT, ID, RETRACTED_AT, TIME, USER, VISIBLE_UNTIL
from stratagem.facts.table import Facts, get_visible_time
from stratagem.sources.files import FILE_COLUMN
from stratagem.sql import functions as F
from stratagem.sql.types import (
    LONG,
    StructType,
)
from stratagem.storage.store import Store

_FIRST_ID = "__first_id"


def read_as_first_captured(facts: Facts, label_columns: Collection[str], scratch: Store) -> Table:
    """Return the current rows of `facts`, with `label_columns` as corrected and all others as first captured.

    The result has the source's columns, `USER` and `TIME`, and may read from `scratch`.
    """
    current = facts.read_visible()
    if facts.has_stored_column(RETRACTED_AT):
        frozen_columns = [name for name in facts.column_names if name not in label_columns]
        history = facts.read_history()
        matches = _match_corrections(history, [name for name in frozen_columns if name != FILE_COLUMN])
        matches = matches.checkpoint(scratch, "corrections")
        first_versions = history.select(F.col(ID).alias(_FIRST_ID), *frozen_columns)
        corrected = (
            current.select(ID, USER, TIME, *label_columns)
            .join(matches, [ID], "inner")
            .join(first_versions, [_FIRST_ID], "inner")
        )
        current = current.join(matches, [ID], "anti").union(corrected)
    return current.select(*facts.column_names, USER, TIME)


def _match_corrections(history: Table, compared_columns: Collection[str]) -> Table:
    """Return the `ID` of each current row that is a correction, with the id of its first version."""
    version = F.struct(
        id=ID,
        visible_from=F.unix_micros(get_visible_time()),
        is_late=F.isnotnull(ARRIVED_AT),
        retracted_at=F.unix_micros(VISIBLE_UNTIL),
        hashes=F.array(0, *(hash_columns(history, [name]) for name in compared_columns)),
    )
    retracted_keys = history.where(F.isnotnull(VISIBLE_UNTIL)).select(USER, TIME)
    groups = history.join(retracted_keys, [USER, TIME], "semi").aggregate(
        F.collect_list(version).alias("versions"), by=[USER, TIME]
    )
    return groups.select("versions").map_arrow(match_groups, StructType({ID: LONG, _FIRST_ID: LONG}))
