"""The cores and memory that the local engine may use, and one process's share of them."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from stratagem.errors import InputError

_MEMORY_VARIABLE = "STRATAGEM_MEMORY_LIMIT"
_MIN_MEMORY_BYTES = 2**29
_MEMORY_BYTES_PER_CORE = 2**28
"""With less, DuckDB's per-thread buffers can exceed its limit, and those cannot spill."""


@dataclass(frozen=True)
class Resources:
    """A number of cores and an amount of memory."""

    core_count: int
    memory_bytes: int

    def get_share(self, process_count: int) -> Self:
        """Return the share of each of `process_count` processes, which is never too small to run a query."""
        memory_bytes = max(_MIN_MEMORY_BYTES, self.memory_bytes // process_count)
        core_count = min(math.ceil(self.core_count / process_count), memory_bytes // _MEMORY_BYTES_PER_CORE)
        return type(self)(core_count, memory_bytes)


def get_engine_resources() -> Resources:
    """Return what all of a project's processes on this machine may use together.

    The memory is `STRATAGEM_MEMORY_LIMIT` or, by default, half of what `get_machine_resources` returns.

    Raises:
        InputError: `STRATAGEM_MEMORY_LIMIT` is not a size, or is too small.
    """
    machine = get_machine_resources()
    if not (text := os.environ.get(_MEMORY_VARIABLE)):
        return Resources(machine.core_count, machine.memory_bytes // 2)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([MGT])(?:I?B)?", text.strip().upper())
    memory_bytes = int(float(match[1]) * 1024 ** ("MGT".index(match[2]) + 2)) if match else 0
    if memory_bytes < _MIN_MEMORY_BYTES:
        raise InputError(f"{_MEMORY_VARIABLE} is `{text}`. Set it to a size of at least 512MB, such as 4GB.")
    return Resources(machine.core_count, memory_bytes)


def get_machine_resources(root: Path = Path("/")) -> Resources:
    """Return the machine's cores and memory, reduced to this process's CPU affinity and cgroup limits.

    Args:
        root: The directory that contains `proc` and `sys`.
    """
    core_limits = [os.process_cpu_count() or 1]
    memory_limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _iter_cgroup_directories(root):
        memory_limits += _read_integers(directory, "memory.max", "memory.limit_in_bytes")
        # Both versions give a quota and then a period. An unlimited quota is `max` or -1.
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                core_limits.append(math.ceil(quota / period))
    return Resources(min(core_limits), min(memory_limits))


def _iter_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yield the directory of each cgroup of this process, in version 1 or 2, and those of its ancestors."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the non-negative integers in those of `file_names` that exist."""
    integers = []
    for name in file_names:
        with suppress(OSError):
            integers += [int(word) for word in (directory / name).read_text().split() if word.isdecimal()]
    return integers
