"""Prints headings and key-value lists that wrap to the terminal's width."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stratagem.cli.output import console, escape_terminal_text


def print_heading(title: str, subtitle: str = "") -> None:
    console.print()
    console.print(
        Text.assemble(
            (escape_terminal_text(title), "bold"), (f"  {escape_terminal_text(subtitle)}".rstrip(), "dim")
        )
    )


def print_engine(result: Mapping[str, Any]) -> None:
    """Print why the command used Spark, if `result` says that it did."""
    if result.get("engine") == "spark":
        console.print(f"Spark is used, because {escape_terminal_text(result['engine_reason'])}.", style="dim")


def print_key_values(rows: Iterable[tuple[str, str | tuple[str, str] | None]]) -> None:
    """Print each name beside its value, which is a string or a (value, remark) pair. Skip empty values."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True, min_width=5)
    table.add_column(overflow="fold")
    for name, value in rows:
        if isinstance(value, tuple):
            table.add_row(
                name,
                Text.assemble((escape_terminal_text(value[0]), "cyan"), " ", escape_terminal_text(value[1])),
            )
        elif value:
            table.add_row(name, Text(escape_terminal_text(value)))
    console.print(Padding(table, (0, 0, 0, 2), expand=False), soft_wrap=False)
