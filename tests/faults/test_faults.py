"""Tests of real processes under kills, concurrency, outages and a full disk."""

import gzip
import random
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import date

import pytest

from stratagem.errors import InputError
from stratagem.services.addresses import find_free_port
from stratagem.workflows.status import get_project_status
from stratagem.workspace import Workspace
from tests.faults.shop import (
    FIRST_SNAPSHOT,
    RUN_COMMAND,
    SECOND_SNAPSHOT,
    TRIAL_COUNT,
    ShopProject,
    run_spark_server,
    wait_for_activity,
    wait_for_result,
)
from tests.faults.soak import run_with_kills, run_without_kills
from tests.servers import ServerProcess, run_temporary_postgres
from tests.stores.write import generate_orders

TRAINING_OUTPUT_KEYS = ("dataset", "trials", "model")


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    with run_spark_server(tmp_path_factory.mktemp("server")) as address:
        yield address


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    outcome, kill_windows = run_without_kills(ShopProject(tmp_path_factory.mktemp("clean")))
    assert outcome["trials"] == TRIAL_COUNT
    return outcome, kill_windows


@pytest.fixture
def expected_outputs(reference_run):
    return {key: reference_run[0][key] for key in TRAINING_OUTPUT_KEYS}


def capture_sources(shop):
    shop.run_command(*FIRST_SNAPSHOT)
    shop.write_orders(corrected=True)
    shop.run_command(*SECOND_SNAPSHOT)
    return shop


def wait_for_failure(process):
    """Return the standard error of a command that must fail without a traceback."""
    stderr = process.stderr.read()
    assert process.wait() != 0
    assert "Traceback" not in stderr, stderr
    return stderr


@pytest.mark.slow
@pytest.mark.parametrize("engine_name", ["local", "spark"])
def test_rerun_after_kills_gives_the_same_data_trials_model_and_scores(
    tmp_path, request, reference_run, engine_name
):
    url = request.getfixturevalue("remote") if engine_name == "spark" else None
    expected, kill_windows = (
        run_without_kills(ShopProject(tmp_path / "clean", remote=url)) if url else reference_run
    )
    selected_windows = [
        window
        for window in kill_windows
        if window.activity == "Tune" or window.activity.startswith("Capture")
    ]
    shop = ShopProject(tmp_path / "killed", remote=url)
    outcome, killed = run_with_kills(shop, selected_windows, random.Random(0))
    assert killed
    assert outcome == expected
    assert set(shop.list_failure_causes()) <= {"Its process was killed."}


@pytest.mark.slow
def test_concurrent_captures_and_a_backfill_capture_each_row_once(project_directory, reference_run):
    shop = ShopProject(project_directory.path)
    shop.run_command(*FIRST_SNAPSHOT)
    shop.write_orders(corrected=True)
    with ExitStack() as stack:
        backfill = ("snapshot", "--from", "2024-03-25", "--to", "2024-03-30")
        for process in [
            stack.enter_context(shop.start_command(*command))
            for command in (SECOND_SNAPSHOT, SECOND_SNAPSHOT, backfill)
        ]:
            wait_for_result(process)
    shop.assert_store_consistent()
    state = get_project_status(Workspace(shop.directory))
    assert (state["sources"], state["cohorts"]) == (reference_run[0]["sources"], reference_run[0]["cohorts"])
    assert (
        get_project_status(Workspace(shop.directory), date(2024, 3, 31))["cohorts"][0]["day"] == "2024-03-30"
    )


@pytest.mark.slow
def test_four_concurrent_runs_give_one_champion_and_the_same_model(project_directory, expected_outputs):
    shop = capture_sources(ShopProject(project_directory.path))
    with ExitStack() as stack:
        results = [
            wait_for_result(process)
            for process in [stack.enter_context(shop.start_command(*RUN_COMMAND)) for _ in range(4)]
        ]
    assert [shop.read_outcome(result) for result in results] == [expected_outputs] * 4
    assert sorted(result["registered"]["alias"] for result in results) == [*["challenger"] * 3, "champion"]


