"""The `up` command, and the helpers that it shares with `demo`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import typer

from stratagem.cli.output import JsonOption, console, print_result, report_progress_and_errors, stderr_console

if TYPE_CHECKING:
    from stratagem.services import ServiceStack


def up(context: typer.Context, as_json: JsonOption = False) -> None:
    """Run Airflow and MLflow for the project on loopback, until interrupted.

    A Spark server also starts if the project needs one.
    """
    with open_services_scope() as exit_stack:
        with report_progress_and_errors(as_json):
            from stratagem.services import run_services
            from stratagem.workspace import Workspace

            stack = exit_stack.enter_context(run_services(Workspace(context.obj)))
        print_result(get_access_details(stack), as_json, print_access_details)
        wait_until_interrupted(stack)


@contextmanager
def open_services_scope() -> Iterator[ExitStack]:
    """Yield an exit stack that outlives the progress bars. Print a `ServiceError` and exit with status 1."""
    from stratagem.services import ServiceError

    try:
        with ExitStack() as exit_stack:
            yield exit_stack
    except ServiceError as error:
        stderr_console.print(str(error), style="red")
        raise typer.Exit(1) from None


def get_access_details(stack: ServiceStack) -> dict[str, Any]:
    """Return the services' URLs, login and log directory, as `--json` prints them."""
    endpoints = stack.endpoints
    return {
        "urls": {"airflow": endpoints.airflow, "mlflow": endpoints.mlflow},
        "login": {"username": endpoints.username, "password": endpoints.password},
        "logs": stack.log_directory,
    }


def print_access_details(details: Mapping[str, Any]) -> None:
    from stratagem.tracking.links import MLFLOW_HOME_PAGE

    login, mlflow_url = details["login"], details["urls"]["mlflow"]
    console.print(f"\nAirflow:  {details['urls']['airflow']}")
    console.print(f"MLflow:   {mlflow_url if '#' in mlflow_url else mlflow_url + MLFLOW_HOME_PAGE}")
    console.print(f"Login:    {login['username']} / {login['password']}")
    console.print(f"Logs:     {details['logs']}\n")


def wait_until_interrupted(stack: ServiceStack, on_poll: Callable[[], None] = lambda: None) -> None:
    """Call `on_poll` every second until Ctrl-C. Return at once if another process owns the services."""
    if stack.supervisor is None:
        stderr_console.print(
            "Another command started these services. They run until it is stopped.", style="dim"
        )
        return
    with suppress(KeyboardInterrupt):
        stderr_console.print("Press Ctrl-C to stop the services.", style="dim")
        while True:
            stack.wait_and_check(1)
            on_poll()
    stderr_console.print("Stopping the services.", style="dim")
