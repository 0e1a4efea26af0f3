"""Tests of the solver on cell counts, against exhaustive enumeration and a naive linear program."""

from fractions import Fraction
from itertools import combinations, product
from math import ceil, floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from stratagem.errors import ConflictError
from stratagem.sampling.allocation import allocate_rows
from stratagem.sampling.constraints import CellRule, ConstraintSet
from stratagem.sampling.program import SamplingProgram


def make_rule(cells, name="rule", **targets):
    return CellRule(name, targets, np.array(cells, dtype=int))


def make_each_rule(values, name="each", **targets):
    by_value = {str(index): np.array(cells) for index, cells in enumerate(values)}
    return CellRule(name, targets, np.concatenate(values), by_value)


def make_size_rule(cell_count, max_rows):
    return CellRule("size", {"max_count": max_rows}, np.arange(cell_count), is_hard=True)


def allocate_cells(rows, *rules, margin=0.0):
    return allocate_rows(ConstraintSet.from_rules(np.array(rows), rules, margin))


def get_kept_counts(rows, *rules, margin=0.0):
    return allocate_cells(rows, *rules, margin=margin).kept_counts.tolist()


def get_conflict_message(rows, *rules):
    with pytest.raises(ConflictError) as error:
        allocate_cells(rows, *rules)
    return error.value.mistakes[0].message


def test_overlapping_rules_that_the_table_meets_keep_every_row():
    assert get_kept_counts(
        [10, 100, 100, 10], make_rule([0, 1], share=0.5), make_rule([0, 2], share=0.5)
    ) == [10, 100, 100, 10]


def test_size_is_reduced_by_one_percent_to_represent_a_cell():
    rules = make_rule([0, 2], max_count=1000), make_rule([1, 2], max_count=1000)
    assert get_kept_counts([1000, 1000, 50_000], *rules) == [980, 980, 20]


def test_size_is_not_reduced_for_a_cell_that_the_rules_exclude():
    assert get_kept_counts([1000, 1000, 500], make_rule([0], share=0.5), make_rule([1], share=0.5)) == [
        1000,
        1000,
        0,
    ]


def test_margin_is_used_only_to_gain_rows():
    us = make_rule([0], share=0.3)
    assert get_kept_counts([378_000, 1_222_000], us, margin=0.05) == [378_000, 948_315]
    assert get_kept_counts([378_000, 1_222_000], us, make_size_rule(2, 1000), margin=0.05) == [300, 700]
    assert get_kept_counts([290, 710], us, margin=0.05) == [290, 710]
    assert get_kept_counts([500, 500], make_rule([0], count=100), margin=0.05) == [105, 500]


@pytest.mark.parametrize("positive_abroad", [1, 1_733, 4_869])
def test_scarce_group_is_kept_whole_while_the_label_is_balanced(positive_abroad):
    rows = [positive_abroad, 4_870 - positive_abroad, 16_066 - positive_abroad, 29_375 + positive_abroad]
    sample = get_kept_counts(rows, make_rule([0, 1], min_share=0.25), make_rule([0, 2], share=0.5))
    assert (sum(sample), sample[:2], sample[0] + sample[2]) == (19_480, rows[:2], 9_740)


def test_thirds_add_up():
    assert get_kept_counts([10**8, 2 * 10**8, 7], *(make_rule([cell], share=1 / 3) for cell in range(3))) == [
        7,
        7,
        7,
    ]


def test_small_cells_get_a_row_each_from_a_large_one():
    assert get_kept_counts([100_000, *[2] * 30], make_rule(range(31), count=1000)) == [970, *[1] * 30]


def test_larger_cells_are_represented_first():
    assert get_kept_counts([5, 50, 7, 40], make_size_rule(4, 2)) == [0, 1, 0, 1]


def test_rounding_stays_on_the_right_side_of_a_bound():
    assert get_kept_counts([1000, 9000], make_rule([0], min_share=0.25), make_size_rule(2, 1001)) == [
        251,
        750,
    ]


def test_min_count_with_each_is_capped_at_the_available_rows():
    assert get_kept_counts(
        [3, 100, 1000], make_each_rule([[0], [1], [2]], min_count=20), make_size_rule(3, 100)
    ) == [3, 20, 77]


def test_equal_shares_among_matching_rows_leave_the_others_alone():
    assert get_kept_counts([30, 100, 999], make_each_rule([[0], [1]], share="equal")) == [30, 30, 999]


def test_binding_rule_is_reported_with_its_gain():
    allocation = allocate_cells([300, 1000], make_rule([0], share=0.5), make_rule([1], max_count=900))
    assert (allocation.gains, allocation.jointly) == ({0: 600}, False)


def test_redundant_rules_bind_jointly():
    allocation = allocate_cells(
        [300, 1000], make_rule([0], share=0.5), make_rule([1], share=0.5), make_rule([1], min_count=300)
    )
    assert (allocation.gains, allocation.jointly) == ({0: 700, 1: 700}, True)


