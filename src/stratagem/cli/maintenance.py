"""The `forget`, `prune` and `repair` commands, which print a plan and ask for confirmation."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.filesize import decimal

from stratagem.cli.output import (
    JsonOption,
    console,
    escape_terminal_text,
    print_result,
    report_progress_and_errors,
    stderr_console,
)
from stratagem.errors import InputError
from stratagem.reporting.numbers import format_count

_YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
_Result = dict[str, Any]


def forget(
    context: typer.Context,
    users: Annotated[
        list[str], typer.Argument(metavar="USER...", help="Their ids, as the sources give them.")
    ],
    drop_unmatched: Annotated[
        bool,
        typer.Option(
            "--drop-unmatched", help="Delete older versions in which the users cannot be identified."
        ),
    ] = False,
    yes: _YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Erase users from the store, and exclude them from future captures."""
    with report_progress_and_errors(as_json):
        from stratagem.workflows.maintenance.forget import forget_users
        from stratagem.workspace import Workspace

        workspace = Workspace(context.obj)

    def forget_with_fallback(*, dry_run: bool = False) -> _Result:
        return workspace.run_with_fallback(
            partial(forget_users, workspace, users, drop_unmatched=drop_unmatched, dry_run=dry_run)
        )

    _confirm_and_run(forget_with_fallback, _print_forget_result, yes, as_json)


def prune(
    context: typer.Context,
    keep: Annotated[str, typer.Option(metavar="AGE", help="Runs younger than this keep their data.")] = "90d",
    yes: _YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Free old runs' data, and abandoned files.

    Data that a registered model or a running job needs is kept.
    """
    with report_progress_and_errors(as_json):
        from stratagem.spec.time import parse_age_argument
        from stratagem.workflows.maintenance.prune import prune_store
        from stratagem.workspace import Workspace

        operation = partial(prune_store, Workspace(context.obj), parse_age_argument(keep))
    _confirm_and_run(operation, _print_prune_result, yes, as_json)


def repair(
    context: typer.Context,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Make this catalog the only owner of the store.")
    ] = False,
    yes: _YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Continue after files of the store, or its catalog, were lost.

    It deletes no file. A model whose files are lost loses its alias.
    """
    with report_progress_and_errors(as_json):
        from stratagem.workflows.maintenance.repair import repair_store
        from stratagem.workspace import Workspace

        operation = partial(repair_store, Workspace(context.obj), take_over=take_over)
    # Without `--take-over` there is nothing to confirm: restoring the files and `promote` undo a repair.
    _confirm_and_run(operation, _print_repair_result, yes or not take_over, as_json)


def _confirm_and_run(
    operation: Callable[..., _Result],
    print_report: Callable[[Console, _Result, bool], bool],
    yes: bool,
    as_json: bool,
) -> None:
    """Print the plan of `operation`, ask for confirmation, run it and print its result.

    Args:
        operation: The workflow. With `dry_run=True`, it returns its plan and changes nothing.
        print_report: Prints a plan, or a result if its last argument is true. Returns whether the plan needs
            confirmation.
        yes: Whether to skip the plan and the confirmation.
        as_json: Whether to print the result as JSON.
    """
    if not yes:
        with report_progress_and_errors(as_json):
            plan = operation(dry_run=True)
        if print_report(stderr_console, plan, False) and not _confirm_deletion():
            with report_progress_and_errors(as_json):
                raise InputError("Nothing was deleted. Answer y, or add --yes.")
    with report_progress_and_errors(as_json):
        result = operation()
    print_result(result, as_json, lambda _: print_report(console, result, True))


def _confirm_deletion() -> bool:
    stderr_console.print("This cannot be undone. Continue? [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _print_forget_result(output: Console, result: _Result, is_applied: bool) -> bool:
    rows = ", ".join(f"{count:,} in {category}" for category, count in result["rows"].items()) or "none"
    output.print(
        f"Rows {'erased' if is_applied else 'to erase'} for {format_count(len(result['users']), 'user')}: {rows}."
    )
    if unknown_ids := result["not_found"]:
        output.print(f"Not in the store, but kept out from now on: {_format_ids(unknown_ids)}")
    for entry in result["unmatched"]:
        versions = ", ".join(
            f"{version['id'][:8]} (up to {version['frontier']})" for version in entry["versions"]
        )
        subject = f"`{entry['source']}`, version {versions}" if versions else f"a copy of `{entry['source']}`"
        outcome = (
            entry["remedy"]
            or f"{'Deleted' if is_applied else 'To delete'}, with its snapshots, data sets and scores."
        )
        users = _format_ids(entry["users"])
        output.print(
            f"Could not be matched in {subject}, which has other ids: {users}. {outcome}", style="yellow"
        )
    if shared_ids := result["shared"]:
        output.print(
            f"Under another `user`, these share an id with other users, whose facts stay: {_format_ids(shared_ids)}"
        )
    if ambiguous_ids := result["ambiguous"]:
        output.print(
            f"Under another `user`, these ids name other users, whose rows stay: {_format_ids(ambiguous_ids)}"
        )
    if result["abandoned"]:
        output.print(f"Abandoned directories, which are deleted entirely: {result['abandoned']:,}.")
    if run_ids := result["replays"]:
        output.print(
            f"The replay of {format_count(len(run_ids), 'run')} may differ. Models stay as they were trained."
        )
    return True


def _format_ids(ids: list[str]) -> str:
    return escape_terminal_text(", ".join(ids[:20]) + ", …" * (len(ids) > 20))


def _print_repair_result(output: Console, result: _Result, is_applied: bool) -> bool:
    lines = []
    if missing_counts := ", ".join(
        f"{count:,} of {category}" for category, count in result["missing"].items()
    ):
        lines.append(f"Directories {'recorded' if is_applied else 'to record'} as lost: {missing_counts}.")
    if result["new_catalog"]:
        lines.append("The project continues with an empty catalog.")
    if result["take_over"]:
        lines.append(
            f"This catalog {'is' if is_applied else 'becomes'} the only owner of {result['store']}. "
            "`prune` and `forget` delete the files there that only another catalog refers to."
        )
    if sources := ", ".join(f"`{name}`" for name in result["sources"]):
        lines.append(f"The facts of {sources} are missing. Run `stratagem snapshot --rebuild`.")
    lines += [
        f"The {lost_alias['alias']} of `{lost_alias['experiment']}` is lost. "
        f"Run `stratagem run {lost_alias['experiment']}`."
        for lost_alias in result["aliases"]
    ]
    if result["conflict"]:
        lines.append(result["conflict"])
    output.print(escape_terminal_text("\n".join(lines) or "Nothing needs repair."))
    return True


def _print_prune_result(output: Console, result: _Result, is_applied: bool) -> bool:
    for run_id, reason in result["spared"].items():
        output.print(f"Run {run_id[:8]} is {reason}, and stays.", style="dim")
    if run_ids := result["runs"]:
        short_ids = ", ".join(run_id[:8] for run_id in run_ids)
        output.print(
            f"{format_count(len(run_ids), 'run')} {'can' if is_applied else 'could'} no longer be replayed: "
            f"{short_ids}."
        )
    sizes = ", ".join(f"{decimal(size)} of {category}" for category, size in result["bytes"].items())
    if sizes or is_applied:
        output.print(f"{'Freed' if is_applied else 'To free'}: {sizes or 'nothing'}.")
    return bool(run_ids or sizes)
