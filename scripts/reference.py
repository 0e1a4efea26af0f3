"""Generates schemas/, the tables of docs/yaml.md and the allowlist in docs/sql.md.

Usage: python scripts/reference.py
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from runpy import run_path
from textwrap import fill
from typing import Any
from unittest.mock import patch

from stratagem.spec.schema import build_json_schemas
from stratagem.sql.translation import functions
from stratagem.sql.translation.arrow_functions import ARROW_FUNCTIONS
from stratagem.sql.translation.registry import FUNCTIONS, SPECIAL_FORMS

ROOT = Path(__file__).parents[1]
GENERATED_MARKER = "<!-- The rest is written by scripts/reference.py. -->\n"

SECTIONS = {
    "stratagem.json": {
        "ProjectSpec": "stratagem.yaml",
        "SourceSpec": "Source",
        "CsvSpec": "CSV",
        "MeasureSpec": "Measure",
        "CohortSpec": "Cohort",
        "RuleSpec": "Rule",
    },
    "experiment.json": {
        "ExperimentSpec": "Experiment",
        "ExamplesSpec": "Examples",
        "LabelSpec": "Label",
        "SplitSpec": "Split",
        "SegmentsSpec": "Segments",
        "StratifySpec": "Stratify",
        "FeaturesSpec": "Features",
        "AutoSpec": "Auto",
        "ModelSpec": "Model",
        "Range": "Range",
        "TuneSpec": "Tune",
        "GateSpec": "Gate",
        "ScoreSpec": "Score",
    },
}
TITLES = {name: title for titles in SECTIONS.values() for name, title in titles.items()}
SQL_CATEGORIES = {
    "Comparisons and conditions": ["predicates", "conditionals"],
    "Numbers": ["arithmetic", "bitwise", "rounding", "math"],
    "Conversions": ["conversions"],
    "Text": ["strings"],
    "Pattern matching": ["patterns"],
    "Digests, encodings and JSON": ["encodings", "json"],
    "Dates and times": ["datetime_conversions", "datetime_differences", "datetimes", "temporal_arithmetic"],
    "Arrays, maps and structs": ["collections", "arrays", "lambdas"],
    "Aggregates": ["aggregates"],
    "Window functions": ["windows"],
}
"""The modules of `stratagem.sql.translation.functions` under each heading."""
TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true or false", "null": ""}


def describe_type(schema: dict[str, Any]) -> str:
    """Return a short Markdown description of the values that `schema` accepts."""
    if "$ref" in schema:
        title = TITLES[schema["$ref"].rpartition("/")[2]]
        return f"[{title}](#{title.lower()})"
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if "anyOf" in schema:
        alternatives = [alternative for alternative in map(describe_type, schema["anyOf"]) if alternative]
        return (
            f"{alternatives[0]}, or a list"
            if alternatives[1:] == [f"list of {alternatives[0]}"]
            else " or ".join(alternatives)
        )
    if "title" in schema:
        return str(schema["title"])
    if "maximum" in schema:
        return f"{schema['minimum']:,} to {schema['maximum']:,}"
    if schema["type"] == "array":
        return f"list of {describe_type(schema['items'])}" if schema["items"] else "list"
    if schema["type"] == "object":
        return (
            "map"
            if (value_schema := schema["additionalProperties"]) is True
            else f"map of {describe_type(value_schema)}"
        )
    json_type = schema["type"][0] if isinstance(schema["type"], list) else schema["type"]
    return str(TYPE_NAMES.get(json_type, json_type))


def render_table(title: str, block: dict[str, Any]) -> Iterator[str]:
    """Yield the Markdown section for one block: a heading, and a table row for each key."""
    block = block["anyOf"][-1] if "anyOf" in block else block
    yield f"\n## {title}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n"
    for key, schema in block["properties"].items():
        default = f"`{json.dumps(schema['default']).strip(chr(34))}`" if "default" in schema else ""
        default = "required" if key in block.get("required", ()) else default
        yield f"| `{key}` | {describe_type(schema)} | {default} | {schema['description']} |\n"


def list_allowlisted_names(module_name: str) -> list[str]:
    """Return the functions and operators that one module of `functions` registers, by running it again."""
    with (
        patch.dict(FUNCTIONS, clear=True),
        patch.dict(SPECIAL_FORMS, clear=True),
        patch.dict(ARROW_FUNCTIONS),
    ):
        run_path(str(Path(functions.__file__).with_name(f"{module_name}.py")))
        return [name for name in (*FUNCTIONS, *SPECIAL_FORMS) if isinstance(name, str)]


def render_allowlist() -> Iterator[str]:
    """Yield a Markdown section for each of `SQL_CATEGORIES`.

    Raises:
        LookupError: An allowlisted name is in no category.
    """
    unlisted_names = {name for name in (*FUNCTIONS, *SPECIAL_FORMS) if isinstance(name, str)}
    for title, module_names in SQL_CATEGORIES.items():
        names = {name for module_name in module_names for name in list_allowlisted_names(module_name)}
        unlisted_names -= names
        ordered_names = sorted(names, key=lambda name: (name.isidentifier(), name))
        yield f"\n### {title}\n\n{fill(', '.join(f'`{name}`' for name in ordered_names), 120)}\n"
    if unlisted_names:
        raise LookupError(f"Add the modules that register {sorted(unlisted_names)} to SQL_CATEGORIES.")


def replace_generated_text(page: Path, lines: Iterable[str]) -> str:
    """Return the text of `page`, with `lines` in place of what follows `GENERATED_MARKER`."""
    return page.read_text().partition(GENERATED_MARKER)[0] + GENERATED_MARKER + "".join(lines)


def generate_files() -> dict[Path, str]:
    """Return the text of each generated file, by path."""
    schemas = build_json_schemas()
    lines = [
        line
        for file, titles in SECTIONS.items()
        for name, title in titles.items()
        for line in render_table(title, schemas[file]["definitions"].get(name, schemas[file]))
    ]
    schema_texts = {
        ROOT / "schemas" / name: json.dumps(schema, indent=1) + "\n" for name, schema in schemas.items()
    }
    pages = {ROOT / "docs" / "yaml.md": lines, ROOT / "docs" / "sql.md": list(render_allowlist())}
    return schema_texts | {page: replace_generated_text(page, text) for page, text in pages.items()}


if __name__ == "__main__":
    for path, text in generate_files().items():
        path.write_text(text)
