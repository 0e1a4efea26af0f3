import pyarrow as pa
import pytest

from stratagem import InputError, Segment, each, stratify
from stratagem.sampling import build_rules, check_rules, list_cell_columns
from stratagem.spec.rules import StratifySpec
from stratagem.sql import functions as F


@pytest.fixture
def unreadable_table(local_engine):
    rows = pa.table({"plays": [1], "tags": pa.array([{1: 2}], pa.map_(pa.int8(), pa.int8()))})
    return local_engine.create_table(rows).with_column("country", F.expr("string(plays / (plays - 1))"))


def test_all_invalid_rules_are_reported_before_any_scan(unreadable_table):
    rules = [
        Segment("contry = 'US'").share(0.3),
        Segment("plays").count(1),
        each("tags").max_count(1),
        Segment("sum(plays) > 1").count(1),
    ]
    with pytest.raises(InputError) as error:
        stratify(unreadable_table, rules, key="play")
    messages = {issue.key: issue.message for issue in error.value.mistakes}
    assert len(messages) == 5
    assert "Did you mean `plays`" in messages["key",]
    assert "Did you mean `country`" in messages["rules", 0, "where"]
    assert "`plays` is bigint, not a condition" in messages["rules", 1, "where"]
    assert "cannot be compared" in messages["rules", 2, "each"]
    check_rules(unreadable_table, [each("country").share("equal")])


@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [
        (lambda: Segment("a").share(30), "Write `30%`"),
        (lambda: ~each("a"), "Use `&`"),
        (lambda: Segment("b") | each("a"), "Use `&`"),
        (lambda: Segment("a") and Segment("b"), "Use `&`, `|` and `~`"),
        (lambda: stratify(None, [Segment("a")]), "no target"),
        (lambda: stratify([1, 2], size=1), "not list"),
    ],
)
def test_api_misuse_is_rejected_with_the_remedy(misuse, remedy):
    with pytest.raises(InputError) as error:
        misuse()
    assert remedy in str(error.value)


def test_python_and_yaml_rules_are_the_same_rule():
    definition = {"name": "n", "each": ["a", "b"], "where": "c", "min_share": "1%", "max_count": 5}
    (rule,) = build_rules(StratifySpec.model_validate({"rules": [definition]}))
    assert rule.spec == (each("a") & Segment("c") & each("b")).min_share(0.01).max_count(5).named("n").spec


def test_null_condition_is_false_and_its_complement_true(local_engine):
    table = local_engine.create_table(pa.table({"n": [1, 2, None]}))
    one = Segment("n = 1")
    rules = [segment.count(1) for segment in (one, ~one, ~(one | Segment("n > 1")))]
    results = [tuple(row) for row in table.select(*list_cell_columns(table, rules)).collect()]
    assert results == [(True, False, False), (False, True, False), (False, True, True)]
