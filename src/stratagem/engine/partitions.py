"""A partitioned data set, so that training and evaluation are written once, as a map over partitions and a reduce.

The local engine has one partition, in memory. `SparkPartitionedDataset` runs the same operations on the executors,
so a function that is passed to a method here may be pickled, and must not capture any partition.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any


@dataclass(frozen=True)
class WorkerGroup:
    """One member's view of a group of tasks that run concurrently and exchange messages."""

    rank: int = 0
    size: int = 1
    all_to_all: Callable[[Sequence[bytes]], list[bytes]] = list
    """Sends one message to each member, and returns each member's message to this one, both in rank order."""
    thread_count: int | None = None
    """The number of cores allocated to this task, or None outside a cluster."""


class PartitionedDataset[T]:
    """A sequence of partitions. A partition may be empty, and all examples of one user are in the same partition.

    Args:
        loaders: For each partition, a function that returns it.
    """

    def __init__(self, loaders: Iterable[Callable[[], T]]) -> None:
        self.loaders = list(loaders)

    @staticmethod
    def from_partitions[U](*partitions: U) -> PartitionedDataset[U]:
        """Return a data set that holds `partitions` in this process."""
        return PartitionedDataset(partial(_identity, partition) for partition in partitions)

    def __len__(self) -> int:
        return len(self.loaders)

    @property
    def single_partition(self) -> T:
        (load,) = self.loaders
        return load()

    def select_first_partition(self) -> PartitionedDataset[T]:
        return PartitionedDataset(self.loaders[:1])

    def map[U](self, function: Callable[..., U], *others: PartitionedDataset[Any]) -> PartitionedDataset[U]:
        """Return the data set of `function`'s results, which may be recomputed at every use.

        `function` receives a partition, followed by the corresponding partition of each of `others`.
        """
        return PartitionedDataset.from_partitions(*(load() for load in self._map_loaders(function, others)))

    def persist(self) -> PartitionedDataset[T]:
        """Return a data set of the same partitions that does not recompute them."""
        return self

    def persist_temporarily(self) -> AbstractContextManager[PartitionedDataset[T]]:
        """Persist the partitions only within a `with` block, for data that each trial recomputes."""
        return nullcontext(self)

    def map_collect[U](self, function: Callable[..., U], *others: PartitionedDataset[Any]) -> Iterator[U]:
        """Apply `function` as `map` does, and return the results to this process in order. They must be small."""
        return (load() for load in self._map_loaders(function, others))

    def map_reduce[U](self, function: Callable[[T], U], combine: Callable[[U, U], U] = operator.add) -> U:
        """Combine the results of `function` in partition order, so that rounding does not depend on scheduling."""
        return reduce(combine, self.map_collect(function))

    def shuffle_reduce[U, V](
        self,
        split: Callable[[T], Iterable[V]],
        combine: Callable[[int, Iterator[V]], U],
        partition_count: int,
    ) -> list[U]:
        """Redistribute the data among `partition_count` output partitions, and return the reduction of each.

        Args:
            split: Splits an input partition into one piece for each output partition, in order.
            combine: Reduces an output partition, given its index and its piece of every input partition.
            partition_count: The number of output partitions.
        """
        pieces_by_output = zip(range(partition_count), *(split(load()) for load in self.loaders), strict=True)
        return [combine(index, iter(pieces)) for index, *pieces in pieces_by_output]

    def run_worker_group[U](self, function: Callable[[WorkerGroup], U], max_workers: int) -> U:
        """Run `function` in at most `max_workers` concurrent tasks, and return the result of rank 0.

        Each task loads the partitions that it needs.
        """
        return function(WorkerGroup())

    def _map_loaders[U](
        self, function: Callable[..., U], others: Sequence[PartitionedDataset[Any]]
    ) -> list[Callable[[], U]]:
        aligned_loaders = zip(self.loaders, *(other.loaders for other in others), strict=True)
        return [partial(_load_and_apply, function, loaders) for loaders in aligned_loaders]


def add_elementwise[T](left: Sequence[T], right: Sequence[T]) -> list[T]:
    return [operator.add(*pair) for pair in zip(left, right, strict=True)]


def _identity[T](partition: T) -> T:
    return partition


def _load_and_apply[U](function: Callable[..., U], loaders: Sequence[Callable[[], Any]]) -> U:
    return function(*(load() for load in loaders))
