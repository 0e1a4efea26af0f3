"""The `compare`, `score`, `promote` and `demote` commands, which use trained models."""

from pathlib import Path
from typing import Annotated

import typer

from stratagem.cli.output import JsonOption, console, print_result, report_progress_and_errors

_ExperimentArgument = Annotated[
    str, typer.Argument(help="The experiment: a file in experiments/, without its extension.")
]


def compare(
    context: typer.Context,
    first: Annotated[str, typer.Argument(help="A run's id or the start of it; or, alone, an experiment.")],
    second: Annotated[str | None, typer.Argument(help="The other run.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two runs' definitions and metrics.

    The metrics are paired, on test examples that neither model trained on.
    Given an experiment, it compares the champion with the challenger.
    """
    with report_progress_and_errors(as_json):
        from stratagem.cli.views import print_comparison
        from stratagem.workflows.candidates import get_aliased_run_ids
        from stratagem.workflows.compare import compare_runs
        from stratagem.workspace import Workspace

        workspace = Workspace(context.obj)
        result = compare_runs(
            workspace, *((first, second) if second else get_aliased_run_ids(workspace, first))
        )
    print_result(result, as_json, print_comparison)


def score(
    context: typer.Context,
    name: _ExperimentArgument,
    day: Annotated[
        str | None, typer.Option("--day", metavar="DAY", help="By default, the latest day captured.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the scores to this CSV or Parquet file.")
    ] = None,
    features: Annotated[bool, typer.Option("--with-features", help="Add each user's features.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Score every user with the champion.

    If the experiment has an A/B test, a share of them is scored by its challenger.
    """
    with report_progress_and_errors(as_json):
        from stratagem.cli.views import print_scores
        from stratagem.spec.time import parse_date_argument
        from stratagem.storage.export import ExportFile
        from stratagem.workflows.score import score_population
        from stratagem.workflows.score_file import check_destination, write_scores
        from stratagem.workspace import Workspace

        workspace = Workspace(context.obj)
        if out:
            check_destination(workspace, ExportFile(out))
        scored_day = parse_date_argument(day) if day else None
        workspace.select_engine(workspace.project.spec.reference_sources)
        score_record = workspace.run_with_fallback(
            lambda: score_population(workspace, name, scored_day, include_features=features)
        )
        if out:
            write_scores(workspace.store, score_record, ExportFile(out))
    result = score_record.model_dump(mode="json", include={"experiment", "day", "versions", "users", "note"})
    output_paths = {"scores": workspace.store.get_uri(score_record.table.path), "out": out and out.absolute()}
    print_result(result | output_paths | workspace.engine_choice.to_dict(), as_json, print_scores)


def promote(
    context: typer.Context,
    name: _ExperimentArgument,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="Promote this version instead, as to undo a promotion.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make the experiment's challenger its champion."""
    with report_progress_and_errors(as_json):
        from stratagem.workflows.promote import promote_version
        from stratagem.workspace import Workspace

        result = promote_version(Workspace(context.obj), name, version)
    replacement_note = f", in place of version {result['previous']}" * (
        result["previous"] not in (None, result["champion"])
    )
    message = f"Version {result['champion']} is the champion of {result['name']}{replacement_note}."
    print_result(result, as_json, lambda _: console.print(message))


def demote(context: typer.Context, name: _ExperimentArgument, as_json: JsonOption = False) -> None:
    """Remove the experiment's champion.

    Its version stays registered. Nothing is scored until a run passes the gate or a version is promoted.
    """
    with report_progress_and_errors(as_json):
        from stratagem.workflows.promote import demote_champion
        from stratagem.workspace import Workspace

        result = demote_champion(Workspace(context.obj), name)
    message = (
        f"Version {result['previous']} is no longer the champion of {result['name']}. The next model that passes the "
        f"gate becomes champion. To undo this, run `stratagem promote {name} --version {result['previous']}`."
    )
    print_result(result, as_json, lambda _: console.print(message))
