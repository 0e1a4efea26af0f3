"""Rounds fractional row counts to integers, keeping count targets exact and share targets within one row."""

import numpy as np

from stratagem.arrays import FloatArray, IntArray
from stratagem.sampling.constraints import (
    ACCUMULATED_TOLERANCE,
    ALL_CELLS_SEGMENT,
    ROW_TOLERANCE,
    ConstraintSet,
)
from stratagem.sampling.linear_program import LinearProgram
from stratagem.sampling.program import add_segment_totals, compute_margin_factors

# Objective costs per row. For comparison, rounding a cell in the farther direction costs at most 1.
_MISSED_TARGET_COST = 100
_FULL_CELL_REMOVAL_COST = 30
_REPRESENTED_CELL_COST = -8
_WRONG_SIDE_COST = 3
_ADDITION_COST = 2
_REMOVAL_COSTS = {0.02: 2, 0.1: 3, 0.5: 5, 1.0: 20}
"""The cost of removing a row, by the fraction of its cell removed. It rises, to spread removals over many cells."""


def round_allocation(
    constraints: ConstraintSet, fractional_counts: FloatArray, size: float
) -> IntArray | None:
    """Return the feasible integer counts that are nearest to `fractional_counts`, or None if there are none.

    Args:
        constraints: The constraints to satisfy.
        fractional_counts: The rows to keep from each cell, from the continuous program.
        size: The maximum size of the continuous program's sample.
    """
    segment_totals = np.floor(
        np.minimum(
            constraints.membership @ fractional_counts + 50 * ACCUMULATED_TOLERANCE, size + ROW_TOLERANCE
        )
    )
    fractional_counts = _round_near_integers(fractional_counts, ACCUMULATED_TOLERANCE)
    kept_counts: IntArray | None = fractional_counts.astype(np.int64)
    if (fractional_counts % 1).any() or not constraints.is_satisfied_by(fractional_counts.astype(np.int64)):
        kept_counts = _find_nearest_allocation(constraints, fractional_counts, segment_totals)
    if kept_counts is None and (feasible_counts := find_integer_allocation(constraints, size)) is not None:
        kept_counts = _find_nearest_allocation(
            constraints, fractional_counts, constraints.membership @ feasible_counts
        )
    if kept_counts is not None and not constraints.is_satisfied_by(kept_counts):
        raise ArithmeticError("HiGHS returned a sample that violates the rules.")
    return kept_counts


def find_integer_allocation(constraints: ConstraintSet, size: float) -> IntArray | None:
    """Return feasible integer counts whose total is as near to `size` as possible, or None if there are none."""
    model = LinearProgram()
    kept_variables = model.add_variables([0] * len(constraints.row_counts), constraints.row_counts.tolist())
    totals = add_segment_totals(model, constraints, kept_variables)
    for constraint, factor, tolerance in zip(
        constraints.table, compute_margin_factors(constraints), constraints.rounding_tolerance, strict=True
    ):
        sign, terms = constraint["sign"], totals[[constraint["segment"], constraint["base"]]]
        model.add_inequality(
            terms,
            [sign, -sign * factor * constraint["share"]],
            sign * factor * constraint["count"] - tolerance,
        )
    size = np.floor(size + ROW_TOLERANCE)
    deviations = model.add_variables([0, 0], [size - 1, None])
    model.add_equality([totals[ALL_CELLS_SEGMENT], *deviations], [1, 1, -1], size)
    if model.minimize_cost(deviations, np.array([1, 1.5])) and model.solve_integer(
        kept_variables, optimal=True
    ):
        return model.get_values()[kept_variables].round().astype(np.int64)
    return None


