"""The `init` and `schema` commands, which set up a project."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stratagem.cli.demo import GENERATE_EVENTS_TITLE
from stratagem.cli.output import (
    JsonOption,
    console,
    escape_terminal_text,
    print_result,
    report_progress_and_errors,
    stderr_console,
)
from stratagem.cli.progress_bars import suppress_progress_bars
from stratagem.errors import InputError, ValidationIssue, transform_issues
from stratagem.progress import report_progress

if TYPE_CHECKING:
    from stratagem.scaffold.hints import InitHints, MissingHintError


def _make_column_option(metavar: str, help_text: str) -> Any:
    return typer.Option(
        metavar=metavar, help=help_text, show_default=False, rich_help_panel="What the columns mean"
    )


def _make_csv_option(metavar: str, help_text: str) -> Any:
    return typer.Option(
        metavar=metavar, help=help_text, rich_help_panel="CSV format, if it cannot be detected"
    )


def init(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="FILE", help="Files, directories or globs. With none, write the demo project."
        ),
    ] = None,
    user: Annotated[
        list[str] | None,
        _make_column_option("COLUMN", "Whose row it is, or `none`. Repeat for other tables."),
    ] = None,
    time: Annotated[
        list[str] | None, _make_column_option("COLUMN", "When it happened. Repeat for other tables.")
    ] = None,
    time_format: Annotated[
        str | None, _make_column_option("PATTERN", "Such as dd/MM/yyyy or epoch_millis.")
    ] = None,
    timezone: Annotated[str, _make_column_option("ZONE", "Such as Europe/London. By default, UTC.")] = "UTC",
    label: Annotated[
        str | None, _make_column_option("COLUMN", "What to predict. By default, who comes back.")
    ] = None,
    horizon: Annotated[
        str | None, _make_column_option("SPAN", "How long a label takes to be known, as in 30d.")
    ] = None,
    columns: Annotated[str | None, _make_csv_option("A,B,C", "The names, for a file with no header.")] = None,
    delimiter: Annotated[str | None, _make_csv_option("MARK", "One character, tab or whitespace.")] = None,
    decimal: Annotated[str | None, _make_csv_option("MARK", "A point or a comma.")] = None,
    comment: Annotated[str | None, _make_csv_option("MARK", "Skip the lines that start with it.")] = None,
    encoding: Annotated[str | None, _make_csv_option("NAME", "Such as cp1252. By default, UTF-8.")] = None,
    nulls: Annotated[
        list[str] | None, _make_csv_option("TEXT", "Another spelling of null. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Generate a runnable project from your files."""
    directory = Path(context.obj or "").expanduser().resolve()
    with report_progress_and_errors(as_json):
        from stratagem.scaffold.hints import InitHints, to_cli_flag
        from stratagem.scaffold.writing import require_paths_absent
        from stratagem.spec.project import ProjectSpec
        from stratagem.spec.source import FormatSpec
        from stratagem.spec.validation import validate_spec

        csv_options = {"delimiter": delimiter, "decimal": decimal, "comment": comment, "encoding": encoding}
        format_options = {
            "columns": columns and [name.strip() for name in columns.split(",")],
            "nulls": nulls or (),
        }
        with transform_issues(
            lambda issue: ValidationIssue(issue.parts, place=to_cli_flag(str(issue.key[-1])))
        ):
            validate_spec(ProjectSpec, {"name": "a", "timezone": timezone, "sources": {"a": {"path": "a"}}})
            format_spec = validate_spec(FormatSpec, format_options | {"csv": csv_options})
        hints = InitHints(
            tuple(user or ()), tuple(time or ()), time_format, label, horizon, timezone, format_spec
        )
        require_paths_absent(directory)
        if paths:
            result = _init_from_files(
                paths,
                hints,
                directory,
                is_interactive=sys.stdin.isatty() and stderr_console.is_terminal and not as_json,
            )
        elif hints == InitHints():
            result = _init_demo_project(directory)
        else:
            raise InputError("These options require input files: stratagem init FILE ...")
    command_prefix = ["stratagem", *(["--project", str(context.obj)] if directory != Path.cwd() else [])]
    print_result(
        {"project": directory, **result, "command": shlex.join(command_prefix)}, as_json, _print_init_result
    )


