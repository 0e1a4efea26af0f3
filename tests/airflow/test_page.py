"""Tests of the Stratagem page in Airflow's application, with synthetic catalog rows."""

import os
import re
import shutil
from datetime import UTC, date, datetime, timedelta
from typing import ClassVar

import pytest
import sqlalchemy as sa
from airflow import settings
from airflow.api_fastapi import app as airflow_app
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager
from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
from airflow.dag_processing.dagbag import DagBag, sync_bag_to_db
from airflow.models.dagbundle import DagBundleModel
from airflow.utils.db import initdb
from airflow.utils.session import create_session
from fastapi.testclient import TestClient

from stratagem.airflow.page.app import app
from stratagem.catalog.captures import Capture, RowCounts
from stratagem.catalog.runs import Pin
from stratagem.catalog.snapshots import CohortProfile, Snapshot
from stratagem.catalog.steps import StepOutput
from stratagem.evaluation.results import GateCheck
from stratagem.spec.files import load_experiment
from stratagem.storage.store import TableRef
from stratagem.workflows.experiment.model_outputs import RegisterOutput
from stratagem.workspace import Workspace

PROJECT = """
name: {name}
sources:
  visits: {{path: visits.csv, user: id, time: at}}
  calls: {{path: calls.csv, user: id, time: at}}
cohorts:
  active: {{where: "town != '<b>'"}}
"""
DAG_FILE = """
from pathlib import Path
from stratagem.airflow import build_dags

for file in Path(__file__).parent.glob("*/stratagem.yaml"):
    build_dags(file.parent)
"""
SCRIPT_TAG = "<script>alert(1)</script>"
TODAY = datetime.now(UTC).date()


class PatternAuthManager(SimpleAuthManager):
    """Treats the username as a regular expression for the DAG ids that the user may read."""

    def is_authorized_dag(self, *, user, details=None, **_):
        return bool(re.fullmatch(user.username, details.id))


class PartialEvaluateOutput(StepOutput):
    """The fields of the evaluate step's output that the page reads."""

    step: ClassVar[str] = "evaluate"
    metric: str
    evaluation: dict


def make_run_id(number):
    return f"{number:08x}".ljust(32, "0")


def populate_catalog(workspace, day_count=400, run_count=120):
    catalog = workspace.catalog
    for number, late in ((1, 30), (2, 42)):
        capture = Capture(
            source="visits",
            number=number,
            version="v",
            meaning={},
            columns=(),
            frontier=TODAY - timedelta(3),
            began=datetime.now(UTC),
            tally=RowCounts(facts=406_829, no_user=135_080, no_time=77, late=late),
        )
        catalog.captures.create_capture(capture)
    snapshots_by_day = {
        (day := date(2024, 1, 1) + timedelta(step)): Snapshot(
            table=TableRef(path="", columns=""),
            members=1000 + step,
            profile=CohortProfile(
                mix={"town": {SCRIPT_TAG: 500, "Oslo": 300}}, since=day - timedelta(1), joined=9, left=8
            ),
        )
        for step in range(day_count)
    }
    catalog.snapshots.create_snapshots("key", "active", snapshots_by_day)
    experiment = load_experiment(workspace.directory, workspace.project.spec, "churn")
    origin = {"airflow.dag_id": "shop_churn", "airflow.run_id": "by hand/1"}
    pin = Pin(project=workspace.project, experiment=experiment, captures={}, origin=origin)
    for number in range(run_count):
        state = {run_count - 1: "running", run_count - 2: "failed"}.get(number, "finished")
        catalog.runs.create_run(make_run_id(number), "churn", pin, started_at=number)
        catalog.runs.update_state(make_run_id(number), state, f"no column `{SCRIPT_TAG}`")
        passed = number % 2 == 0
        registered = RegisterOutput(
            model_uri="",
            name="shop_churn",
            **({"version": "7", "alias": "challenger"} if passed else {}),
            checks=[
                GateCheck(passed=True, reason="Beats the baseline."),
                GateCheck(passed=passed, reason="In Oslo."),
            ],
        )
        evaluated = PartialEvaluateOutput(
            metric="auc", evaluation={"overall": {"metrics": {"auc": {"value": 0.8125}}}}
        )
        if state == "finished":
            for output in (evaluated, registered):
                catalog.steps.create_step(make_run_id(number), output, fingerprint="", seconds=0)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("projects")
    for name in ("shop", "new", "unseen"):
        (root / name / "experiments").mkdir(parents=True)
        (root / name / "stratagem.yaml").write_text(PROJECT.format(name=name))
        for experiment in ("churn", "upsell"):
            label = "label: {source: visits, agg: any, horizon: 7d}"
            (root / name / f"experiments/{experiment}.yaml").write_text(label)
    (root / "dags.py").write_text(DAG_FILE)
    populate_catalog(Workspace(root / "shop"))
    return root