def _find_nearest_allocation(
    constraints: ConstraintSet, fractional_counts: FloatArray, segment_totals: FloatArray
) -> IntArray | None:
    """Return the feasible integer counts that are nearest to `fractional_counts`, or None.

    Fixing the base segments at `segment_totals` makes every constraint's target a constant number of rows.
    """
    model, floor_counts = LinearProgram(), np.floor(fractional_counts)
    cells, signs, lengths, costs = _build_rounding_steps(constraints.row_counts, fractional_counts)
    steps = model.add_variables([0] * len(cells), lengths.tolist())
    segment_count = len(constraints.membership)
    totals = model.add_variables([None] * segment_count, [None] * segment_count)
    membership = constraints.membership.select_columns(cells, len(constraints.row_counts))
    for segment, (total, row_count) in enumerate(
        zip(totals, constraints.membership @ floor_counts, strict=True)
    ):
        step_indices = membership.segment_cells[segment]
        model.add_equality(
            [total, *steps[step_indices].tolist()], [1, *(-signs[step_indices]).tolist()], row_count
        )
    for base in {ALL_CELLS_SEGMENT, *constraints["base"]}:
        model.add_equality([totals[base]], [1], segment_totals[base])

    # After multiplying by its sign, every constraint is a lower bound.
    sign, target_rows = constraints["sign"], constraints.compute_target_rows(segment_totals)
    relaxed_bounds = sign * compute_margin_factors(constraints) * target_rows
    fractional_totals = _round_near_integers(
        constraints.membership @ fractional_counts, ACCUMULATED_TOLERANCE
    )
    preferred_bounds = _round_near_integers(
        np.clip(sign * fractional_totals[constraints["segment"]], relaxed_bounds, sign * target_rows)
    )
    min_bounds = np.ceil(_round_near_integers(relaxed_bounds - constraints.rounding_tolerance))
    violations = model.add_variables(
        [0] * len(constraints), (np.ceil(preferred_bounds) - min_bounds).tolist()
    )
    for constraint, violation, bound in zip(
        constraints.table, violations, np.ceil(preferred_bounds), strict=True
    ):
        model.add_inequality([totals[constraint["segment"]], violation], [constraint["sign"], 1], bound)
    violation_costs = np.where(
        preferred_bounds % 1 > 0, _WRONG_SIDE_COST + preferred_bounds % 1, _MISSED_TARGET_COST
    )

    is_solved = model.minimize_cost(
        np.concatenate([steps, violations]), np.concatenate([costs, violation_costs])
    )
    if not (is_solved and model.solve_integer(steps)):
        return None
    adjustments = np.bincount(cells, signs * model.get_values()[steps].round(), len(fractional_counts))
    return (floor_counts + adjustments).astype(np.int64)


def _build_rounding_steps(
    row_counts: IntArray, fractional_counts: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
    """Return the possible adjustments to `fractional_counts` rounded down.

    Returns:
        Parallel arrays of each adjustment's cell, direction (1 or -1), maximum rows, and cost per row.
    """
    floor_counts = np.floor(fractional_counts)
    fraction, is_empty = fractional_counts - floor_counts, floor_counts == 0
    # If not every cell can keep a row, larger cells have priority, which leaves fewer rows unrepresented.
    first_row_costs = _REPRESENTED_CELL_COST * (
        1 + row_counts / row_counts[is_empty & (fraction > 0)].max(initial=1)
    )
    steps = [
        (1, np.ceil(fraction), np.where(is_empty, first_row_costs, 1 - 2 * fraction)),
        (1, row_counts - np.ceil(fractional_counts), _ADDITION_COST + 1 / (1 + fractional_counts)),
    ]
    removed_counts = np.zeros(len(row_counts))
    for removed_fraction, cost in _REMOVAL_COSTS.items():
        length = np.floor(removed_fraction * floor_counts) - removed_counts
        full_cell_costs = _FULL_CELL_REMOVAL_COST * (floor_counts == row_counts)
        steps.append((-1, length, cost + 1 / (1 + fractional_counts) + full_cell_costs))
        removed_counts += length
    signs = np.repeat([float(sign) for sign, _, _ in steps], len(row_counts))
    lengths, costs = (np.concatenate([step[index] for step in steps]) for index in (1, 2))
    used = np.flatnonzero(lengths)
    return used % len(row_counts), signs[used], lengths[used], costs[used]


def _round_near_integers(values: FloatArray, tolerance: float = ROW_TOLERANCE) -> FloatArray:
    return np.where(np.abs(values - values.round()) < tolerance, values.round(), values)