@pytest.mark.slow
def test_an_interrupted_run_ends_as_failed_with_its_cause(project_directory, expected_outputs):
    shop = capture_sources(ShopProject(project_directory.path))
    with shop.start_command(*RUN_COMMAND) as process:
        assert wait_for_activity(process, "Features")
        process.send_signal(signal.SIGTERM)
        assert "Interrupted" in wait_for_failure(process)
    assert shop.list_failure_causes() == ["It was interrupted."]
    assert shop.read_outcome(shop.run_command(*RUN_COMMAND)) == expected_outputs


@pytest.mark.slow
@pytest.mark.parametrize("step", ["Labels", "Features"])
def test_a_run_that_loses_postgresql_fails_clearly_and_a_retry_finishes(
    project_directory, expected_outputs, step
):
    with run_temporary_postgres() as server:
        shop = capture_sources(ShopProject(project_directory.path, f"database: {server.url}"))
        with shop.start_command(*RUN_COMMAND) as process:
            assert wait_for_activity(process, step)
            server.stop()
            stderr = wait_for_failure(process)
        server.start()
        assert "database" in stderr
        assert "s3cret" not in stderr
        shop.assert_store_consistent()
        assert shop.read_outcome(shop.run_command(*RUN_COMMAND)) == expected_outputs
        assert len(shop.list_failure_causes()) == 1


@pytest.mark.slow
def test_run_survives_a_restart_of_the_mlflow_server(project_directory, expected_outputs):
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    command += ["--backend-store-uri", "sqlite:///mlflow.db"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    with ServerProcess(
        port, ["env", *map("=".join, environment.items()), *command], cwd=project_directory.path
    ) as server:
        shop = capture_sources(
            ShopProject(project_directory.path / "shop", f"mlflow: http://127.0.0.1:{port}")
        )
        with shop.start_command(*RUN_COMMAND) as process:
            assert wait_for_activity(process, "Features")
            server.stop()
            server.start()
            assert shop.read_outcome(wait_for_result(process)) == expected_outputs


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["home", "store"])
def test_full_disk_is_reported_and_a_retry_finishes(project_directory, expected_outputs, small_disk, setting):
    shop, filler = (
        ShopProject(project_directory.path / "shop", f"{setting}: {small_disk}/ours"),
        small_disk / "filler",
    )
    shop.run_command(*FIRST_SNAPSHOT)
    shop.write_orders(corrected=True)
    for command, activity in (
        (SECOND_SNAPSHOT, "Read orders"),
        (RUN_COMMAND, "Labels"),
        (RUN_COMMAND, "Tune"),
    ):
        with shop.start_command(*command) as process:
            assert wait_for_activity(process, activity)
            filler.write_bytes(bytes(shutil.disk_usage(small_disk).free))
            assert "disk is full" in wait_for_failure(process)
        filler.unlink()
        shop.assert_store_consistent()
        if command == SECOND_SNAPSHOT:
            shop.run_command(*SECOND_SNAPSHOT)
    assert shop.read_outcome(shop.run_command(*RUN_COMMAND)) == expected_outputs


@pytest.mark.parametrize("extension", ["csv", "csv.gz", "parquet", "jsonl"])
def test_truncated_file_is_not_captured(project_directory, extension):
    rows = generate_orders().astype({"at": str})[["at", "country", "amount", "customer"]].assign(amount=1234)
    text = rows.to_json(orient="records", lines=True) if extension == "jsonl" else rows.to_csv(index=False)
    content = {"csv.gz": gzip.compress(text.encode()), "parquet": rows.to_parquet()}.get(
        extension, text.encode()
    )
    project_directory.write(
        "stratagem.yaml",
        f"name: shop\nsources: {{orders: {{path: all.{extension}, user: customer, time: at}}}}",
    )
    truncated_length = (
        content.index(b"1234", len(content) // 2) + 2 if extension == "csv" else len(content) // 2
    )
    project_directory.write(f"all.{extension}", content[:truncated_length])
    with pytest.raises(InputError, match=f"all.{extension}"):
        project_directory.open().snapshot(end="2024-04-10")
    project_directory.write(f"all.{extension}", content)
    project_directory.open().snapshot()
    facts = project_directory.open().facts("orders", output="pandas")
    assert (len(facts), set(facts.amount)) == (len(rows), {1234})