@pytest.fixture(scope="module")
def get_page(root):
    assert os.environ["AIRFLOW_HOME"] in settings.SQL_ALCHEMY_CONN
    initdb()
    with create_session() as session:
        session.merge(DagBundleModel(name="dags-folder"))
    sync_bag_to_db(DagBag(root / "dags.py", bundle_path=root, bundle_name="dags-folder"), "dags-folder", None)
    shutil.rmtree(root / "unseen")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(airflow_app, "get_auth_manager_cls", lambda: PatternAuthManager)
        client = TestClient(airflow_app.create_app("core"))

        def get_page(path, dag_pattern=".*"):
            user = SimpleAuthManagerUser(username=dag_pattern or "", role="viewer")
            token = airflow_app.get_auth_manager().generate_jwt(user)
            headers = {"Authorization": f"Bearer {token}"} if dag_pattern else {}
            return client.get(f"/stratagem{path}", headers=headers)

        yield get_page


def get_visible_text(response):
    assert response.status_code == 200
    return " ".join(re.sub(r"(?s)<(style|script)\b.*?</\1>|<[^>]*>", " ", response.text).split())


def test_every_route_needs_the_login(get_page):
    paths = [
        route.path.format(name="shop", experiment="churn", run_id=make_run_id(0)) for route in app.routes
    ]
    assert len(paths) == 4
    for path in paths:
        response = get_page(path, dag_pattern=None)
        assert response.status_code == 401
        assert "shop" not in response.text


def test_a_user_sees_only_what_belongs_to_their_dags(get_page):
    assert "No project yet" in get_visible_text(get_page("/", "other"))
    assert get_page("/projects/shop", "new_.*").status_code == 404
    assert "shop" not in get_visible_text(get_page("/", "new_.*"))
    text = get_visible_text(get_page("/projects/shop", "shop_upsell"))
    assert "upsell" in text
    assert not any(hidden in text for hidden in ("churn", "visits", "active"))
    for path in ("experiments/churn", f"runs/{make_run_id(0)}/report"):
        assert "may not read" in get_page(f"/projects/shop/{path}", "shop_(upsell|facts|cohorts)").text


def test_a_source_shows_its_freshness_with_late_and_dropped_rows(get_page):
    text = get_visible_text(get_page("/projects/shop"))
    assert (
        f"visits 3 days behind {TODAY - timedelta(3)} 406,829 +12 42 0 135,080 77 calls Not captured" in text
    )


def test_a_cohort_shows_a_year_of_size_mix_and_turnover(get_page):
    text = get_visible_text(get_page("/projects/shop"))
    assert "1,399 members on 2025-02-03" in text
    assert "2025-02-03: 9 joined and 8 left since 2025-02-02" in text
    assert "35.7%, Oslo 21.4%" in text
    assert "2024-02-04: 1,034 members" in text
    assert "2024-02-03:" not in text


def test_runs_show_their_gate_results_and_links(get_page, monkeypatch):
    monkeypatch.setenv("STRATAGEM_MLFLOW_UI", "http://127.0.0.1:5000")
    page = get_page("/projects/shop")
    assert re.search(
        "All 120 runs.* Running .* Failed no column .* Rejected auc 0.8125 In Oslo. Report MLflow Tasks "
        ".* Passed v7 auc 0.8125 Beats the baseline. In Oslo.",
        get_visible_text(page),
    )
    assert 'href="/dags/shop_churn/runs/by%20hand%2F1"' in page.text
    assert f'href="http://127.0.0.1:5000/#/runs/{make_run_id(119)}' in page.text
    last_page_text = get_visible_text(get_page("/projects/shop/experiments/churn?page=3"))
    assert last_page_text.endswith("Newer 101 to 120 of 120")
    assert "No report yet" in get_page(f"/projects/shop/runs/{make_run_id(119)}/report").text


def test_displayed_alias_comes_from_the_registry(get_page, root):
    client = Workspace(root / "shop").tracker.initialize()
    client.create_registered_model("shop_churn")
    version = client.create_model_version("shop_churn", "model", make_run_id(116)).version
    client.set_registered_model_alias("shop_churn", "champion", version)
    text = get_visible_text(get_page("/projects/shop"))
    client.delete_registered_model("shop_churn")
    assert "Champion v7" in text
    assert "Challenger" not in text


def test_user_data_is_html_escaped(get_page):
    html = get_page("/projects/shop").text
    assert "<code>&lt;script&gt;alert(1)" in html
    assert "</i>&lt;script&gt;alert(1)" in html
    assert (html.count("<script"), html.count("'<b>'")) == (1, 0)


def test_new_project_shows_next_steps_and_creates_no_files(get_page, root):
    text = get_visible_text(get_page("/projects/new"))
    assert all(hint in text for hint in ("stratagem snapshot", "No snapshot yet", "stratagem run churn"))
    assert "no runs" in get_visible_text(get_page("/projects/new/experiments/churn"))
    assert not (root / "new/.stratagem").exists()


def test_unreadable_project_directory_gives_503_with_the_cause(get_page, root):
    page = get_page("/projects/unseen")
    assert page.status_code == 503
    assert f"There is no stratagem.yaml in {root / 'unseen'}" in page.text


def test_a_catalog_in_postgresql_gives_the_same_page(get_page, root, postgres, monkeypatch):
    sqlite_text = get_visible_text(get_page("/projects/shop"))
    with sa.create_engine(postgres, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as server:
        server.exec_driver_sql("CREATE DATABASE page")
    monkeypatch.setenv("STRATAGEM_DATABASE", f"{postgres.rpartition('/')[0]}/page")
    populate_catalog(Workspace(root / "shop"))
    assert get_visible_text(get_page("/projects/shop")) == sqlite_text
