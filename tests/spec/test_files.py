"""Loading, validating and overriding project and experiment files."""

from datetime import date

import pytest

from stratagem.errors import InputError
from stratagem.spec.document import parse_value
from stratagem.spec.files import load_experiment, load_project
from stratagem.spec.time import DaysAgo

PROJECT = """\
name: shop
sources:
  orders: {path: orders.csv, user: user, time: time}
cohorts:
  active:
"""
LABEL = "label: {source: orders, agg: any, horizon: 30d}\n"


@pytest.fixture
def load_spec(project_directory):
    def load_spec(experiment, project=PROJECT, **overrides):
        project_directory.write("stratagem.yaml", project)
        project_directory.write("experiments/churn.yaml", experiment)
        return load_experiment(
            project_directory.path, load_project(project_directory.path).spec, "churn", overrides
        ).spec

    return load_spec


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "features: {n: {source: orders, agg: count, window: 0d}}",
            "features.n.window: `0d` is out of range",
        ),
        ("features: {n: {source: orders, agg: count, window: 7}}", "`7` is not a length of time"),
        ("features: {n: {source: ordres, agg: count}}", "no source `ordres`. Did you mean `orders`?"),
        ("features: {n: {source: orders, agg: avg, of: x}}", "features.n.agg: no choice `avg`"),
        ("features: {n: {source: orders, agg: sum}}", "`sum` requires `of`"),
        ("features: {label: {source: orders, agg: count}}", "is a column of every data set"),
        ("tune: {trials: 0}", "tune.trials"),
        ("cohrt: active", "no key `cohrt`. Did you mean `cohort`?"),
        ("cohort:", "`cohort` has no value"),
        ("cohort: activ", "Did you mean `active`?"),
        (LABEL, "the key `label` is given twice"),
        ("examples: {from: 2024-02-30}", "examples.from: `2024-02-30` is not a day"),
        ("split: {test: 20}", "not a share of users"),
        ("split: {test: 03/10/2011}", "is not a day"),
        ("stratify: {rules: [{where: x, share: 30}]}", "30%"),
        ("slices: [a, b\ncohort: active", "close every bracket"),
        ("cohort: ${NOT_SET_ANYWHERE}", "export NOT_SET_ANYWHERE"),
        ("schedule: nightly", "not a cron schedule"),
    ],
)
def test_error_has_file_line_and_remedy(load_spec, line, message):
    with pytest.raises(InputError) as error:
        load_spec(LABEL + line)
    assert message in str(error.value)
    assert str(error.value).startswith(
        "experiments/churn.yaml:3" if "[a, b" in line else "experiments/churn.yaml:2"
    )


def test_all_issues_of_a_file_are_reported_together(load_spec):
    with pytest.raises(InputError) as error:
        load_spec(LABEL + "cohrt: active\ntune: {trials: 0}\nexamples:\n  evry: 7d\n  to: never\n")
    assert sorted(issue.place[-1] for issue in error.value.mistakes) == ["2", "3", "5", "6"]


def test_yaml_is_version_1_2_and_zero_is_a_seed(load_spec):
    spec = load_spec(
        LABEL + "slices: [NO, on]\ntune: {seed: 0}\nmodel: {kind: lightgbm, params: {reg_alpha: 1e-5}}"
    )
    assert (spec.slices, spec.tune.seed, spec.model.params) == (("NO", "on"), 0, {"reg_alpha": 1e-5})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2011-10-03", date(2011, 10, 3)),
        ("-90d", DaysAgo(90)),
        ("20%", 0.2),
        ("0.25", 0.25),
        ("age > 3", "age > 3"),
    ],
)
def test_a_split_is_a_day_a_share_or_a_condition(load_spec, text, value):
    assert load_spec(f"{LABEL}split: {{test: {text}}}").split.test == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_utf_8_bom_and_utf_16_files_with_crlf_are_read(load_spec, encoding):
    assert load_spec((LABEL + "cohort: active\n").replace("\n", "\r\n").encode(encoding)).cohort == "active"


def test_overrides_set_nested_keys_and_errors_point_to_the_override(load_spec):
    text = LABEL + "stratify: {rules: [{where: x, share: 10%}]}"
    spec = load_spec(text, **{"tune.trials": 5, "stratify.rules[0].share": "40%"})
    assert (spec.tune.trials, spec.stratify.rules[0].share) == (5, 0.4)
    with pytest.raises(InputError, match=r"^--set  tune.trails: no key"):
        load_spec(text, **{"tune.trails": 5})


def test_exponential_alias_expansion_is_rejected(load_spec):
    levels = [f"l{depth}: &l{depth} [{', '.join([f'*l{depth - 1}'] * 10)}]" for depth in range(1, 10)]
    with pytest.raises(InputError, match="aliases"):
        load_spec("\n".join(["l0: &l0 [x]", *levels]))


def test_secrets_are_never_serialized(project_directory):
    url = "postgresql://me:s3cret@localhost/db"
    project_directory.write(
        "stratagem.yaml", f"name: shop\ndatabase: {url}\nsources:\n  a: {{table: t, url: '{url}'}}"
    )
    project = load_project(project_directory.path)
    assert project.spec.sources["a"].url == url
    assert "s3cret" not in project.model_dump_json() + repr(project)


def test_password_split_by_a_comma_is_not_shown(project_directory):
    project_directory.write(
        "stratagem.yaml", "name: a\nsources: {s: {table: t, url: postgresql://me:one,two,three@host/db}}"
    )
    with pytest.raises(InputError, match="put it in quotes") as error:
        load_project(project_directory.path)
    assert "two" not in str(error.value)


def test_dump_keeps_variables_unexpanded_and_omits_deployment_settings(project_directory, monkeypatch):
    monkeypatch.setenv("SALT", "pepper")
    source = "{path: a.csv, user: \"md5(email || '${SALT}')\"}"
    project_directory.write(
        "stratagem.yaml", f"name: a\ndatabase: postgresql://me:s3cret@${{SALT}}/db\nsources: {{s: {source}}}"
    )
    document = load_project(project_directory.path)
    assert document.spec.sources["s"].user == "md5(email || 'pepper')"
    assert document.dump_unexpanded()["sources"]["s"]["user"] == "md5(email || '${SALT}')"
    assert "s3cret" not in document.model_dump_json()


def test_override_merges_into_the_default_of_an_omitted_block(load_spec):
    features = load_spec(LABEL, **{"features.n": {"source": "orders", "agg": "count"}}).features
    assert (features.auto is not None, list(features.explicit_measures)) == (True, ["n"])


@pytest.mark.parametrize("text", ["-_", "!!int x", "{[{a: 1}]: 1}", "a\x01"])
def test_invalid_yaml_value_is_text_as_an_override_and_an_error_in_a_file(load_spec, text):
    assert parse_value(text) == text
    with pytest.raises(InputError, match=r"churn\.yaml"):
        load_spec(f"{LABEL}cohort: {text}")
