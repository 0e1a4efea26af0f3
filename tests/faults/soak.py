"""Kills commands at random times, and checks that a rerun gives the same outputs.

Usage: python -m tests.faults.soak [KILLS [SEED]]
"""

import itertools
import json
import random
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from tests.faults.shop import (
    FIRST_SNAPSHOT,
    RUN_COMMAND,
    SCORE_COMMAND,
    SECOND_SNAPSHOT,
    ShopProject,
    run_spark_server,
    wait_for_activity,
)
from tests.servers import kill_process_tree

COMMANDS = (FIRST_SNAPSHOT, SECOND_SNAPSHOT, RUN_COMMAND, SCORE_COMMAND)


@dataclass(frozen=True)
class KillWindow:
    """The interval of an activity in a run without kills, in seconds since the previous activity ended."""

    command: tuple
    activity: str
    previous_activity: str | None
    start: float
    end: float


def run_without_kills(shop):
    """Run every command, and return the outcome and a kill window for each activity."""
    kill_windows, results = [], {}
    for command in COMMANDS:
        if command == SECOND_SNAPSHOT:
            shop.write_orders(corrected=True)
        with shop.start_command(*command) as process:
            previous_activity, start_time = None, time.monotonic()
            for line in process.stderr:
                if match := re.match(r"✓ (.*) \(([\d.]+) s\)", line):
                    end = time.monotonic() - start_time
                    kill_windows.append(
                        KillWindow(command, match[1], previous_activity, max(0, end - float(match[2])), end)
                    )
                    previous_activity, start_time = match[1], time.monotonic()
            assert process.wait() == 0, line
            results[command] = json.loads(process.out.read_text())
    return _collect_outcome(shop, results), [
        window for window in kill_windows if window.activity != "Starting Spark"
    ]


def run_with_kills(shop, kill_windows, rng):
    """Run every command with one kill in each window, and return the outcome and the killed activities.

    A command that exits before its kill time is not killed.
    """
    killed, results = [], {}
    for command in COMMANDS:
        if command == SECOND_SNAPSHOT:
            shop.write_orders(corrected=True)
        for window in (window for window in kill_windows if window.command == command):
            with shop.start_command(*command) as process:
                if window.previous_activity is None or wait_for_activity(process, window.previous_activity):
                    time.sleep(rng.uniform(window.start, window.end))
                if process.poll() is None:
                    # Simulate either a host failure, or the crash of one process that leaves orphans.
                    kill_process_tree(process) if rng.random() < 0.5 else process.kill()
                if process.wait() == -9:
                    killed.append(window.activity)
            shop.assert_store_consistent()
        results[command] = shop.run_command(*command)
    return _collect_outcome(shop, results), killed


def _collect_outcome(shop, results):
    scores = pd.read_parquet(results[SCORE_COMMAND]["scores"]).sort_values("user").to_csv(index=False)
    status = shop.run_command("status")
    return shop.read_outcome(results[RUN_COMMAND]) | {
        "scores": scores,
        **{key: status[key] for key in ("sources", "cohorts")},
    }


def run_soak_test(kill_count=50, seed=0):
    rng, total_kills = random.Random(seed), 0
    with TemporaryDirectory() as root, run_spark_server(Path(root, "server")) as remote:
        configurations = [
            (
                spark_url,
                *run_without_kills(ShopProject(Path(root, f"clean {bool(spark_url)}"), remote=spark_url)),
            )
            for spark_url in (remote, None)
        ]
        for iteration, (spark_url, expected, kill_windows) in enumerate(itertools.cycle(configurations)):
            outcome, killed = run_with_kills(
                ShopProject(Path(root, str(iteration)), remote=spark_url), kill_windows, rng
            )
            assert outcome == expected, [key for key in expected if outcome[key] != expected[key]]
            total_kills += len(killed)
            print(
                f"{total_kills} kills, the same outcome. {'Connect' if spark_url else 'Local'}: {', '.join(killed)}",
                flush=True,
            )
            if total_kills >= kill_count:
                return


if __name__ == "__main__":
    run_soak_test(*map(int, sys.argv[1:]))
