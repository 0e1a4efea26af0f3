"""The manual's examples run and its links resolve. The tutorial has its own test."""

import re
import shlex
from pathlib import Path

import mlflow
import pytest
import typer

from stratagem.cli.app import app
from stratagem.spec.document import parse_value
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.project import ProjectSpec
from stratagem.spec.rules import RulesFile
from stratagem.spec.validation import validate_spec
from tests.stores.write import EXPERIMENT, PROJECT, generate_orders

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@parametrize_pages
def test_links_resolve_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@parametrize_pages
def test_yaml_blocks_are_valid_in_a_project_experiment_or_rules_file(page):
    required = {
        ProjectSpec: {"name": "shop", "sources": {"orders": {"path": "orders.csv"}}},
        ExperimentSpec: {"label": {"source": "orders", "value": "bought"}},
        RulesFile: {"size": 10, "reference": "market.csv"},
    }
    # Validate each top-level key separately, since a block may show one key in several forms.
    for block in map(
        parse_value,
        re.findall(r"^\w.*\n(?:(?: .*)?\n)*", "".join(find_code_blocks(page, "yaml")), re.MULTILINE),
    ):
        if list(block) != ["services"]:
            model = max(required, key=lambda spec_class: len(block.keys() & spec_class.model_fields.keys()))
            validate_spec(model, required[model] | block)


@parametrize_pages
def test_commands_accept_their_documented_arguments(page):
    program = typer.main.get_command(app)
    for line in re.findall(r"^stratagem (.*)", "".join(find_code_blocks(page, "sh")), re.MULTILINE):
        tokens = shlex.split(line.partition("|")[0], comments=True)
        name, *arguments = tokens[2:] if tokens[0] == "--project" else tokens
        _, unknown_arguments, _ = (
            (command := program.commands[name]).make_parser(typer.Context(command)).parse_args(arguments)
        )
        assert unknown_arguments == []


def test_the_python_reference_and_the_serving_page_run(
    spark, project_directory, monkeypatch, capsys, request
):
    project_directory.write("stratagem.yaml", PROJECT.replace("even", "active").replace("shop", "retail"))
    project_directory.write("experiments/repurchase.yaml", EXPERIMENT.replace("even", "active"))
    project_directory.write("orders/all.csv", generate_orders().to_csv(index=False))
    monkeypatch.chdir(project_directory.path)
    exec(find_code_blocks(ROOT / "docs/python.md", "python")[0], namespace := {})
    assert "['user', 'time', 'spend_7d', 'spend_30d']" in capsys.readouterr().out
    assert namespace["result"]["metrics"]["auc"] > 0.8
    # The page sets the tracking URI for the whole process.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))
    exec(find_code_blocks(ROOT / "docs/serving.md", "python")[0], namespace := dict(namespace["result"]))
    assert 0 < namespace["model"].predict({"spend_7d": 5, "spend_28d": 20, "last_country": "UK"})[0] < 1
