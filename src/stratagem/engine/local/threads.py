"""Runs Arrow functions in threads, and stops them all when one fails or the caller is interrupted."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from threading import Lock


class SharedIterator[Item]:
    """Gives each item of an iterable to exactly one of the threads that iterate over it."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items: Iterator[Item] = iter(items)
        self._lock = Lock()
        self._is_cancelled = False

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        with self._lock:
            # Ending the iteration instead would make a consumer process partial input as if it were complete.
            if self._is_cancelled:
                raise CancelledError
            return next(self._items)

    def cancel(self) -> None:
        """Make every later `next` raise `CancelledError`, and wait for one that is in progress."""
        self._is_cancelled = True
        # A pool does not join a thread whose start was interrupted, and the caller is about to close the source.
        with self._lock:
            self._items = iter(())


def consume_in_threads[Item](
    items: Iterable[Item], consume: Callable[[Iterator[Item]], None], thread_count: int
) -> None:
    """Call `consume` in each of `thread_count` threads, with an iterator over a share of `items`."""
    shared_items = SharedIterator(items)
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            futures = [pool.submit(consume, shared_items) for _ in range(thread_count)]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            shared_items.cancel()
