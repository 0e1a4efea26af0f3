"""Tests under a real scheduler. They share one `stratagem up`, and depend on their order in this file."""

import ipaddress
import json
import signal
import subprocess
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import quote

import httpx
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient
from mlflow.pyfunc import load_model
from numpy.testing import assert_allclose
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

from stratagem.services.addresses import create_local_client
from stratagem.workflows.live_metrics import get_score_status
from stratagem.workspace import Workspace
from tests.airflow.stack import STALE_SINCE, STRATAGEM, run_stack, wait_until, write_projects


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    root = tmp_path_factory.mktemp("projects")
    with run_stack(root, "streaming", write_projects(root)) as stack:
        yield stack


@pytest.fixture(scope="module")
def demo_process(stack):
    """Start `stratagem demo`. An early test requests this, so that the demo runs concurrently with later tests."""
    command = [STRATAGEM, "--project", stack.root / "streaming", "demo", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.fixture(scope="module")
def demo_result(demo_process):
    """The JSON output of `stratagem demo`, attached to the running services."""
    stdout, _ = demo_process.communicate(timeout=900)
    assert demo_process.returncode == 0
    return json.loads(stdout)


@pytest.fixture(scope="module")
def authenticated_context(stack, browser):
    expect.set_options(timeout=30_000)
    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context, context.new_page() as page:
        page.goto(f"{stack.endpoints.airflow}/auth/login")
        page.locator("[name=username]").fill(stack.endpoints.username)
        page.locator("[name=password]").fill(stack.endpoints.password)
        with page.expect_response("**/auth/token"):
            page.locator("[type=submit]").click()
        # Wait for the redirect, because Chromium may hang when it closes a page that is navigating.
        page.wait_for_url(lambda url: "/auth/" not in url)
        page.goto("about:blank")
        yield context


@pytest.fixture
def page(authenticated_context):
    """A browser page, closed after each test because Airflow's pages poll the server."""
    with authenticated_context.new_page() as page:
        yield page
        page.goto("about:blank")


def open_form(stack, page, dag_id):
    page.goto(f"{stack.endpoints.airflow}/dags/{dag_id}")
    page.get_by_test_id("trigger-dag-button").click()
    return page.get_by_role("dialog")


def test_a_scheduled_run_works_on_the_projects_day(stack):
    [run] = wait_until(lambda: stack.airflow.list_dag_runs("shop_facts"))
    assert (run["run_type"], run["partition_key"]) == ("scheduled", str(stack.today))
    stack.assert_run_succeeds(run)
    stack.assert_cohorts_dag_succeeds("shop", stack.today)
    assert stack.get_snapshot_days("shop") == {stack.today}


def test_a_backfill_in_reverse_snapshots_its_days_in_one_pass(stack):
    days = [stack.today - timedelta(days_ago) for days_ago in (9, 8, 7)]
    date_range = {"from_date": f"{days[0]}T00:00:00Z", "to_date": f"{days[-1]}T23:59:59Z"}
    stack.airflow.send_request(
        "POST", "/backfills", {"dag_id": "shop_facts", "run_backwards": True, **date_range}
    )
    for day in days:
        stack.assert_cohorts_dag_succeeds("shop", day)
    assert stack.get_snapshot_days("shop") - {stack.today} == set(days)
    entries = Workspace(stack.root / "shop").catalog.snapshots.list_entries()
    paths = {entry.snapshot.table.path for entry in entries if entry.day in days}
    assert len(paths) == len(["attributes", "active"])


@pytest.mark.usefixtures("demo_process")
def test_a_cleared_task_works_on_its_own_day_again_and_the_cohorts_follow(stack):
    day = stack.today - timedelta(8)
    [run] = stack.list_runs_for_day("shop_facts", day)
    stack.clear_task(run, "capture_visits")
    [second_run, _] = wait_until(
        lambda: (cohorts_runs := stack.list_runs_for_day("shop_cohorts", day))[1:] and cohorts_runs
    )
    stack.assert_run_succeeds(second_run)
    assert stack.airflow.get_xcom(second_run, "attributes", "return_value") == str(day)


def test_manual_run_without_a_day_uses_the_day_after_the_newest_row(stack):
    stack.assert_run_succeeds(stack.airflow.trigger_dag("stale_facts"))
    stack.assert_cohorts_dag_succeeds("stale", STALE_SINCE)


def test_a_source_that_is_behind_is_awaited_and_then_fails_the_day(stack):
    day = STALE_SINCE + timedelta(5)
    run = stack.airflow.trigger_dag("stale_facts", {"day": str(day)})
    capture = stack.wait_for_run(run)["capture_visits"]
    assert (capture["state"], capture["try_number"]) == ("failed", 1)
    assert "visits" in capture["state_reason"]
    log = stack.root / f"streaming/.stratagem/logs/tasks/dag_id=stale_facts/run_id={run['dag_run_id']}"
    assert "UP_FOR_RESCHEDULE" in (log / "task_id=capture_visits/attempt=1.log").read_text()
    assert str(day) not in [
        cohorts_run["partition_key"] for cohorts_run in stack.airflow.list_dag_runs("stale_cohorts")
    ]


def test_unknown_conf_key_is_rejected_before_a_run_starts(stack):
    with pytest.raises(httpx.HTTPStatusError, match="400"):
        stack.airflow.trigger_dag("stale_quick", {"model": "os.system"})
    labels = stack.wait_for_run(stack.airflow.trigger_dag("stale_quick", {"label.where": "true"}))["labels"]
    assert (labels["state"], labels["try_number"]) == ("failed", 1)
    assert labels["state_reason"].startswith("trigger form: there is no field `label.where`")
    assert Workspace(stack.root / "stale").catalog.runs.list_runs() == []


def test_form_rejects_an_invalid_value_and_valid_values_are_logged_in_mlflow(stack, page):
    def fill_fields(**values):
        for name, value in values.items():
            page.locator(f"[name=element_{name}]").fill(value)

    dialog = open_form(stack, page, "stale_quick")
    expect(page.locator("[name=element_trials]")).to_have_value("4")
    page.locator("#element_model").click()
    page.get_by_role("option", name="linear").click()
    fill_fields(trials="2", workers="1", rule_1_min_share="0.6", examples_from="yesterday")
    dialog.get_by_test_id("trigger-dag-submit").click()
    expect(dialog).to_contain_text("Invalid input for param examples_from")
    fill_fields(examples_from="-20d")
    # Airflow's error notification covers the button.
    dialog.get_by_test_id("trigger-dag-submit").press("Enter")
    expect(dialog).to_be_hidden()
    page.goto("about:blank")

    run = stack.airflow.list_dag_runs("stale_quick")[0]
    stack.assert_run_succeeds(run)
    run_data = stack.get_mlflow_run("stale", run).data
    assert [run_data.params[key] for key in ("tune.trials", "tune.workers", "model.kind")] == [
        "2",
        "1",
        "linear",
    ]
    assert run_data.tags["airflow.url"] == stack.airflow.get_run_url(run)


def test_a_task_links_to_its_run_in_mlflow_and_to_its_report(stack, page):
    run = stack.airflow.list_dag_runs("stale_quick")[0]
    page.goto(f"{stack.airflow.get_run_url(run)}/tasks/train/details")
    link = page.get_by_role("link", name="MLflow run").get_attribute("href")
    assert link.startswith(stack.endpoints.mlflow)
    assert stack.get_mlflow_run("stale", run).info.run_id in link
    page.get_by_role("link", name="Report", exact=True).click()
    expect(page.locator("body")).to_contain_text("--replay")


def test_input_error_in_one_group_is_not_retried_and_the_other_group_finishes(stack):
    run = stack.airflow.trigger_dag("mine", {"share": 0.6})
    tasks = stack.wait_for_run(run)
    assert (tasks["other.stratify"]["state"], tasks["other.stratify"]["try_number"]) == ("failed", 1)
    failed, finished = (stack.get_mlflow_run("stale", run, f"{group}.labels") for group in ("other", "quick"))
    assert (failed.info.status, finished.info.status) == ("FAILED", "FINISHED")
    assert "No sample meets" in failed.data.tags["cause"]
    assert stack.airflow.get_xcom(run, "quick.register", "return_value")["run_id"] == finished.info.run_id
    form_run = stack.get_mlflow_run("stale", stack.airflow.list_dag_runs("stale_quick")[0])
    assert finished.data.params == form_run.data.params


def test_replay_keeps_original_values_and_stops_and_fails_in_mlflow_when_marked_failed(stack):
    original_dag_run, mlflow = (
        stack.airflow.list_dag_runs("stale_quick")[0],
        stack.create_mlflow_client("stale"),
    )
    form = stack.airflow.send_request("GET", "/dags/stale_quick/details")["params"]
    assert form.keys() == original_dag_run["conf"].keys()
    default_values = {name: field["value"] for name, field in form.items()}
    original_run = stack.get_mlflow_run("stale", original_dag_run)
    run = stack.airflow.trigger_dag(
        "stale_quick", default_values | {"replay": original_run.info.run_id[:8], "trials": 50_000}
    )
    wait_until(lambda: mlflow.search_runs([original_run.info.experiment_id], "tags.trial = '3'"))
    stack.airflow.send_request(
        "PATCH", f"/dags/stale_quick/dagRuns/{quote(run['dag_run_id'])}", {"state": "failed"}
    )
    assert wait_until(lambda: {stack.get_mlflow_run("stale", run).info.status} - {"RUNNING"}) == {"FAILED"}
    run_data = stack.get_mlflow_run("stale", run).data
    assert "marked as failed" in run_data.tags["cause"]
    assert run_data.params.items() - original_run.data.params.items() == {("tune.trials", "50000")}
    logs = stack.root / f"streaming/.stratagem/logs/tasks/dag_id=stale_quick/run_id={run['dag_run_id']}"
    wait_until(lambda: "Airflow stopped the task" in next(logs.glob("*worker/*/*.log")).read_text())


def test_old_form_defaults_are_not_overrides_after_an_edit_and_a_clear(stack):
    run, file = stack.airflow.list_dag_runs("stale_quick")[0], stack.root / "stale/experiments/quick.yaml"
    first = stack.get_mlflow_run("stale", run)
    file.write_text(file.read_text().replace("workers: 2", "workers: 3"))
    stack.clear_task(run, "labels", downstream=False)
    stack.wait_for_run(run)
    second = stack.get_mlflow_run("stale", run)
    assert second.info.run_id != first.info.run_id
    assert second.data.params.items() <= first.data.params.items()
    # No other task was cleared, so nothing will finish it.
    assert wait_until(lambda: {stack.get_mlflow_run("stale", run).info.status} - {"RUNNING"}) == {"FAILED"}


def test_a_target_from_the_form_is_not_given_to_another_rule_after_an_edit_and_a_clear(stack):
    run = stack.airflow.trigger_dag("stale_quick", {"rule_1_min_share": 0.3, "trials": 1, "workers": 1})
    stack.assert_run_succeeds(run)
    file = stack.root / "stale/experiments/quick.yaml"
    file.write_text(file.read_text().replace("where: label", "where: NOT label"))
    stack.clear_task(run, "labels", downstream=False)
    assert stack.wait_for_run(run)["labels"]["state_reason"].startswith("The file's rules have changed")


def test_invalid_experiment_shows_its_error_in_the_dag_description(stack):
    assert "Did you mean `label`?" in stack.airflow.send_request("GET", "/dags/stale_typo")["description"]
    assert stack.airflow.send_request("GET", "/importErrors")["import_errors"] == []


def test_the_demo_runs_the_daily_dags_and_registers_a_model(stack, demo_result):
    assert demo_result["urls"]["airflow"] == stack.endpoints.airflow
    assert stack.get_snapshot_days("streaming")
    assert demo_result["metrics"]["auc"] > 0.7
    champion = stack.create_mlflow_client("streaming").get_model_version_by_alias(
        "streaming_churn", "champion"
    )
    assert champion.run_id == demo_result["run_id"]


def test_three_mapped_workers_overlap_and_their_trials_are_children_of_one_run(
    stack, demo_result, monkeypatch
):
    [run] = stack.airflow.list_dag_runs("streaming_churn")
    workers = [task for task in stack.airflow.list_task_instances(run) if task["task_id"] == "tune.worker"]
    assert sorted(task["map_index"] for task in workers) == [0, 1, 2]
    starts, ends = (
        [datetime.fromisoformat(worker[key]) for worker in workers] for key in ("start_date", "end_date")
    )
    assert max(starts) < min(ends)

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", demo_result["login"]["username"])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", demo_result["login"]["password"])
    mlflow = MlflowClient(stack.endpoints.mlflow)
    parent = mlflow.get_run(demo_result["run_id"]).info
    trials = [
        mlflow_run.data.tags
        for mlflow_run in mlflow.search_runs([parent.experiment_id])
        if "trial" in mlflow_run.data.tags
    ]
    assert parent.status == "FINISHED"
    assert [tags["mlflow.parentRunId"] for tags in trials] == [parent.run_id] * 30
    assert {tags["worker"] for tags in trials} == {"0", "1", "2"}


