"""The executor tasks that shuffle a table into shards by user.

They use Arrow, which is several times faster than Spark's row-based shuffle.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stratagem.datasets.columns import EXAMPLE
from stratagem.storage.parquet import ParquetReader
from stratagem.storage.staging import StagingArea
from stratagem.storage.store import Store


def read_row_group(store: Store, path: str, row_group_index: int, columns: Sequence[str]) -> pa.Table:
    """Return `user`, `split` and `columns` of one row group. `path` is a full path in the store's file system."""
    filesystem, _ = store.resolve_path("")
    with ParquetReader((filesystem, path)) as reader:
        unique_columns = list(dict.fromkeys(["user", "split", *columns]))
        return reader.read_rows(unique_columns, row_groups=[row_group_index], use_threads=False)


def partition_by_user(shard_count: int, split: str | None, rows: pa.Table) -> Iterator[pa.Table]:
    """Return one table for each shard, chosen by the hash of `user`. With `split`, drop rows of other splits."""
    shard_indices = pd.util.hash_array(rows["user"].to_numpy(), categorize=False) % shard_count
    if split:
        shard_indices[pc.not_equal(rows["split"], split).to_numpy()] = shard_count
    order = np.argsort(shard_indices.astype(np.min_scalar_type(shard_count)), kind="stable")
    return map(
        rows.take, np.split(order, np.searchsorted(shard_indices[order], np.arange(1, shard_count + 1)))[:-1]
    )


def write_shard(staging: StagingArea, _shard_index: int, chunks: Iterator[pa.Table]) -> str:
    """Save the concatenated `chunks` to `staging`, and return the file's name."""
    # The example id is a hash, so this order is reproducible and a shard's first rows are a random sample.
    return staging.save_object(pa.concat_tables(chunks).sort_by(EXAMPLE))
