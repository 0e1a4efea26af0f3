"""The `demo` command."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from stratagem.cli.output import JsonOption, console, print_result, report_progress_and_errors, stderr_console
from stratagem.cli.up import (
    get_access_details,
    open_services_scope,
    print_access_details,
    wait_until_interrupted,
)
from stratagem.progress import report_progress

GENERATE_EVENTS_TITLE = "Generating sign-ups, plays and searches"


def demo(
    context: typer.Context,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only write some of the events to this new file.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Take generated events through Airflow to a model."""
    if csv:
        with report_progress_and_errors(as_json):
            from stratagem.demo.files import write_plays

            row_count = write_plays(csv)
        print_result(
            {"out": csv, "rows": row_count},
            as_json,
            lambda _: console.print(f"Wrote {row_count:,} plays to {csv}."),
        )
        return
    with open_services_scope() as exit_stack:
        with report_progress_and_errors(as_json):
            from stratagem.demo.files import DEMO_EXPERIMENT, ensure_demo_directory, write_events
            from stratagem.demo.runner import DemoRunner
            from stratagem.services import run_services
            from stratagem.spec.files import load_experiment
            from stratagem.spec.time import get_today
            from stratagem.workspace import Workspace

            workspace = Workspace(ensure_demo_directory(context.obj))
            project, day = workspace.project.spec, get_today(workspace.project.spec.timezone)
            # Validate an edited experiment now, instead of in a failing Airflow task.
            load_experiment(workspace.directory, project, DEMO_EXPERIMENT)
            with report_progress(GENERATE_EVENTS_TITLE):
                write_events(workspace.directory, day)
            stack = exit_stack.enter_context(run_services(workspace))
            runner = DemoRunner(stack, workspace)
            runner.run_snapshot(day)
            result = runner.run_experiment(DEMO_EXPERIMENT)
        print_result(
            result | get_access_details(stack) | {"project": workspace.directory}, as_json, _print_demo_result
        )
        if sys.stdout.isatty():
            # Keep generating events, so that the next scheduled run finds the current day's.
            wait_until_interrupted(
                stack, lambda: write_events(workspace.directory, get_today(project.timezone))
            )
        elif stack.supervisor:
            restart_command = shlex.join([sys.argv[0], "--project", str(workspace.directory), "up"])
            stderr_console.print(
                f"Stopping the services. To start them again: {restart_command}", style="dim"
            )


def _print_demo_result(result: Mapping[str, Any]) -> None:
    from stratagem.cli.views import print_run

    print_run({**result, "tracking_uri": None})
    console.print(f"Project:  {result['project']}")
    print_access_details({**result, "urls": result["pages"]})
