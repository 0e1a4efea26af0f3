"""Generates passwords with URL-reserved characters, and searches for leaks of any part of one."""

import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from stratagem.spec.url import Url
from tests.servers import find_postgres_program


def make_special_password(name):
    """Return a password whose alphanumeric tokens are unchanged by percent-encoding.

    A parser that splits it at a reserved character therefore exposes a token that `find_leaks` detects.
    """
    return (
        f"{name}Kq7x@{name}Wm3z%z{name}R9t/{name}Hb5n{{{name}Jd2s${name}Fv8c?{name}Lp4e#{name}Ty6u:{name}Nc1a"
    )


def find_leaks(secrets, contents):
    """Return the keys of `contents` whose bytes contain a token of a secret, as text or in hex, as a dump encodes
    it.
    """
    tokens = [token for secret in secrets for token in re.findall(r"[^\W_]{6,}", secret)]
    patterns = [*(token.encode() for token in tokens), *(token.encode().hex().encode() for token in tokens)]
    return sorted(
        name for name, content in contents.items() if any(pattern in content for pattern in patterns)
    )


def read_file_contents(*directories):
    def decode_parquet(path):
        return str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else b""

    paths = [path for directory in directories for path in Path(directory).rglob("*") if path.is_file()]
    return {str(path): path.read_bytes() + decode_parquet(path) for path in paths}


def dump_database(url):
    parsed = Url.parse(url)
    command = [find_postgres_program("pg_dump"), f"postgresql://{parsed.user}@{parsed.location}"]
    return subprocess.check_output(command, env={"PGPASSWORD": parsed.password})


@contextmanager
def record_command_lines():
    """Yield the command lines of the descendant processes that start during the block, sampled twice a second."""
    command_lines, stop_event, preexisting_processes = (
        {},
        threading.Event(),
        set(psutil.Process().children(recursive=True)),
    )

    def poll_processes():
        while not stop_event.wait(0.5):
            for process in set(psutil.Process().children(recursive=True)) - preexisting_processes:
                with suppress(psutil.Error):
                    line = " ".join(process.cmdline())
                    command_lines[line] = line.encode()

    poll_thread = threading.Thread(target=poll_processes)
    poll_thread.start()
    try:
        yield command_lines
    finally:
        stop_event.set()
        poll_thread.join()
