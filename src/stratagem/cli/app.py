"""The `stratagem` application: its global options and its commands."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from stratagem.cli import demo, init, maintenance, models, process, stratify, up, workflows


class _HideFlagMetavarMixin:
    """Removes the `<bool>` metavar from the help of flags, which take no value."""

    def get_params(self, context: Any) -> Any:
        params = super().get_params(context)  # type: ignore[misc]
        for param in params:
            if getattr(param, "is_flag", False):
                param.metavar = ""
        return params


class _Group(_HideFlagMetavarMixin, TyperGroup): ...


class _Command(_HideFlagMetavarMixin, TyperCommand): ...


app = typer.Typer(
    cls=_Group,
    help="From raw user events to a tuned, tested and registered model.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["--help", "-h"]},
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"stratagem {version('stratagem')}")
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    project: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where stratagem.yaml is. By default here, then in dags/."),
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the logs of Spark and MLflow.")
    ] = False,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = project
    if verbose:
        process.enable_verbose_logging()


_HELP_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start": [demo.demo, init.init, workflows.validate, init.schema],
    "Train": [workflows.snapshot, workflows.run, models.compare, stratify.stratify],
    "Operate": [
        up.up,
        workflows.status,
        models.score,
        models.promote,
        models.demote,
        maintenance.forget,
        maintenance.prune,
        maintenance.repair,
    ],
}
for panel, commands in _HELP_PANELS.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=panel)(command)


def main() -> None:
    process.configure_process()
    app(prog_name="stratagem")