def _init_from_files(
    paths: list[str], hints: InitHints, directory: Path, *, is_interactive: bool
) -> dict[str, Any]:
    """Generate and write a project for `paths`, prompting for missing hints if `is_interactive`."""
    from stratagem.scaffold.hints import MissingHintError, rewrite_errors_for_cli

    with rewrite_errors_for_cli():
        with report_progress("Reading the files"):
            from stratagem.scaffold.draft import generate_project
            from stratagem.scaffold.tables import read_tables
            from stratagem.scaffold.writing import write_new_project

            tables = read_tables(paths, hints.format_spec, directory)
        while True:
            try:
                draft = generate_project(tables, hints, directory)
                break
            except MissingHintError as error:
                if not is_interactive:
                    raise
                with suppress_progress_bars():
                    hints = hints.with_answer(error.hint_name, _request_answer(error))
    with write_new_project(directory, draft.files) as written_files:
        return draft.summary | {"written": written_files}


def _request_answer(error: MissingHintError) -> str:
    """Prompt for the hint that `error` asks for. Raise `error` if standard input is closed."""
    from rich.prompt import Prompt
    from rich.text import Text

    stderr_console.print(f"\n{escape_terminal_text(error.finding)}", soft_wrap=False)
    stderr_console.print(escape_terminal_text(error.question), style="bold", soft_wrap=False)
    choices_by_number = {str(number): choice for number, choice in enumerate(error.choices, 1)}
    for number, choice in choices_by_number.items():
        stderr_console.print(Text.assemble((f"{number:>3}  ", "cyan"), escape_terminal_text(choice)))
    try:
        while not (
            answer := Prompt.ask(
                "Number or name" if choices_by_number else "Answer", console=stderr_console
            ).strip()
        ):
            pass
    except EOFError:
        raise error from None
    return choices_by_number.get(answer, answer)


def _init_demo_project(directory: Path) -> dict[str, Any]:
    from stratagem.demo.files import DEMO_EXPERIMENT, read_demo_definitions, write_events
    from stratagem.scaffold.writing import write_new_project
    from stratagem.spec.time import get_today

    with (
        write_new_project(directory, read_demo_definitions(), data_directory="data") as written_files,
        report_progress(GENERATE_EVENTS_TITLE),
    ):
        write_events(directory, get_today("UTC"))
    question = "Which active members of a streaming service will play nothing in the next two weeks?"
    return {
        "sources": [],
        "experiment": DEMO_EXPERIMENT,
        "question": question,
        "written": [*written_files, "data/"],
    }


def _print_init_result(result: Mapping[str, Any]) -> None:
    from stratagem.cli.layout import print_heading, print_key_values

    for source in result["sources"]:
        file_count_text = f" in {source['files']:,} files" * (source["files"] > 1)
        row_count_text = f"{source['rows_read']:,} rows"
        print_heading(
            f"Source {source['name']}",
            row_count_text + file_count_text if source["read_whole"] else f"judged by {row_count_text}",
        )
        print_key_values(
            [(role, (source[role], f"({reason})")) for role, reason in source["why"].items()]
            + [("note", source["note"])]
        )
    print_heading(f"Experiment {result['experiment']}")
    split_descriptions = {
        "time": "the last fifth of the time",
        "users": "a fifth of the users",
        "rows": "a fifth of the rows",
    }
    print_key_values(
        [
            ("asks", result["question"]),
            ("sees", ", ".join(result.get("context", ()))),
            ("test", split_descriptions.get(result.get("split", ""))),
            *(("skips", (name, f"({reason})")) for name, reason in result.get("excluded", {}).items()),
        ]
    )
    print_heading("Written", f"to {result['project']}")
    console.print("  " + "  ".join(name for name in result["written"] if not name.startswith(".")))
    print_heading("Next")
    console.print(f"  {result['command']} run {result['experiment']}")
    console.print(f"  {result['command']} up   # the same in Airflow, with MLflow beside it")


def schema(context: typer.Context, as_json: JsonOption = False) -> None:
    """Write the JSON Schemas that editors complete from."""
    with report_progress_and_errors(as_json):
        from stratagem.scaffold.writing import write_schemas
        from stratagem.spec.files import find_project

        written_files = write_schemas(find_project(context.obj))

    def print_text(_: Any) -> None:
        console.print(f"Wrote {', '.join(path.name for path in written_files)} to {written_files[0].parent}.")
        console.print("\nAn editor finds them by a first line in stratagem.yaml, and in each experiment:")
        console.print("  # yaml-language-server: $schema=.schemas/stratagem.json")
        console.print("  # yaml-language-server: $schema=../.schemas/experiment.json")

    print_result({"written": written_files}, as_json, print_text)
