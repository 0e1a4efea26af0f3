"""The command-line interface. Each command parses its arguments, calls a workflow and prints the result."""

from stratagem.cli.app import main

__all__ = ["main"]
