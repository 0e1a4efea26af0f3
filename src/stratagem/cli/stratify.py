"""The `stratify` command, which samples a file without a project."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.output import JsonOption, console, print_result, report_progress_and_errors


def stratify(
    file: Annotated[
        str, typer.Argument(help="CSV, Excel, Parquet or JSON Lines: a file, directory or glob.")
    ],
    rules: Annotated[Path, typer.Option(metavar="FILE", help="A `stratify` block in YAML.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sample: a .csv, .tsv or .parquet file.")],
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Fixes a row's rank. By default all columns do. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Sample a file by a set of rules, with no project.

    The sample is the largest that meets the rules exactly, and has weights.
    """
    with report_progress_and_errors(as_json):
        from stratagem.workflows.stratify_file import stratify_file

        report = stratify_file(file, rules, out, key or [])
    result = {**report.to_dict(), "out": str(out)}
    print_result(result, as_json, lambda _: console.print(f"{report}\nWrote {out}."))
