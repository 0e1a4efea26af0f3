"""Compares a source's stored facts with its current rows."""

from collections.abc import Sequence
from datetime import date

from stratagem.engine.expressions import hash_columns, union_by_name
from stratagem.engine.table import Table
from stratagem.facts.batches import ID, USER
from stratagem.facts.table import get_due_time
from stratagem.sql import functions as F
from stratagem.sql.column import SortKey


def diff_rows(stored: Table, current: Table, compared_columns: Sequence[str]) -> Table:
    """Return the stored rows that have vanished, which have an `ID`, and the current rows that have appeared.

    Identical rows are separate events, so of three stored copies and two current ones, one has vanished.
    """
    rows = union_by_name([stored, current])
    duplicates = [USER, "__content"]
    position = F.row_number().over(duplicates, [SortKey(F.col(ID), nulls_first=False)])
    stored_count = F.count(ID).over(duplicates)
    current_count = F.count_rows().over(duplicates) - stored_count
    is_unmatched = F.when(F.isnotnull(ID), position > current_count).otherwise(
        position - stored_count > stored_count
    )
    marked = rows.with_column("__content", hash_columns(rows, compared_columns)).with_column(
        "__unmatched", is_unmatched
    )
    return marked.where(F.col("__unmatched")).drop("__content", "__unmatched")


def find_changed_days(stored: Table, current: Table, compared_columns: Sequence[str]) -> list[date]:
    """Return the due days on which the checksums of `stored` and `current` differ.

    This needs no shuffle of rows, and a file that was only appended to differs on no past day.
    """
    rows = union_by_name([stored, current])
    row_hash, sign = hash_columns(rows, [USER, *compared_columns]), F.when(F.isnull(ID), 1).otherwise(-1)
    # The hash is summed in 32-bit halves, so that the sums cannot overflow.
    terms = [F.lit(1), F.call("shiftright", row_hash, 32), F.call("pmod", row_hash, 2**32) - 2**31]
    sums = rows.aggregate(*(F.sum(sign * term) for term in terms), by=[F.to_date(get_due_time())])
    return [day for day, *differences in sums.collect() if any(differences)]
