"""Selects an exact number of rows from each cell: those of lowest rank, found without sorting the table.

Tables here have the columns `cell` and `rank`. Ranks are uniformly distributed from 0 to `MAX_RANK`.
"""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from stratagem.arrays import FloatArray, IntArray
from stratagem.engine.expressions import parse_expression
from stratagem.engine.table import Table
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy

MAX_RANK = 2**62 - 1

_SEARCH_BAND_DEVIATIONS = (5, 60, np.inf)
"""The half-widths of the bands in which a threshold rank is searched for, in standard deviations. Only
repeated keys make the first band too narrow."""


def build_rank_sql(salt: str, *columns: str) -> str:
    """Return SQL for a rank that depends only on `salt` and the SQL expressions `columns`."""
    return f"shiftrightunsigned(xxhash64({_build_seed_sql(salt)}, {', '.join(columns)}), 2)"


def select_with_ranks(table: Table, names: Sequence[str], salt: str, columns: Sequence[str]) -> Table:
    """Return the columns `names`, and `rank` with the value of `build_rank_sql(salt, *columns)`."""
    values = [parse_expression(sql, table.columns) for sql in (_build_seed_sql(salt), *columns)]
    hashed = table.select_with_hash(names, "rank", values)
    return hashed.with_column("rank", F.call("shiftrightunsigned", "rank", 2))


def _build_seed_sql(salt: str) -> str:
    return f"{int.from_bytes(blake2b(salt.encode(), digest_size=7).digest())}L"


def rank_duplicate_rows(table: Table, tie_breakers: Sequence[str]) -> Table:
    """Give identical rows distinct ranks, since otherwise all copies of a row would be kept or dropped together."""
    if table.count_by("cell", "rank").where(F.col("count") > 1).is_empty():
        return table
    copy_number_sql = f"row_number() OVER (PARTITION BY cell, rank ORDER BY {', '.join(tie_breakers)})"
    numbered = table.with_column("copy", F.expr(copy_number_sql))
    return numbered.with_column(
        "rank", F.expr(f"if(copy = 1, rank, {build_rank_sql('', 'rank', 'copy')})")
    ).drop("copy")


def select_lowest_ranks(
    table: Table,
    cell_ids: IntArray,
    row_counts: IntArray,
    kept_counts: IntArray,
    tie_breakers: Sequence[str],
) -> Table:
    """Return the rows of lowest rank in each cell, with a `weight` column.

    Args:
        table: Rows with a `cell` and a `rank`.
        cell_ids: The id of each cell.
        row_counts: The number of rows in each cell.
        kept_counts: The number of rows to select from each cell.
        tie_breakers: SQL expressions that order rows of equal rank.
    """
    thresholds, tie_counts = _find_rank_thresholds(table, cell_ids, row_counts, kept_counts)
    weights = row_counts / np.maximum(kept_counts, 1)
    columns = [*table.columns, "weight"]
    sample = _join_cell_values(
        table, cell_ids, {"threshold": thresholds - (tie_counts > 0), "weight": weights}
    ).where(F.expr("rank <= threshold"))
    if not (has_ties := tie_counts > 0).any():
        return sample.select(*columns)
    ties = _join_cell_values(
        table,
        cell_ids[has_ties],
        {"threshold": thresholds[has_ties], "tie_count": tie_counts[has_ties], "weight": weights[has_ties]},
    )
    tie_number = F.expr(f"row_number() OVER (PARTITION BY cell ORDER BY {', '.join(tie_breakers)})")
    ties = (
        ties.where(F.expr("rank = threshold"))
        .with_column("tie_number", tie_number)
        .where(F.expr("tie_number <= tie_count"))
    )
    return sample.select(*columns).union(ties.select(*columns))


def _find_rank_thresholds(
    table: Table, cell_ids: IntArray, row_counts: IntArray, kept_counts: IntArray
) -> tuple[IntArray, IntArray]:
    """Return each cell's highest kept rank, and the number of rows of that rank to keep, where 0 means all.

    The k-th smallest of n uniform ranks is close to the quantile k / n. Rows below a band around it are only
    counted, and only the band, whose size is proportional to the square root of k, is sorted.
    """
    thresholds, tie_counts = np.where(kept_counts > 0, MAX_RANK, -1), np.zeros(len(cell_ids), np.int64)
    is_pending = (kept_counts > 0) & (kept_counts < row_counts)
    index_by_cell = {cell: index for index, cell in enumerate(cell_ids.tolist())}
    for deviations in _SEARCH_BAND_DEVIATIONS:
        if not is_pending.any():
            break
        n, k = row_counts[is_pending], kept_counts[is_pending]
        half_width = deviations * (np.sqrt(k * (1 - k / n)) + 2)
        low, high = (
            (np.clip((k + direction * half_width) / n, 0, 1) * 2.0**62).astype(np.int64)
            for direction in (-1, 1)
        )
        rank_counts = (
            _join_cell_values(table.select("cell", "rank"), cell_ids[is_pending], {"low": low, "high": high})
            .where(F.expr("rank <= high"))
            .count_by("cell", F.expr("if(rank < low, -1, rank)").alias("rank"))
            .with_column("before", F.sum("count").over(["cell"], ["rank"]) - F.col("count"))
        )
        rank_counts = _join_cell_values(rank_counts, cell_ids[is_pending], {"kept": k}).where(
            F.expr("rank >= 0 AND kept - before BETWEEN 1 AND count")
        )
        for cell, threshold, tie_count in rank_counts.select(
            "cell", "rank", F.expr("(kept - before) % count")
        ).collect():
            index = index_by_cell[cell]
            thresholds[index], tie_counts[index], is_pending[index] = threshold, tie_count, False
    if is_pending.any():
        raise RuntimeError("The table's rows changed while it was being sampled.")
    return thresholds, tie_counts


def _join_cell_values(
    table: Table, cell_ids: IntArray, columns: Mapping[str, IntArray | FloatArray]
) -> Table:
    """Add `columns`, which have one value for each of `cell_ids`. Rows of other cells get nulls."""
    arrays = {"cell": cell_ids, **columns}
    return table.with_lookup_columns(
        pa.Table.from_arrays(list(map(from_numpy, arrays.values())), list(arrays))
    )
