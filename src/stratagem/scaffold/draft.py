"""Renders a new project's YAML files, with a summary of what was inferred and why."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from stratagem.scaffold.experiment import DEFAULT_TRAINING_ROWS, propose_experiment
from stratagem.scaffold.hints import InitHints
from stratagem.scaffold.paths import make_identifier
from stratagem.scaffold.sources import SourceDraft, choose_sources
from stratagem.scaffold.tables import TableSample
from stratagem.spec.files import PROJECT_FILE
from stratagem.text import sanitize_line

_YAML_KEYWORDS = ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
"""Scalars that need quotes, in YAML 1.2 or in editors that use YAML 1.1."""


@dataclass(frozen=True)
class ProjectDraft:
    """A generated project: the text of its files by relative path, and the summary that `init` prints."""

    files: dict[str, str]
    summary: dict[str, Any]


def generate_project(
    tables: Sequence[TableSample], hints: InitHints, project_directory: Path
) -> ProjectDraft:
    """Return a project for `tables`, named after `project_directory`. Nothing is written.

    Raises:
        MissingHintError: A setting cannot be inferred and is not in `hints`.
        InputError: The tables cannot support an experiment.
    """
    sources = choose_sources(tables, hints)
    experiment = propose_experiment(sources, hints)
    environment = Environment(
        loader=PackageLoader("stratagem.scaffold"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"yaml": _to_inline_yaml, "comment": sanitize_line}
    context = {
        "name": make_identifier(project_directory.name, sources[0].name),
        "timezone": hints.timezone,
        "format_options": hints.format_spec.model_dump(exclude_defaults=True),
        "sources": sources,
        "experiment": experiment,
        "max_training_rows": DEFAULT_TRAINING_ROWS,
    }
    files = {
        PROJECT_FILE: environment.get_template("project.yaml.jinja").render(context),
        f"experiments/{experiment.name}.yaml": environment.get_template("experiment.yaml.jinja").render(
            context
        ),
    }
    summary = {
        "sources": list(map(_summarize_source, sources)),
        "experiment": experiment.name,
        "question": sanitize_line(f"{experiment.question} {experiment.explanation}"),
        "label": experiment.label,
        "split": "time" if experiment.split_by_time else "users" if sources[0].user else "rows",
        "context": experiment.context,
        "excluded": experiment.excluded,
    }
    return ProjectDraft(files, summary)


def _summarize_source(source: SourceDraft) -> dict[str, Any]:
    table, user, time = source.table, source.user, source.time
    reasons = {}
    if user:
        missing_share = 1 - table.count_non_null(user.column) / len(table.rows)
        reasons["user"] = f"{user.reason}; {table.count_distinct(user.column):,} users"
        reasons["user"] += f", and {missing_share:.0%} of the rows have none" * (missing_share >= 0.01)
    if time:
        reasons["time"] = f"{time.reason}; {source.date_range[0]} to {source.date_range[1]}"
    return {
        "name": source.name,
        "path": table.path,
        "files": len(table.files),
        "rows_read": len(table.rows),
        "read_whole": table.sampled_fraction == 1,
        "user": user and user.column,
        "time": time and time.column,
        "why": reasons,
        "note": source.note,
    }


def _to_inline_yaml(value: Any) -> str:
    """Return `value` as one line of YAML, with strings quoted and escaped where necessary."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_to_inline_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_to_inline_yaml, value))}]"
    is_plain = (
        re.fullmatch(r"(\.{0,2}/|[A-Za-z_])[\w./*=-]*|\d+[smhdw]", value)
        and value.lower() not in _YAML_KEYWORDS
    )
    text = json.dumps(value.replace("${", "$${"), ensure_ascii=False)
    return (
        value
        if is_plain
        else "".join(
            character if character.isprintable() else f"\\U{ord(character):08x}" for character in text
        )
    )
