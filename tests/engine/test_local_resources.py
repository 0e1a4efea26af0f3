"""How the local engine's processes share cores, memory and the spill directory."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from stratagem.engine.local import database, resources
from stratagem.engine.local.database import Database
from stratagem.engine.local.resources import Resources, get_engine_resources, get_machine_resources
from stratagem.errors import InputError
from stratagem.workflows.maintenance.forget import forget_users
from stratagem.workspace import Workspace

GIB = 2**30

SPILLING_PROGRAM = """
import sys
from pathlib import Path
from stratagem.engine.local.spill import SpillDirectory

directory = SpillDirectory(Path(sys.argv[1]))
(directory.path / "rows").write_text("alice")
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def run_spilling_process(spill_directory):
    """Start a process that writes a file named `rows` to its spill directory, and kill it when the block ends."""
    command = [sys.executable, "-c", SPILLING_PROGRAM, spill_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield
        finally:
            process.kill()


def query_limits(database):
    with database.stream_query(
        "SELECT current_setting('threads'), current_setting('memory_limit')", {}
    ) as batches:
        return [column[0].as_py() for column in next(batches).columns]


def test_share_shrinks_while_another_process_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "get_engine_resources", lambda: Resources(8, 8 * GIB))
    with closing(Database(tmp_path)) as first:
        assert query_limits(first) == [8, "4.0 GiB"]
        with run_spilling_process(tmp_path):
            assert query_limits(first) == [4, "2.0 GiB"]
            assert (first.thread_count, first.buffer_bytes) == (4, GIB // 4)
        assert query_limits(first) == [8, "4.0 GiB"]


@pytest.mark.parametrize(
    ("total", "process_count", "expected"),
    [
        (Resources(8, 9 * GIB), 3, Resources(3, 3 * GIB)),
        (Resources(2, 2 * GIB), 16, Resources(1, GIB // 2)),
        (Resources(64, GIB), 1, Resources(4, GIB)),
    ],
)
def test_share_is_large_enough_to_run_a_query(total, process_count, expected):
    assert total.get_share(process_count) == expected


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/task\n",
            "sys/fs/cgroup/pod/memory.max": f"{GIB}\n",
            "sys/fs/cgroup/pod/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/task/memory.max": "max\n",
            "sys/fs/cgroup/pod/task/cpu.max": "250000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{GIB}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/docker/a/cpu.cfs_quota_us": "300000\n",
            "sys/fs/cgroup/cpu,cpuacct/docker/a/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_reduce_the_machines_resources(project_directory, monkeypatch, files):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    assert get_machine_resources(project_directory.path).core_count == 16
    for name, content in files.items():
        project_directory.write(name, content)
    assert get_machine_resources(project_directory.path) == Resources(3, GIB)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", 4 * GIB), ("3GB", 3 * GIB), ("1.5g", 1536 * 2**20), ("512 MiB", GIB // 2)],
)
def test_memory_limit_is_read_from_the_environment(monkeypatch, text, expected):
    monkeypatch.setattr(resources, "get_machine_resources", lambda: Resources(2, 8 * GIB))
    monkeypatch.setenv("STRATAGEM_MEMORY_LIMIT", text)
    assert get_engine_resources() == Resources(2, expected)


@pytest.mark.parametrize("text", ["4", "100MB", "half", "-4GB"])
def test_invalid_memory_limit_is_rejected(monkeypatch, text):
    monkeypatch.setenv("STRATAGEM_MEMORY_LIMIT", text)
    with pytest.raises(InputError, match=f"STRATAGEM_MEMORY_LIMIT is `{text}`"):
        get_engine_resources()


def test_spill_is_deleted_after_its_process_is_killed_and_not_before(tmp_path):
    with run_spilling_process(tmp_path):
        Database(tmp_path).close()
    assert len(list(tmp_path.glob("*/rows"))) == 1
    Database(tmp_path).close()
    assert list(tmp_path.glob("*/")) == []


def test_forget_leaves_no_spill(project_directory):
    project_directory.write(
        "stratagem.yaml", "name: shop\nsources: {orders: {path: a.csv, user: id, time: at}}"
    )
    project_directory.write("a.csv", "id,at\nalice,2024-03-01\nbob,2024-03-01\n")
    project_directory.open().snapshot()
    workspace = Workspace(project_directory.path)
    workspace.engine.create_range(1).count()
    with run_spilling_process(workspace.settings.spill_directory):
        pass
    assert len(list((workspace.settings.home / "spill").glob("*/"))) == 2
    forget_users(workspace, ["alice"])
    assert list((workspace.settings.home / "spill").glob("*/")) == []
