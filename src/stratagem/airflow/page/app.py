"""The routes of the Stratagem page. Each requires an Airflow login, and shows only data of DAGs that the user may
read.
"""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Annotated, Any

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.listeners.listener import get_listener_manager
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from stratagem.airflow import listener, urls
from stratagem.airflow.page.charts import build_cohort_charts
from stratagem.airflow.projects import DeployedProject, find_projects
from stratagem.errors import InputError
from stratagem.workflows import overview
from stratagem.workflows.experiment import links
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

RECENT_RUN_COUNT, RUNS_PER_PAGE = 5, 50

_NO_SCRIPTS_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {
    "urls": urls,
    "build_cohort_charts": build_cohort_charts,
    "get_mlflow_url": links.get_run_url,
}
_templates.filters["format_integer"] = "{:,}".format


def _find_visible_projects(user: GetUserDep) -> dict[str, DeployedProject]:
    with create_session() as session:
        return find_projects(session, get_auth_manager().get_authorized_dag_ids(user=user, session=session))


Projects = Annotated[dict[str, DeployedProject], Depends(_find_visible_projects)]


@asynccontextmanager
async def _register_listener(_app: FastAPI) -> AsyncIterator[None]:
    get_listener_manager().add_listener(listener)
    yield


app = FastAPI(dependencies=[Depends(_find_visible_projects)], lifespan=_register_listener, openapi_url=None)


@app.get("/")
def show_first_project(projects: Projects) -> HTMLResponse:
    if not projects:
        return _render_notice(
            "No project yet",
            "A project shows here once a DAG file calls `build_dags`, if you may read its DAGs.",
        )
    return show_project(min(projects), projects)


@app.get("/projects/{name}")
def show_project(name: str, projects: Projects) -> HTMLResponse:
    with _open_project(projects, name) as (project, workspace):
        spec, has_catalog = workspace.project.spec, overview.has_catalog(workspace)
        sources = spec.captured_sources if "facts" in project.daily_dag_ids else []
        cohorts = spec.cohorts if "cohorts" in project.daily_dag_ids else {}
        run_counts = overview.count_runs_by_experiment(workspace) if has_catalog else {}
        return _render_page(
            "project.html",
            projects=projects,
            project=project,
            spec=spec,
            sources={
                source: has_catalog and overview.get_source_state(workspace, source) for source in sources
            },
            cohorts={
                cohort: has_catalog and overview.get_cohort_history(workspace, cohort) for cohort in cohorts
            },
            run_counts=run_counts,
            runs={
                experiment: overview.list_run_states(workspace, experiment, RECENT_RUN_COUNT)
                if experiment in run_counts
                else []
                for experiment in project.experiment_dag_ids
            },
        )


@app.get("/projects/{name}/experiments/{experiment}")
def show_experiment(
    name: str, experiment: str, projects: Projects, page: Annotated[int, Query(ge=1, le=1_000_000)] = 1
) -> HTMLResponse:
    with _open_project(projects, name) as (project, workspace):
        if experiment not in project.experiment_dag_ids:
            raise _build_not_found_error("experiment")
        offset = (page - 1) * RUNS_PER_PAGE
        run_count = (
            overview.count_runs_by_experiment(workspace).get(experiment, 0)
            if overview.has_catalog(workspace)
            else 0
        )
        runs = overview.list_run_states(workspace, experiment, RUNS_PER_PAGE, offset) if run_count else []
        values = {
            "experiment": experiment,
            "runs": runs,
            "run_count": run_count,
            "offset": offset,
            "page": page,
        }
        return _render_page("experiment.html", 200, projects=projects, project=project, **values)


@app.get("/projects/{name}/runs/{run_id}/report")
def show_report(name: str, run_id: str, projects: Projects) -> HTMLResponse:
    from stratagem.workflows.experiment.report import read_report

    with _open_project(projects, name) as (project, workspace):
        experiment = overview.has_catalog(workspace) and overview.find_experiment_name(workspace, run_id)
        if experiment not in project.experiment_dag_ids:
            raise _build_not_found_error("run")
        try:
            html = read_report(Run.open(workspace, run_id))
        except InputError:
            return _render_notice(
                "No report yet", "A run has one once its last step, `register`, has finished.", 404
            )
        return HTMLResponse(html, headers=_build_headers(_NO_SCRIPTS_POLICY))


@contextmanager
def _open_project(
    projects: dict[str, DeployedProject], name: str
) -> Iterator[tuple[DeployedProject, Workspace]]:
    """Yield the project `name` and its workspace, without creating a catalog that does not exist yet."""
    if name not in projects:
        raise _build_not_found_error("project")
    try:
        workspace = Workspace(projects[name].directory)
        if not overview.has_catalog(workspace):
            yield projects[name], workspace
            return
        with closing(workspace.catalog):
            yield projects[name], workspace
    except (InputError, OSError) as error:
        raise _UnreadableProjectError(projects, name, str(error)) from None


class _UnreadableProjectError(Exception):
    """The API server lacks files or environment variables that the workers have."""


@app.exception_handler(_UnreadableProjectError)
def _handle_unreadable_project(_request: Request, error: _UnreadableProjectError) -> HTMLResponse:
    projects, name, cause = error.args
    return _render_page("unreadable.html", 503, projects=projects, project=projects[name], cause=cause)


def _build_not_found_error(resource_type: str) -> HTTPException:
    return HTTPException(404, f"There is no such {resource_type}, or you may not read its DAG.")


@app.exception_handler(HTTPException)
def _handle_http_error(_request: Request, error: HTTPException) -> HTMLResponse:
    if error.status_code in (401, 403):
        return _render_notice(
            "Sign in first", "This page is for those who are signed in to Airflow.", error.status_code
        )
    return _render_notice("Nothing here", error.detail, error.status_code)


def _render_notice(title: str, text: str, status: int = 200) -> HTMLResponse:
    return _render_page("notice.html", status, title=title, text=text, signed_out=status in (401, 403))


def _render_page(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    nonce = secrets.token_urlsafe()
    html = _templates.get_template(template).render(nonce=nonce, root=urls.get_root_path(), **values)
    return HTMLResponse(html, status, _build_headers(f"{_NO_SCRIPTS_POLICY}; script-src 'nonce-{nonce}'"))


def _build_headers(content_security_policy: str) -> dict[str, str]:
    return {"Content-Security-Policy": content_security_policy, "Cache-Control": "no-store"}
