"""A run's report: in the store, in MLflow, and in processes that import neither MLflow nor Matplotlib."""

import shlex
import subprocess
import sys
from dataclasses import replace
from html import unescape
from pathlib import Path

import mlflow.artifacts
import pytest
from playwright.sync_api import expect

from stratagem.errors import InputError
from stratagem.reporting import model_charts, search_charts
from stratagem.tracking.links import get_mlflow_address
from stratagem.workflows.experiment import links, termination
from stratagem.workflows.experiment.report import get_run_headline, read_report
from stratagem.workflows.experiment.summary import summarize_run
from tests.workflows.experiment.prepared import finish_run, make_working_table, prepare_run
from tests.workflows.experiment.server import run_mlflow_server

COUNTRY = "<img src=x> $x^2$ *a* :smile: @b [c](d)"


def pin_experiment_id(run):
    """Return `run` with its MLflow experiment id in the pin, as `runner.start_run` records it."""
    experiment = run.workspace.tracker.open_experiment(run.name)
    return replace(run, pin=run.pin.model_copy(update={"mlflow_experiment": experiment}))


@pytest.fixture(scope="module")
def run(workspace):
    return finish_run(pin_experiment_id(prepare_run(workspace, make_working_table().replace("NO", COUNTRY))))


def test_the_summary_names_the_file_that_mlflow_also_has(run):
    html = Path(summarize_run(run)["report"]).read_text(encoding="utf-8")
    artifacts = run.workspace.tracker.get_client().get_run(run.id).info.artifact_uri
    assert html == read_report(run) == mlflow.artifacts.load_text(f"{artifacts}/report.html")
    assert f"<h2>{get_run_headline(run)}</h2>" in html
    replay = shlex.split(unescape(html.partition("<pre><code>")[2].partition("</code>")[0]))
    assert replay == [
        "stratagem",
        "--project",
        str(run.workspace.directory),
        "run",
        run.name,
        "--replay",
        run.id,
    ]


def test_a_run_that_has_not_reached_the_gate_has_no_report(run):
    unfinished_run = prepare_run(run.workspace)
    assert summarize_run(unfinished_run)["report"] is None
    with pytest.raises(InputError, match="has not finished its `register` step"):
        read_report(unfinished_run)


def test_a_run_that_reuses_its_steps_draws_nothing(run, monkeypatch):
    for module, function_name in ((model_charts, "draw_model_charts"), (search_charts, "draw_search_charts")):
        monkeypatch.delattr(module, function_name)
    assert read_report(finish_run(prepare_run(run.workspace, like=run))).count("<img ") >= 6


def test_a_lost_report_is_written_again_even_if_its_charts_were_truncated(run):
    html, store = read_report(run), Path(run.workspace.store.root)
    Path(summarize_run(run)["report"]).unlink()
    for file in store.glob("charts/*/*"):
        file.write_bytes(file.read_bytes()[:1000])
    assert read_report(run) == html


def test_reading_and_linking_to_a_report_import_no_heavy_library(run):
    code = (
        "import sys; from stratagem.workspace import Workspace\n"
        "from stratagem.workflows.experiment import links, report\n"
        "run = report.Run.open(Workspace(sys.argv[1]), sys.argv[2]); report.read_report(run)\n"
        "links.get_report_artifact_page(run)\n"
        "print(*{'matplotlib', 'mlflow', 'optuna', 'pyspark'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", code, run.workspace.directory, run.id]).split() == []
    )


def test_a_url_needs_mlflows_address(run, monkeypatch):
    monkeypatch.delenv("STRATAGEM_MLFLOW_UI", raising=False)
    assert links.get_run_url(run) is None
    monkeypatch.setenv("STRATAGEM_MLFLOW_UI", "https://ml.example/")
    page = f"/#/experiments/{run.pin.mlflow_experiment}/runs/{run.id}/artifacts/report.html"
    assert (get_mlflow_address(run.workspace.settings) + links.get_report_artifact_page(run)).startswith(
        f"https://ml.example{page}?"
    )


@pytest.mark.slow
def test_mlflow_opens_on_the_runs_and_leads_through_a_description_to_the_report(run, browser, tmp_path):
    table = make_working_table().replace("NO", COUNTRY)
    corrupted_table = table.assign(label=table.label ^ (table.country.eq(COUNTRY) & table.split.eq("train")))
    worse_run = finish_run(pin_experiment_id(prepare_run(run.workspace, corrupted_table, name=run.name)))
    termination.fail_run(failed_run := prepare_run(run.workspace, name=run.name), f"```\n\n{COUNTRY}\n```")
    name = run.workspace.tracker.get_client().get_run(worse_run.id).info.run_name
    options = "--app-name", "stratagem", "--no-serve-artifacts"
    with (
        run_mlflow_server(tmp_path, run.workspace.settings.tracking_uri, *options) as address,
        browser.new_page() as page,
    ):
        timeout_option = {"timeout": 60_000}
        page.goto(f"{address}/#/experiments/{run.pin.mlflow_experiment}")
        parent_runs = run.workspace.tracker.get_client().search_runs(
            [run.pin.mlflow_experiment], "params.`tune.trials` = '2'"
        )
        expect(page.get_by_text("matching runs")).to_have_text(
            f"{len(parent_runs)} matching runs", **timeout_option
        )
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("li code")).to_have_text(f"country: {COUNTRY}", **timeout_option)
        with page.context.expect_page() as page_info:
            page.get_by_role("link", name="Report", exact=True).click()
        report = page_info.value.frame_locator("iframe#html")
        expect(report.locator("h2").first).to_have_text(get_run_headline(worse_run), **timeout_option)
        assert report.locator("img").first.evaluate("chart => chart.naturalWidth") > 0
        page.goto(address + links.get_run_page(failed_run))
        expect(page.locator("p", has_text=COUNTRY).first).to_be_visible(**timeout_option)
