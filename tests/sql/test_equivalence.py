import pytest

from stratagem.spec.equivalence import is_equivalent
from stratagem.spec.experiment import ExperimentSpec
from stratagem.sql.equivalence import is_equivalent_sql


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("quantity>0", "( `Quantity` > 0 ) -- returns are negative"),
        ("a != 1 and not b", "(a <> 1) AND (NOT b)"),
        ("Unit Price", "`unit price`"),
        ("PMOD(a, 2) == 0", "pmod(a,2) = 0"),
        ("kind in ('a')", 'kind IN ("a")'),
        ("cast(a as int) / interval 1 day", "CAST(a AS INT) / INTERVAL 1 DAY"),
        (" OR ".join(["a = 1"] * 1500), " or ".join(["a=1"] * 1500)),
    ],
    ids=range(7),
)
def test_sql_with_the_same_tree_is_equivalent(first, second):
    assert is_equivalent_sql(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("kind = 'a'", "kind = 'A'"),
        ("kind = 'a b'", "kind = 'a  b'"),
        ("kind = '1'", "kind = 1"),
        ("kind = 'a'", "kind = a"),
        ("(a + b) * c", "a + b * c"),
        ("a > 0", "a >= 0"),
        ("a IS NULL", "a IS NOT NULL"),
        ("a LIKE 'x'", "a NOT LIKE 'x'"),
        ("cast(a AS int)", "try_cast(a AS int)"),
        ("get_json_object(a, '$.b')", "get_json_object(a, '$.B')"),
        ("Unit Price", "Unit Cost"),
        ("a", None),
        ("comment LIKE 'a'", "comment LIKE 'A'"),
        ("interval - 1 > 0 AND kind = 'a'", "interval - 1 > 0 AND kind = 'A'"),
    ],
)
def test_sql_with_another_tree_is_not_equivalent(first, second):
    assert not is_equivalent_sql(first, second)


def test_experiments_are_compared_by_duration_length_and_sql_tree_at_any_depth():
    def create_experiment(horizon="14d", where="amount > 0", solver="saga"):
        return ExperimentSpec.model_validate(
            {
                "label": {"source": "orders", "agg": "any", "where": where, "horizon": horizon},
                "features": {
                    "count": {"source": "orders", "agg": "count", "where": where, "window": horizon}
                },
                "stratify": {"rules": [{"where": where, "share": "50%"}]},
                "model": {"kind": "linear", "params": {"value": solver}},
                "slices": [where],
            }
        )

    assert is_equivalent(create_experiment(), create_experiment("2w", "(AMOUNT>0)"))
    assert not is_equivalent(create_experiment(), create_experiment(horizon="15d"))
    assert not is_equivalent(create_experiment(), create_experiment(where="amount > 1"))
    assert not is_equivalent(create_experiment(), create_experiment(solver="SAGA"))