def test_conflict_names_its_rules_and_the_nearest_target():
    rules = (
        make_rule([0], "US", share=0.7),
        make_rule([2], "UK", max_count=5),
        make_rule([1], "BR", share=0.4),
    )
    assert get_conflict_message([100, 100, 100], *rules).splitlines() == [
        "No sample meets these rules together:",
        "  US   share 70%",
        "  BR   share 40%",
        "All rules hold if the share of `BR` is at most 30%.",
    ]


def test_close_shares_of_one_segment_conflict_rather_than_give_a_tiny_sample():
    assert "at most 30%" in get_conflict_message(
        [500, 500], make_rule([0], share=0.3), make_rule([0], share=0.31)
    )
    assert "at most 30%" in get_conflict_message(
        [10**8, 10**8], make_rule([0], share=0.3), make_rule([0], share=0.30001)
    )


def test_share_of_an_empty_segment_conflicts():
    assert "(0 rows available)" in get_conflict_message([500], make_rule([], share=0.01))


def test_conflict_under_each_finds_the_common_target():
    assert "at least 25%" in get_conflict_message(
        [9, 9, 9, 9], make_each_rule([[0], [1], [2], [3]], max_share=0.2)
    )
    assert "at most 4." in get_conflict_message([9, 4], make_each_rule([[0], [1]], count=6))


def test_size_can_be_the_remedy():
    assert "`size` is at least 80" in get_conflict_message(
        [100, 100], make_rule([0], count=80), make_size_rule(2, 50)
    )


def test_counts_that_only_half_rows_meet_conflict():
    pairs = [make_rule(pair, count=1) for pair in combinations(range(3), 2)]
    message = get_conflict_message([5, 5, 5], *pairs)
    assert "of whole rows" in message
    assert "at most 0" in message


@st.composite
def generate_problems(draw, max_rows):
    rows = draw(st.lists(st.integers(1, max_rows), min_size=2, max_size=5))
    cells = st.lists(st.sampled_from(range(len(rows))), unique=True, min_size=1, max_size=len(rows) - 1)
    share = st.tuples(
        st.sampled_from(["share", "min_share", "max_share"]), st.integers(0, 20).map(lambda n: n / 20)
    )
    count = st.tuples(st.sampled_from(["count", "min_count", "max_count"]), st.integers(0, max_rows))
    rules = draw(st.lists(st.tuples(cells, share | count), min_size=1, max_size=4))
    return rows, [
        make_rule(rule_cells, f"r{index}", **dict([target]))
        for index, (rule_cells, target) in enumerate(rules)
    ]


def iter_inequalities(rows, rules, margin=0.0):
    """Yield each constraint as (a, b, rounding tolerance), meaning a @ kept_counts <= b."""
    for cell_rule in rules:
        ((kind, value),) = cell_rule.targets.items()
        membership = np.isin(range(len(rows)), cell_rule.cells).astype(float)
        for sign in {"min": [-1], "max": [1]}.get(kind[:3], [1, -1]):
            target = value * (1 + sign * margin)
            if kind.endswith("share"):
                yield sign * (membership - target), 0, 0 < value < 1
            else:
                yield sign * membership, sign * target, 0


def compute_max_size(rows, rules, margin=0.0):
    a, b, _ = zip((np.zeros(len(rows)), 0, 0), *iter_inequalities(rows, rules, margin), strict=True)
    result = linprog(-np.ones(len(rows)), a, b, bounds=[(0, n) for n in rows])
    return -result.fun if result.success and -result.fun > 1 - 1e-9 else 0


def enumerate_samples(rows, rules, margin=0.0):
    samples = np.array(list(product(*(range(n + 1) for n in rows))))[1:]
    for a, b, rounding in iter_inequalities(rows, rules, margin):
        samples = samples[samples @ a <= b + rounding + 1e-9]
    return samples.tolist()


def compute_max_min_counts(rows, rules, min_size):
    """Return max-min counts by raising all free rates together, and then fixing each that cannot rise alone."""
    a, b, _ = zip((-np.ones(len(rows)), -min_size + 1e-5, 0), *iter_inequalities(rows, rules), strict=True)
    a, fixed_rates, cells = np.array(a) * rows, {}, range(len(rows))
    while free_cells := [cell for cell in cells if cell not in fixed_rates]:
        rate_constraints = np.c_[-np.eye(len(rows))[free_cells], np.ones(len(free_cells))]
        bounds = [(fixed_rates.get(cell, 0), 1) for cell in cells]
        matrix = np.r_[np.c_[a, np.zeros(len(a))], rate_constraints]
        min_rate = linprog(
            [*[0] * len(rows), -1],
            matrix,
            [*b, *[0] * len(rate_constraints)],
            bounds=[*bounds, (0, 1)],
            options={"presolve": False},
        ).x[-1]
        bounds = [(fixed_rates.get(cell, max(0, min_rate - 1e-9)), 1) for cell in cells]
        for cell in free_cells:
            if (
                -linprog(-np.eye(len(rows))[cell], a, b, bounds=bounds, options={"presolve": False}).fun
                < min_rate + 1e-4
            ):
                fixed_rates[cell] = max(0, min_rate - 1e-9)
    return np.array([fixed_rates[cell] for cell in cells]) * rows


