"""Measures time and memory, and prints results, for all benchmarks."""

import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import psutil


def measure_seconds[T](function: Callable[[], T], repeats: int = 1, warmups: int = 0) -> tuple[float, T]:
    """Return the median seconds of `repeats` calls of `function` after `warmups` untimed ones, and its last result."""
    seconds = []
    for _ in range(warmups + repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[warmups:]), result


def print_result(title: str, seconds: float, baseline_seconds: float | None = None, note: str = "") -> None:
    """Print one result line. With `baseline_seconds`, which is Stratagem's time, also print the ratio to it."""
    ratio = f"{seconds / baseline_seconds:6.2f}x ours" if baseline_seconds else ""
    print(f"  {title:<52}{seconds:9.3f} s  {ratio:<13}{note}".rstrip(), flush=True)


def requires_data(case: Callable[[], None]) -> Callable[[], None]:
    """Mark a case that reads the public data sets in $STRATAGEM_DATA."""
    vars(case)["requires_data"] = True
    return case


@contextmanager
def track_peak_memory(
    list_processes: Callable[[], Iterable[psutil.Process]], *, is_proportional: bool = False
) -> Iterator[Counter[str]]:
    """Yield a counter of the peak resident bytes of `list_processes()` in the block: `JVM`, `Python` and `all`.

    Args:
        list_processes: Called five times a second.
        is_proportional: Whether to divide each shared page among its processes, which only Linux can do.
            The counter then also has `anonymous`, which excludes mapped files, since the kernel can evict those.
    """
    peaks, stop_event = Counter[str](), threading.Event()

    def sample_memory() -> None:
        while True:
            with suppress(psutil.Error):
                current_bytes = Counter[str]()
                for process in list_processes():
                    current_bytes["JVM" if process.name() == "java" else "Python"] += (
                        process.memory_full_info().pss if is_proportional else process.memory_info().rss
                    )
                current_bytes["all"] = current_bytes.total()
                if is_proportional:
                    usages = [process.memory_info() for process in list_processes()]
                    current_bytes["anonymous"] = sum(usage.rss - usage.shared for usage in usages)
                peaks.update(current_bytes - peaks)
            if stop_event.wait(0.2):
                return

    (sampler_thread := threading.Thread(target=sample_memory)).start()
    try:
        yield peaks
    finally:
        stop_event.set()
        sampler_thread.join()