def test_the_scores_follow_the_cohorts_and_wait_for_a_champion(stack, demo_result):
    [first_run] = stack.airflow.list_dag_runs("streaming_churn_scores")
    assert stack.wait_for_run(first_run)["score"]["state"] == "skipped"

    day = str(max(stack.get_snapshot_days("streaming")) - timedelta(14))
    stack.assert_run_succeeds(stack.airflow.trigger_dag("streaming_cohorts", {"day": day}))
    [run] = wait_until(lambda: stack.list_runs_for_day("streaming_churn_scores", day))
    stack.assert_run_succeeds(run)
    scores = pd.read_parquet(stack.airflow.get_xcom(run, "score", "return_value")).set_index("user")["score"]
    examples = pd.read_parquet(demo_result["dataset"]).query("time.dt.strftime('%F') == @day")
    assert sorted(scores.index) == sorted(examples["user"])
    assert_allclose(
        scores[examples["user"]], load_model(demo_result["model_uri"]).predict(examples), rtol=1e-12
    )
    [status] = get_score_status(Workspace(stack.root / "streaming"))
    assert status["live"]["arms"]["champion"]["metrics"]["auc"]["value"] == pytest.approx(
        roc_auc_score(examples["label"], scores[examples["user"]])
    )

    # A backfill does not replace scores that were already served.
    date_range = {"from_date": f"{day}T00:00:00Z", "to_date": f"{day}T23:59:59Z"}
    stack.airflow.send_request("POST", "/backfills", {"dag_id": "streaming_facts", **date_range})
    wait_until(lambda: len(stack.list_runs_for_day("streaming_churn_scores", day)) == 2)
    scores_runs = stack.list_runs_for_day("streaming_churn_scores", day)
    for scores_run in scores_runs:
        stack.assert_run_succeeds(scores_run)
    assert (
        len({stack.airflow.get_xcom(scores_run, "score", "return_value") for scores_run in scores_runs}) == 1
    )


