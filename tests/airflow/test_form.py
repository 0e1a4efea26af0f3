"""Tests of the trigger forms' fields, validation and conversion to overrides."""

import pytest
from airflow.sdk.exceptions import ParamValidationError

from stratagem.airflow.form import ExperimentForm, build_day_form
from stratagem.errors import InputError
from stratagem.spec.files import load_experiment, load_project

PROJECT = """
name: shop
sources:
  visits: {path: visits.csv, user: id, time: at}
  people: {path: people.csv}
"""
LABEL = "label: {source: visits, agg: any, horizon: 7d}\n"
FULL_EXPERIMENT = """
examples: {from: 2024-01-01, to: -14d}
split: {test: 2024-06-01}
stratify:
  size: 500
  rules:
    - {name: abroad, where: "country != 'UK'", min_share: 25%, max_count: 300}
    - {each: plan, share: equal}
model: {kind: mlp, params: {hidden: [8]}}
tune: {trials: 7, workers: 2, sampler: random}
"""


@pytest.fixture
def load_form(project_directory):
    project_directory.write("stratagem.yaml", PROJECT)
    project = load_project(project_directory.path).spec

    def load_form(text, label=LABEL):
        project_directory.write("experiments/it.yaml", label + text)
        document = load_experiment(project_directory.path, project, "it")
        return ExperimentForm(project, document.spec), document

    return load_form


def get_default_values(form):
    return {name: param.resolve() for name, param in form.to_params().items()}


def test_the_fields_are_typed_described_and_filled_in_from_the_file(load_form):
    form, _ = load_form(FULL_EXPERIMENT)
    assert get_default_values(form) == {
        "model": "mlp",
        "trials": 7,
        "workers": 2,
        "sampler": "random",
        "folds": 3,
        "seed": 0,
        "examples_from": "2024-01-01",
        "examples_to": "-14d",
        "test_from": "2024-06-01",
        "size": 500,
        "rule_1_min_share": 0.25,
        "rule_1_max_count": 300,
        "rule_2_share": "equal",
        "replay": None,
    }
    assert all(
        param.description and param.schema["title"] and param.schema["type"]
        for param in form.to_params().values()
    )
    assert form.get_changed_values(get_default_values(form)) == {}


def test_each_changed_field_overrides_its_setting(load_form):
    form, document = load_form(FULL_EXPERIMENT)
    changes = {"model": "linear", "trials": 9, "examples_from": None, "examples_to": "2024-09-01"}
    changes |= {"test_from": "2024-07-01", "size": None, "rule_1_min_share": 0.4, "rule_2_share": 0.1}
    changed = document.with_overrides(
        form.to_overrides(form.get_changed_values(get_default_values(form) | changes))
    ).spec
    expected = (
        "examples: {to: 2024-09-01}\nsplit: {test: 2024-07-01}\nmodel: linear\n"
        "tune: {trials: 9, workers: 2, sampler: random}\nstratify:\n  rules:\n"
        "    - {name: abroad, where: \"country != 'UK'\", min_share: 40%, max_count: 300}\n"
        "    - {each: plan, share: 10%}"
    )
    assert changed.model_dump() == load_form(expected)[1].spec.model_dump()


@pytest.mark.parametrize(
    "model", ["sklearn.svm.SVC", "[sklearn.svm.SVC, {kind: mlp, params: {hidden: [8]}}]"]
)
def test_import_path_in_the_file_is_offered_as_the_file_choice(load_form, model):
    form, document = load_form(f"model: {model}")
    assert form.fields["model"].schema["enum"] == ["file", "lightgbm", "linear", "svm", "mlp"]
    assert document.with_overrides(form.to_overrides({"model": "file"})).spec.model == document.spec.model
    chosen = document.with_overrides(form.to_overrides({"model": "mlp"})).spec.model
    assert (chosen.kind, chosen.params) == ("mlp", {"hidden": [8]} if "mlp" in model else {})


def test_the_examples_fields_fit_the_experiment(load_form):
    def get_field_names(*texts):
        return {name for name in load_form(*texts)[0].fields if name.startswith(("examples", "test"))}

    assert get_field_names("split: {test: 30%}") == {"examples_from", "examples_to", "test_share"}
    assert get_field_names("split: {test: \"country = 'UK'\"}") == {"examples_from", "examples_to"}
    assert get_field_names("context: all", "label: {source: people, value: rich}\n") == {"test_share"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("trials", 0), ("trials", "7"), ("trials", True), ("trials", None), ("workers", 1000), ("size", 0)],
        *[("examples_from", "2024-02-30"), ("examples_to", "2024-02-30"), ("examples_to", "-0d")],
        *[("rule_1_min_share", 30), ("rule_1_max_count", 0.5), ("rule_2_share", "reference")],
        ("model", {"kind": "linear"}),
    ],
)
def test_invalid_value_is_rejected_by_airflow_and_by_the_first_task(load_form, name, value):
    form, _ = load_form(FULL_EXPERIMENT)
    with pytest.raises(ParamValidationError):
        form.to_params()[name].resolve(value)
    with pytest.raises(InputError, match=f"^trigger form  {name}: "):
        form.get_changed_values({name: value})


@pytest.mark.parametrize(
    "text", ["sklearn.svm.SVC", "1 = 1", "{{ ds }}", "${HOME}", "-7d OR true", "../other"]
)
def test_no_field_takes_sql_an_import_path_or_a_template(load_form, text):
    for form in (
        load_form(FULL_EXPERIMENT)[0],
        load_form("model: sklearn.svm.SVC\nsplit: {test: 30%}")[0],
        build_day_form(""),
    ):
        for name in form.fields:
            with pytest.raises(InputError, match=name):
                form.validate_conf({name: text})


def test_unknown_keys_are_reported_together(load_form):
    with pytest.raises(InputError) as exc_info:
        load_form(FULL_EXPERIMENT)[0].get_changed_values(
            {"trails": 5, "stratify.rules[0].where": "true", "label": {"where": "true"}}
        )
    assert len(exc_info.value.mistakes) == 3
    assert "Did you mean `trials`?" in str(exc_info.value)


def test_a_replay_takes_only_the_fields_that_were_changed(load_form):
    replayed_spec = load_form(FULL_EXPERIMENT.replace("trials: 7", "trials: 3").replace("25%", "10%"))[1].spec
    form, _ = load_form(FULL_EXPERIMENT)

    def get_overrides(conf):
        return form.to_overrides(form.get_changed_values(conf | {"replay": "abc1"}), replayed_spec)

    assert get_overrides(get_default_values(form)) == get_overrides({}) == {}
    assert get_overrides(get_default_values(form) | {"rule_1_min_share": 0.5}) == {
        "stratify.rules[0].min_share": 0.5
    }
    assert get_overrides({"trials": 7}) == {"tune.trials": 7}


def test_replay_rejects_a_target_for_a_rule_that_the_replayed_run_lacks(load_form):
    replayed_spec = load_form(FULL_EXPERIMENT.replace("'UK'", "'US'"))[1].spec
    with pytest.raises(InputError, match="rule_1_min_share: the replayed run has no such rule"):
        load_form(FULL_EXPERIMENT)[0].to_overrides({"replay": "abc1", "rule_1_min_share": 0.5}, replayed_spec)
