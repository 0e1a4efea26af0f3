"""The continuous relaxation of a sample: first the maximum size, then the most even keep-rates at that size."""

from collections.abc import Sequence

import numpy as np

from stratagem.arrays import BoolArray, FloatArray, IntArray
from stratagem.sampling.constraints import (
    ACCUMULATED_TOLERANCE,
    ALL_CELLS_SEGMENT,
    ROW_TOLERANCE,
    ConstraintSet,
)
from stratagem.sampling.linear_program import LinearProgram

_DUAL_TOLERANCE = 1e-7
"""A dual value below this fraction of the largest one is numerical noise."""

_MIN_COEFFICIENT = 1e-11


def add_segment_totals(
    model: LinearProgram, constraints: ConstraintSet, kept_variables: IntArray
) -> IntArray:
    """Add a variable for each segment's kept rows, so that a constraint needs only two terms; return their indices."""
    segment_count = len(constraints.membership)
    totals = model.add_variables([None] * segment_count, [None] * segment_count)
    for segment, total in enumerate(totals):
        cells = kept_variables[constraints.get_segment_cells(segment)].tolist()
        model.add_equality([*cells, total], [1] * len(cells) + [-1], 0)
    return totals


def compute_margin_factors(constraints: ConstraintSet) -> FloatArray:
    """Return the factor by which each constraint's target is multiplied when its whole margin is used."""
    factors: FloatArray = 1 - constraints["sign"] * constraints["margin"]
    return factors