def test_page_is_embedded_in_airflow_with_its_theme_and_outbound_links(stack, demo_result, page):
    page.goto(stack.endpoints.airflow)
    page.get_by_role("link", name="Stratagem").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="streaming", exact=True).click()
    expect(frame.locator("#sources tbody tr")).to_contain_text(["signups", "plays", "searches"])
    expect(frame.get_by_role("img", name="Mix by country")).to_have_count(2)
    expect(frame.get_by_role("img", name="Turnover")).to_have_count(2)
    expect(frame.locator("#experiments tbody tr")).to_contain_text([f"{demo_result['run_id'][:8]}"])
    expect(frame.locator("#experiments .badge")).to_have_text("Champion")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        expect(frame.locator("html")).to_have_css("color-scheme", theme)
    with page.context.expect_page() as opened:
        frame.get_by_role("link", name="Report").click()
    expect(opened.value.locator("body")).to_contain_text(demo_result["run_id"][:8])
    frame.get_by_role("link", name="Tasks").click()
    expect(page).to_have_url(demo_result["pages"]["airflow"])


def test_page_and_report_require_authentication(stack, demo_result, browser):
    with browser.new_page() as page:
        for path in ("/", "/projects/streaming", f"/projects/streaming/runs/{demo_result['run_id']}/report"):
            assert page.goto(f"{stack.endpoints.airflow}/stratagem{path}").status == 401
            assert "streaming" not in page.content()
        page.get_by_role("link", name="Sign in to Airflow").click()
        expect(page.locator("[name=password]")).to_be_visible()


