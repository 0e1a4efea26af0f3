"""The JSON Schemas and the generated reference."""

from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from scripts import reference
from stratagem.spec.document import parse_value
from stratagem.spec.schema import build_json_schemas

ROOT = Path(__file__).parents[2]
PROJECTS = [ROOT / "dags", *(path for path in (ROOT / "examples").iterdir() if path.is_dir())]


def list_schema_errors(name, text):
    Draft7Validator.check_schema(schema := build_json_schemas()[name])
    return [error.message for error in Draft7Validator(schema).iter_errors(parse_value(text))]


@pytest.mark.parametrize("project", PROJECTS, ids=lambda path: path.name)
def test_bundled_projects_match_the_schemas(project):
    assert list_schema_errors("stratagem.json", (project / "stratagem.yaml").read_text()) == []
    experiments = list(project.glob("experiments/*.yaml"))
    assert experiments
    assert [
        message for file in experiments for message in list_schema_errors("experiment.json", file.read_text())
    ] == []


@pytest.mark.parametrize(
    ("line", "is_valid"),
    [
        ("features: auto", True),
        ("features: {auto: true, n: {source: s, agg: count, window: [1d, 7d]}}", True),
        ("model: [linear, sklearn.svm.SVC, {kind: mlp, search: {hidden: [[8], [8, 4]]}}]", True),
        ("gate: false\nscore: true\nslices: country\nsplit: {test: 20%}\ntune: {timeout: 10m}", True),
        ("stratify: {rules: [{each: country, share: equal}, {where: label, min_share: 30%}]}", True),
        ("model: lightgmb", False),
        ("features: {n: {source: s, agg: average}}", False),
        ("tune: {trails: 3}", False),
        ("tune: {trials: 0}", False),
    ],
)
def test_schema_accepts_short_forms_and_rejects_invalid_values(line, is_valid):
    text = f"label: {{source: s, value: y, context: all}}\n{line}"
    assert (list_schema_errors("experiment.json", text) == []) is is_valid


def test_the_published_schemas_and_reference_are_current_and_describe_every_key():
    for path, text in reference.generate_files().items():
        assert path.read_text() == text, "Run scripts/reference.py"
        assert '"description": ""' not in text
