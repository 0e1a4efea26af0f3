"""Division of the test examples into slices, by the values of the slice columns."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from stratagem.arrays import IndexArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.engine.statistics import TopValues, find_top_values
from stratagem.evaluation.predicted import PredictedExamples
from stratagem.evaluation.results import format_remainder_name

MAX_SLICE_VALUES = 50
"""A column's less frequent values share one slice, as do values of so few users that they may identify one."""


class SliceIndex:
    """The slices in a fixed order: all examples, then each column's values in descending order of frequency."""

    def __init__(self, dataset: PartitionedDataset[PredictedExamples]) -> None:
        self._columns: Mapping[str, TopValues] = find_top_values(
            dataset, lambda partition: partition.slices, MAX_SLICE_VALUES, lambda partition: partition.user
        )

    def iter_names(self) -> Iterator[str]:
        yield "all"
        for title, (values, other_count) in self._columns.items():
            yield from (f"{title}: {value}" for value in values)
            if other_count:
                yield format_remainder_name(title, other_count)

    def iter_row_indices(self, partition: PredictedExamples) -> Iterator[IndexArray]:
        """Yield the indices of each slice's rows in `partition`, in the order of `iter_names`."""
        yield np.arange(len(partition.label))
        for title, (values, other_count) in self._columns.items():
            # An unlisted value's index is -1, which wraps around to the shared slice.
            codes = pd.Index(values).get_indexer(partition.slices[title]) % (len(values) + 1)
            order = np.argsort(codes.astype(np.int16), kind="stable")
            yield from np.split(
                order, np.searchsorted(codes[order], np.arange(1, len(values) + bool(other_count)))
            )
