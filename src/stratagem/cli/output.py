"""Output shared by all commands: results go to standard output, and progress and errors to standard error."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from stratagem.cli.progress_bars import show_progress_bars, suppress_progress_bars
from stratagem.errors import InputError, ValidationIssue, describe_transient_error, is_interruption
from stratagem.text import sanitize_line

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

# Markup is disabled, so that user data is printed literally.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_printed_issues: ContextVar[set[ValidationIssue]] = ContextVar("printed_issues")


def print_result(result: Mapping[str, Any], as_json: bool, print_text: Callable[[Any], object]) -> None:
    """Print `result` as JSON if `as_json`, and otherwise with `print_text`."""
    if as_json:
        print(json.dumps(result, indent=2, default=str), flush=True)
    else:
        print_text(result)


def escape_terminal_text(text: str) -> str:
    """Replace control characters other than newlines, so that user data cannot control the terminal."""
    return "\n".join(map(sanitize_line, text.split("\n")))


def print_issues(issues: Iterable[ValidationIssue]) -> None:
    """Print the issues that the current command has not printed yet."""
    printed = _printed_issues.get()
    with suppress_progress_bars():
        for issue in issues:
            if issue in printed:
                continue
            location = escape_terminal_text(issue.format_location())
            message = escape_terminal_text(issue.message)
            stderr_console.print(Text.assemble((location, "bold red"), (message, "" if location else "red")))
            printed.add(issue)


class _WarningPrinter(logging.Handler):
    """Prints each distinct warning once per command."""

    def emit(self, record: logging.LogRecord) -> None:
        warning, printed = ValidationIssue(record.getMessage()), _printed_issues.get(set())
        if warning not in printed:
            printed.add(warning)
            with suppress_progress_bars():
                stderr_console.print(escape_terminal_text(warning.message), style="yellow")


logging.getLogger("stratagem.catalog.integrity").addHandler(_WarningPrinter())


@contextmanager
def report_progress_and_errors(as_json: bool) -> Iterator[None]:
    """Show the block's progress, and convert known errors to a message and an exit status.

    The status is 2 for an `InputError`, 130 for an interruption and 1 for a transient failure. Other exceptions
    propagate. If `as_json`, every error is also printed as a JSON object.
    """

    def print_json_error(error: str, **details: Any) -> None:
        if as_json:
            print(json.dumps({"error": error, **details}, indent=2))

    _printed_issues.set(set())
    try:
        with show_progress_bars():
            yield
    except BaseException as error:
        if is_interruption(error):
            stderr_console.print("Interrupted.", style="yellow")
            print_json_error("Interrupted.")
            raise typer.Exit(130) from None
        if isinstance(error, InputError):
            print_issues(error.mistakes)
            print_json_error(str(error), mistakes=[issue.to_dict() for issue in error.mistakes])
            raise typer.Exit(2) from None
        if (cause := describe_transient_error(error)) and not logging.getLogger("stratagem").isEnabledFor(
            logging.DEBUG
        ):
            stderr_console.print(cause, style="red")
            print_json_error(cause)
            raise typer.Exit(1) from None
        print_json_error(f"{type(error).__name__}: {error}")
        raise