@settings(max_examples=300)
@given(generate_problems(max_rows=6), st.sampled_from([0.0, 0.0, 0.1]))
def test_sample_is_one_that_enumeration_finds_and_of_the_largest_size(problem, margin):
    rows, rules = problem
    max_size, samples = compute_max_size(rows, rules, margin), enumerate_samples(rows, rules, margin)
    try:
        sample = get_kept_counts(rows, *rules, margin=margin)
    except ConflictError as error:
        assert not (max_size and samples)
        reported_rules = [candidate for candidate in rules if f"  {candidate.name} " in str(error)]
        if not max_size:
            assert not compute_max_size(rows, reported_rules, margin)
            assert all(
                compute_max_size(rows, subset, margin)
                for subset in combinations(rules, len(reported_rules) - 1)
            )
    else:
        assert max_size
        assert sample in samples
        expected_size = floor(max_size + 1e-9)
        assert abs(sum(sample) - expected_size) == min(abs(sum(other) - expected_size) for other in samples)


@settings(max_examples=100)
@given(generate_problems(max_rows=5000), st.sampled_from([1, Fraction(99, 100)]))
def test_rates_match_a_naive_lexicographic_program(problem, size_fraction):
    rows, rules = problem
    program = SamplingProgram(ConstraintSet.from_rules(np.array(rows), rules))
    max_size = compute_max_size(rows, rules)
    assert program.maximize_size() == pytest.approx(max_size)
    if max_size:
        min_size = min(max_size, ceil(size_fraction * max_size))
        assert program.maximize_min_rates(min_size) == pytest.approx(
            compute_max_min_counts(rows, rules, min_size), abs=0.02
        )


@pytest.mark.parametrize("targets", [{"max_count": 150}, {"min_count": 80}, {"max_share": 0.13}])
@pytest.mark.parametrize("seed", range(3))
def test_values_fixed_in_batches_get_the_same_rates_as_separate_rules(targets, seed):
    random = np.random.default_rng(seed)
    rows, values = random.integers(10, 500, 18), np.arange(18).reshape(9, 2).tolist()
    others = [make_rule(np.flatnonzero(random.random(18) < 0.5), min_share=0.5), make_size_rule(18, 1200)]
    program = SamplingProgram(ConstraintSet.from_rules(rows, [make_each_rule(values, **targets), *others]))
    if "min_count" in targets:
        separate_rules = [make_rule(cells, min_count=min(80, rows[cells].sum())) for cells in values]
    else:
        separate_rules = [make_rule(cells, **targets) for cells in values]
    assert program.maximize_min_rates() == pytest.approx(
        compute_max_min_counts(rows, separate_rules + others, program.maximize_size()), abs=0.02
    )


def test_reduced_size_lowers_the_upper_bounds_of_values_fixed_in_batches():
    rows, values = np.random.default_rng(0).integers(10, 500, 18), np.arange(18).reshape(9, 2).tolist()
    other = make_rule(range(0, 18, 2), share=0.4)
    program = SamplingProgram(ConstraintSet.from_rules(rows, [make_each_rule(values, max_share=0.12), other]))
    min_size = ceil(0.99 * program.maximize_size())
    separate_rules = [make_rule(cells, max_share=0.12) for cells in values]
    assert program.maximize_min_rates(min_size) == pytest.approx(
        compute_max_min_counts(rows, [*separate_rules, other], min_size), abs=0.02
    )


@pytest.mark.parametrize("seed", range(3))
def test_values_with_a_margin_get_the_same_rates_as_separate_rules(seed):
    random = np.random.default_rng(seed)
    rows, values = random.integers(10, 5000, 40), np.arange(40).reshape(20, 2).tolist()
    rows[:2], other = 20, make_rule(np.flatnonzero(random.random(40) < 0.5), share=0.5)
    each_program = SamplingProgram(
        ConstraintSet.from_rules(rows, [make_each_rule(values, share="equal"), other], 0.05)
    )
    separate_program = SamplingProgram(
        ConstraintSet.from_rules(rows, [*(make_rule(cells, share=1 / 20) for cells in values), other], 0.05)
    )
    assert each_program.maximize_min_rates() == pytest.approx(separate_program.maximize_min_rates(), abs=0.02)


def test_thousands_of_cells_meet_every_rule():
    random = np.random.default_rng(0)
    countries = np.repeat(np.arange(100), 20)
    rows = (random.lognormal(5, 1, len(countries)) * (1 + 50 / (1 + countries))).astype(int) + 1
    flags = random.random((10, len(rows))) < 0.3
    by_country = make_each_rule(
        [np.flatnonzero(countries == country) for country in range(100)], share="equal"
    )
    sample = np.array(
        get_kept_counts(rows, by_country, *(make_rule(np.flatnonzero(mask), share=0.3) for mask in flags))
    )
    assert np.bincount(countries, sample).tolist() == [np.bincount(countries, rows).min()] * 100
    assert np.abs(flags @ sample - 0.3 * sample.sum()).max() < 1
    assert sample.min() >= 1