class SamplingProgram:
    """The linear program of one sample, which is reused across solves."""

    def __init__(self, constraints: ConstraintSet) -> None:
        self.constraints = constraints
        # The solver's tolerances are absolute, so large tables are counted in larger units.
        self._unit = unit = 2.0 ** max(0, int(constraints.row_counts.sum()).bit_length() - 20)
        self._model = model = LinearProgram()
        self._kept_variables = model.add_variables(
            [0] * len(constraints.row_counts), (constraints.row_counts / unit).tolist()
        )
        totals = add_segment_totals(model, constraints, self._kept_variables)
        self._size_variable = totals[[ALL_CELLS_SEGMENT]]
        self._blend_variable = model.add_variables([0], [0])
        self._soft_indices = np.flatnonzero(constraints["margin"])
        self._margin_variables = model.add_variables(
            [0] * len(self._soft_indices), [None] * len(self._soft_indices)
        )

        def add_constraint(constraint: np.void, factor: float, *margin_variables: int) -> int:
            sign = constraint["sign"]
            terms = [totals[constraint["segment"]], totals[constraint["base"]], *margin_variables]
            coefficients = [sign, -sign * factor * constraint["share"], *[1] * len(margin_variables)]
            return model.add_inequality(terms, coefficients, sign * factor * constraint["count"] / unit)

        self._hard_bounds = (
            constraints["sign"] * compute_margin_factors(constraints) * constraints["count"] / unit
        )
        self._hard_constraints = np.array(
            [
                add_constraint(constraint, factor)
                for constraint, factor in zip(
                    constraints.table, compute_margin_factors(constraints), strict=True
                )
            ],
            int,
        )
        soft_constraints = [
            add_constraint(constraints.table[index], 1, margin_variable)
            for index, margin_variable in zip(self._soft_indices, self._margin_variables, strict=True)
        ]
        self._soft_constraints = np.array(soft_constraints, int)
        self._size_constraint = np.array([model.add_inequality(self._size_variable, [1], 0)])
        self._margin_constraint = np.array(
            [
                model.add_inequality(
                    [*self._margin_variables, *self._blend_variable],
                    [-1] * (len(soft_constraints) + 1),
                    -1e30,
                )
            ]
        )
        self._blended_constraints = np.concatenate(
            [self._hard_constraints, self._soft_constraints, self._size_constraint, self._margin_constraint]
        )
        self._blend_coefficients = np.full(len(self._blended_constraints), np.nan)
        self._scale = np.sqrt(constraints.row_counts.sum() * unit)
        self._relaxations = np.zeros(len(self._blended_constraints))
        self._margin_budget = 0.0
        model.minimize_cost(self._size_variable, -1)

    def maximize_size(self, dropped_targets: Sequence[int] = ()) -> float:
        """Return the maximum size of a sample without the targets at `dropped_targets`, or 0 if none is feasible."""
        model = self._model
        model.set_constraint_bounds(
            self._hard_constraints,
            np.where(self.constraints.get_target_mask(dropped_targets), -np.inf, self._hard_bounds),
        )
        model.set_constraint_bounds(np.concatenate([self._size_constraint, self._margin_constraint]), -np.inf)
        size = (
            model.get_values()[self._size_variable][0] * self._unit
            if model.minimize_cost(self._size_variable, -1)
            else 0.0
        )
        return float(size) if size >= 1 - ROW_TOLERANCE else 0.0

    def maximize_min_rates(self, size: float | None = None) -> FloatArray:
        """Return the fractional rows to keep from each cell, with lexicographically max-min keep-rates.

        The lowest keep-rate is as high as possible, then the second lowest, and so on.

        Args:
            size: The minimum number of rows in the sample, or None for the maximum feasible size.
        """
        model, max_size = self._model, self.maximize_size()
        if len(self._margin_variables):
            model.set_constraint_bounds(self._size_constraint, max_size / self._unit)
            model.reoptimize(self._margin_variables, 1)
            self._margin_budget = model.get_values()[self._margin_variables].sum() * self._unit
        size = max_size if size is None else size
        model.set_constraint_bounds(self._size_constraint, size / self._unit)
        model.set_constraint_bounds(self._margin_constraint, -self._margin_budget / self._unit)
        try:
            return self._raise_rates(size, _SegmentUpperBounds(self.constraints, max_size))
        finally:
            model.reset_tolerance()
            self._relaxations[:] = 0
            model.set_variable_bounds(self._blend_variable, 0, 0)
            model.set_variable_bounds(self._kept_variables, 0, self.constraints.row_counts / self._unit)

    def _raise_rates(self, size: float, upper_bounds: _SegmentUpperBounds) -> FloatArray:
        """Raise the keep-rate of all free cells together, fix the cells that can rise no further, and repeat.

        A sample whose free cells all have a rate of at least t is a blend, or convex combination: t times
        `max_counts`, which keeps all of their rows, plus 1 - t times any other allocation. In terms of the odds
        t / (1 - t) the constraints stay linear, so no constraint per cell is needed, and an iteration changes only
        the odds' column and some bounds.
        """
        model, row_counts = self._model, self.constraints.row_counts
        max_counts, is_free = row_counts.astype(float), np.ones(len(row_counts), bool)
        batch_size = 0
        while is_free.any() and not self._is_feasible(max_counts, size):
            # With `each`, the values reach their upper bounds one per iteration. If a batch of them can do so with
            # all other cells at no lower a rate, those iterations are skipped.
            rates = upper_bounds.find_lowest_rates(max_counts, is_free, batch_size)
            is_capped = ~np.isnan(rates)
            trial_counts = np.where(is_capped, rates * row_counts, max_counts)
            if is_capped.any() and self._is_feasible(trial_counts, size):
                return trial_counts
            self._set_blend_target(
                trial_counts, is_free & ~is_capped, size, np.max(rates[is_capped], initial=0)
            )
            cost = -max(1, int(row_counts[is_free & ~is_capped].sum())) / self._scale
            if not is_capped.any():
                model.reoptimize(self._blend_variable, cost)
            elif not model.minimize_cost(self._blend_variable, cost, retry=False):
                batch_size //= 4
                continue
            max_counts, is_free, values = trial_counts, is_free & ~is_capped, model.get_values()
            odds = values[self._blend_variable][0] * self._unit / self._scale
            duals, reduced_costs = model.get_duals(), model.get_reduced_costs()
            if abs(duals[self._size_constraint][0]) > _DUAL_TOLERANCE * np.abs([1, *duals]).max():
                upper_bounds.record_max_size(size)
            upper_bounds.record_tight_constraints(
                duals[self._hard_constraints],
                duals[self._soft_constraints],
                reduced_costs[self._margin_variables],
            )
            next_rate = np.nanmin(upper_bounds.find_lowest_rates(max_counts, is_free, 1), initial=1)
            batch_size = 2 * batch_size + 2 if odds / (1 + odds) > next_rate * (1 - 1e-6) else 0
            is_fixed = is_free & _find_fixed_cells(reduced_costs[self._kept_variables], is_free)
            remainder_counts = np.clip(values[self._kept_variables] * self._unit, 0, max_counts)
            kept_counts = np.where(is_free, (odds * row_counts + remainder_counts) / (1 + odds), max_counts)
            max_counts[is_fixed] = kept_counts[is_fixed]
            is_free &= ~is_fixed
            self._relax_constraints(kept_counts, size)
        return max_counts

    def _set_blend_target(
        self, max_counts: FloatArray, is_free: BoolArray, size: float, min_rate: float
    ) -> None:
        """Set the blend variable's coefficients for `max_counts`, and require a keep-rate of at least `min_rate`."""
        previous = self._blend_coefficients
        self._blend_coefficients = self._compute_slack(max_counts, size) / self._scale
        self._blend_coefficients[np.abs(self._blend_coefficients) < _MIN_COEFFICIENT] = 0
        for index in np.flatnonzero(self._blend_coefficients != previous):
            self._model.highs.changeCoeff(
                self._blended_constraints[index], self._blend_variable[0], self._blend_coefficients[index]
            )
        self._model.set_variable_bounds(
            self._kept_variables, np.where(is_free, 0, max_counts) / self._unit, max_counts / self._unit
        )
        self._model.set_variable_bounds(
            self._blend_variable, min_rate / (1 - min_rate) * self._scale / self._unit, np.inf
        )

    def _relax_constraints(self, kept_counts: FloatArray, size: float) -> None:
        """Relax each constraint by the solver's numerical violation of it, which would otherwise accumulate."""
        self._relaxations += np.maximum(0, -self._compute_slack(kept_counts, size, use_margin=True))
        soft_bounds = (self.constraints["sign"] * self.constraints["count"])[self._soft_indices]
        bounds = np.concatenate([self._hard_bounds * self._unit, soft_bounds, [size, -self._margin_budget]])
        self._model.set_constraint_bounds(
            self._blended_constraints, (bounds - self._relaxations) / self._unit
        )

    def _compute_slack(self, kept_counts: FloatArray, size: float, use_margin: bool = False) -> FloatArray:
        """Return the slack of each blended constraint in rows, after applying the needed margin if `use_margin`."""
        excess = self.constraints.compute_excess(kept_counts)[self._soft_indices]
        used_margin = np.maximum(0, -excess) * use_margin
        size_and_margin_slack = [kept_counts.sum() - size, self._margin_budget - used_margin.sum()]
        slack: FloatArray = (
            np.concatenate(
                [self.constraints.compute_slack(kept_counts), excess + used_margin, size_and_margin_slack]
            )
            + self._relaxations
        )
        return slack

    def _is_feasible(self, kept_counts: FloatArray, size: float) -> bool:
        return bool(self._compute_slack(kept_counts, size, use_margin=True).min() > -ACCUMULATED_TOLERANCE)


