"""The `validate`, `snapshot`, `run` and `status` commands, which need no scheduler.

Each command imports its workflow lazily, so that `--help` stays fast.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from stratagem.cli.layout import print_engine, print_key_values
from stratagem.cli.output import (
    JsonOption,
    console,
    escape_terminal_text,
    print_issues,
    print_result,
    report_progress_and_errors,
    stderr_console,
)
from stratagem.cli.progress_bars import suppress_progress_bars
from stratagem.errors import InputError


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        with suppress_progress_bars():
            stderr_console.print(escape_terminal_text(record.getMessage()), style="yellow")


@contextmanager
def _print_capture_warnings() -> Iterator[list[str]]:
    """Print the capture's warnings on standard error, and collect them in the yielded list."""
    logger, handler = logging.getLogger("stratagem.capture"), _WarningCollector()
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)


def validate(
    context: typer.Context,
    no_data: Annotated[bool, typer.Option("--no-data", help="Check the YAML alone: read no source.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Report every error at once, with its line and remedy."""
    with report_progress_and_errors(as_json):
        from stratagem.workflows.validate import validate_project

        result = validate_project(context.obj, check_data=not no_data, on_issues=print_issues)

    def print_text(_: object) -> None:
        console.print(f"No errors{' in the YAML alone' * no_data}.", style="bold green")
        print_key_values((key, ", ".join(result[key])) for key in ("sources", "cohorts", "experiments"))
        print_engine(result)

    print_result({"mistakes": [], **result}, as_json, print_text)


def snapshot(
    context: typer.Context,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DAY", help="The first day. By default, the last.")
    ] = None,
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="DAY", help="The last day. By default, the day after the newest row."),
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Read all history from the sources again, as a new version.")
    ] = False,
    confirm_loss: Annotated[
        bool,
        typer.Option("--confirm-loss", help="Let this capture drop facts that the sources no longer have."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Capture new facts, and snapshot the cohorts."""
    with report_progress_and_errors(as_json), _print_capture_warnings() as warnings:
        from stratagem.cli.views import print_status
        from stratagem.spec.time import parse_date_argument
        from stratagem.workflows.snapshot import capture_and_snapshot
        from stratagem.workflows.status import get_project_status
        from stratagem.workspace import Workspace

        workspace = Workspace(context.obj)
        days = capture_and_snapshot(
            workspace,
            parse_date_argument(start) if start else None,
            parse_date_argument(end) if end else None,
            rebuild=rebuild,
            confirm_loss=confirm_loss,
        )
        project_status = get_project_status(workspace, days[-1], include_runs=False)
    result = {"from": days[0], "to": days[-1], "warnings": warnings, **workspace.engine_choice.to_dict()}
    print_result(result | project_status, as_json, print_status)


def run(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(help="The experiment: a file in experiments/, without its extension.")
    ],
    until: Annotated[str | None, typer.Option(metavar="STEP", help="Stop after this step.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a value, as in tune.trials=20."),
    ] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="RUN", help="Rebuild an old run from its pin.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run an experiment here, with no scheduler.

    It captures the sources first if nothing has been captured.
    """
    with report_progress_and_errors(as_json), _print_capture_warnings():
        from stratagem.cli.views import print_run
        from stratagem.spec.document import parse_value
        from stratagem.workflows.experiment.runner import run_experiment
        from stratagem.workspace import Workspace

        overrides = {}
        for setting in settings or []:
            key, separator, value = setting.partition("=")
            if not (key.strip(". []") and separator):
                raise InputError(f"--set {setting}: write it as KEY=VALUE, such as tune.trials=20.")
            overrides[key.strip()] = parse_value(value)
        result = run_experiment(Workspace(context.obj), name, overrides, until=until, replay=replay)
    print_result(result, as_json, print_run)


def status(context: typer.Context, as_json: JsonOption = False) -> None:
    """Show the sources, cohorts, latest runs and scores."""
    with report_progress_and_errors(as_json):
        from stratagem.cli.views import print_status
        from stratagem.workflows.live_metrics import get_score_status
        from stratagem.workflows.status import get_project_status
        from stratagem.workspace import Workspace

        workspace = Workspace(context.obj)
        project_status = get_project_status(workspace) | {"scores": get_score_status(workspace)}
    print_result(project_status, as_json, print_status)