def test_every_listener_is_on_loopback(stack):
    listeners = set()
    for process in stack.process.children(recursive=True):
        # A task's sockets are not readable by other processes, and a task may exit at any time.
        with suppress(psutil.Error):
            listeners |= {
                connection.laddr for connection in process.net_connections() if connection.status == "LISTEN"
            }
    assert {f"http://127.0.0.1:{address.port}" for address in listeners} >= {
        stack.endpoints.airflow,
        stack.endpoints.mlflow,
    }
    addresses = [ipaddress.ip_address(address.ip.removeprefix("::ffff:")) for address in listeners]
    assert all(address.is_loopback for address in addresses)


def test_mlflow_requires_authentication(stack):
    with create_local_client(stack.endpoints.mlflow) as client:
        assert client.post("/api/2.0/mlflow/model-versions/create").status_code == 401


def test_secrets_stay_private_and_out_of_the_logs(stack):
    home = stack.root / "streaming/.stratagem"
    secrets = json.loads((home / "services/secrets.json").read_text()).values()
    assert (home / "services").stat().st_mode & 0o077 == 0
    logs = "".join(path.read_text() for path in home.glob("logs/**/*.log"))
    assert "Started server process" in logs
    assert not any(secret in logs for secret in secrets)


def test_ctrl_c_leaves_nothing_running(stack):
    child_processes = stack.process.children(recursive=True)
    assert child_processes
    assert not any(process.name() == "java" for process in child_processes)
    stack.process.send_signal(signal.SIGINT)
    assert stack.process.wait(60) == 0
    assert psutil.wait_procs(child_processes, timeout=5)[1] == []
    assert stack.process.stdout.read() == b""