class _SegmentUpperBounds:
    """Upper bounds on the kept rows of each value, for the `each` rule with the most values."""

    def __init__(self, constraints: ConstraintSet, size: float) -> None:
        rule_indices = np.array([target.rule_index for target in constraints.targets])[constraints["target"]]
        largest_rule_index = np.argmax([len(rule.values or ()) for rule in constraints.rules])
        self._constraints = constraints
        self._rule_mask = (rule_indices == largest_rule_index) & (constraints["base"] == ALL_CELLS_SEGMENT)
        self._max_rows = np.full(len(constraints.membership), np.inf)
        self.record_max_size(size)

    def record_max_size(self, size: float) -> None:
        """Tighten the bounds, given that the sample has at most `size` rows."""
        constraints = self._constraints
        self._target_rows = constraints["share"] * size + constraints["count"]
        self._reduce_bounds(constraints["sign"] < 0, compute_margin_factors(constraints))

    def record_tight_constraints(
        self, duals: FloatArray, soft_duals: FloatArray, margin_costs: FloatArray
    ) -> None:
        """Tighten the bounds with the constraints that are tight in every optimum.

        A constraint with a non-zero dual value is tight, so even a minimum is then an upper bound. The same holds for
        the target before its margin: of a minimum with a non-zero entry in `soft_duals`, or of a maximum with a
        non-zero entry in `margin_costs`.
        """
        constraints, is_soft = self._constraints, self._constraints["margin"] > 0
        target_duals = np.zeros(len(constraints))
        target_duals[is_soft] = np.where(constraints["sign"][is_soft] > 0, soft_duals, margin_costs)
        tolerance = _DUAL_TOLERANCE * np.abs([1, *duals, *target_duals]).max()
        self._reduce_bounds(np.abs(duals) > tolerance, compute_margin_factors(constraints))
        self._reduce_bounds(np.abs(target_duals) > tolerance, 1)

    def find_lowest_rates(self, max_counts: FloatArray, is_free: BoolArray, count: int) -> FloatArray:
        """Return the keep-rate at which free cells reach their value's bound, for the `count` lowest such rates.

        Other cells get NaN.
        """
        result, membership = np.full(len(max_counts), np.nan), self._constraints.membership
        if count:
            remaining_rows = self._max_rows - membership @ (max_counts * ~is_free)
            free_rows = membership @ (max_counts * is_free)
            segments = np.flatnonzero((free_rows > 0) & (remaining_rows < free_rows - ACCUMULATED_TOLERANCE))
            rates = np.maximum(0, remaining_rows[segments]) / free_rows[segments]
            for index in np.argsort(rates, kind="stable")[:count]:
                result[self._constraints.get_segment_cells(segments[index])] = rates[index]
        return np.where(is_free, result, np.nan)

    def _reduce_bounds(self, mask: BoolArray, factors: FloatArray | float) -> None:
        selected = mask & self._rule_mask
        np.minimum.at(
            self._max_rows, self._constraints["segment"][selected], (factors * self._target_rows)[selected]
        )


def _find_fixed_cells(reduced_costs: FloatArray, is_free: BoolArray) -> BoolArray:
    """Return a mask of the cells with a non-zero reduced cost, which have the same value in every optimum."""
    costs = np.where(is_free, np.abs(reduced_costs), -1)
    is_fixed: BoolArray = costs >= _DUAL_TOLERANCE * costs.max()
    return is_fixed
