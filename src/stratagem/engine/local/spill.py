"""Each process's directory for spilled data.

A process holds a file lock in its directory, which the operating system releases however the process ends. The
locks therefore show both which directories are abandoned, and how many processes share the machine.
"""

import fcntl
import os
import shutil
import socket
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

_LOCK_FILE = "lock"


class SpillDirectory:
    """A private directory under `root`, which is deleted by `close`, at exit, or by the next process after a crash."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        # On a shared file system, processes of other machines have directories here too.
        self._prefix = f"{socket.gethostname()}@"
        self._own_prefix = f"{self._prefix}{os.getpid()}-"
        with _lock_root(root):
            self.path = Path(mkdtemp(prefix=self._own_prefix, dir=root))
            descriptor = os.open(self.path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._finalizer = weakref.finalize(self, _release_directory, self.path, descriptor, os.getpid())
        delete_abandoned_spill(root)

    def count_processes(self, *, merge_own: bool = False) -> int:
        """Return how many directories under the same root are in use on this machine, including this one.

        Args:
            merge_own: Whether all directories of this process count as one.
        """
        excluded_prefix = self._own_prefix if merge_own else self.path.name
        others = (path for path in self.path.parent.iterdir() if not path.name.startswith(excluded_prefix))
        return 1 + sum(path.name.startswith(self._prefix) and _is_in_use(path) for path in others)

    def close(self) -> None:
        self._finalizer()


def delete_abandoned_spill(root: Path) -> None:
    """Delete the directories under `root` whose process has ended."""
    if root.is_dir():
        with _lock_root(root):
            for path in root.iterdir():
                if path.is_dir() and not _is_in_use(path):
                    shutil.rmtree(path, ignore_errors=True)


def _release_directory(path: Path, descriptor: int, owner_pid: int) -> None:
    # A forked process inherits the finalizer, and must not delete its parent's files.
    if os.getpid() == owner_pid:
        shutil.rmtree(path, ignore_errors=True)
    os.close(descriptor)


@contextmanager
def _lock_root(root: Path) -> Iterator[None]:
    """Prevent the deletion of a new directory whose lock is not yet held."""
    with (root / _LOCK_FILE).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _is_in_use(path: Path) -> bool:
    try:
        with (path / _LOCK_FILE).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return True
    except FileNotFoundError:
        pass
    return False
