"""A linear program that is built with PuLP and solved by HiGHS."""

from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import highspy
import numpy as np

from stratagem.arrays import FloatArray, IntArray
from stratagem.sampling.constraints import ROW_TOLERANCE

_NEIGHBORHOOD_SIZE = 400
_MAX_MIP_NODES = 200
_TOLERANCE, _MAX_TOLERANCE = 1e-7, 2e-2
_PERTURBATION_OPTION = "dual_simplex_cost_perturbation_multiplier"
_FAST_OPTIONS: dict[str, Any] = {
    "presolve": "off",
    _PERTURBATION_OPTION: 1000.0,
    "simplex_iteration_limit": 50_000,
}
"""Most cells have the same cost, and the default perturbation is too small to break so many ties."""
_ROBUST_OPTIONS: dict[str, Any] = {
    "presolve": "on",
    _PERTURBATION_OPTION: 1.0,
    "simplex_iteration_limit": highspy.kHighsIInf,
}


class LinearProgram:
    """A minimisation problem. Variables and constraints are indexed in the order they are added, as in HiGHS.

    PuLP rebuilds the solver's model for every solve. A sample takes hundreds of solves that differ in a few bounds,
    so those modify `highs` in place and warm-start from the previous solution. They use the dual simplex method,
    which moves many cells between their bounds in one iteration; the primal method needs an iteration for each.
    """

    def __init__(self) -> None:
        # Importing PuLP takes longer than validating a project does, and only solving needs it.
        self._pulp = import_module("pulp")
        self._problem = self._pulp.LpProblem("sample", self._pulp.LpMinimize)
        self._variables: list[Any] = []
        self._constraint_count = 0
        self._tolerance = _TOLERANCE
        self.highs: Any = None

    def add_variables(
        self, lower_bounds: Iterable[float | None], upper_bounds: Iterable[float | None]
    ) -> IntArray:
        """Add one variable for each pair of bounds, where None is unbounded, and return their indices."""
        first_index = len(self._variables)
        for lower, upper in zip(lower_bounds, upper_bounds, strict=True):
            self._variables.append(self._problem.add_variable(f"v{len(self._variables)}", lower, upper))
        return np.arange(first_index, len(self._variables))

    def add_inequality(self, variables: Iterable[int], coefficients: Iterable[float], bound: float) -> int:
        """Require the weighted sum of `variables` to be at least `bound`, and return the constraint's index."""
        return self._add_constraint(self._build_expression(variables, coefficients) >= float(bound))

    def add_equality(self, variables: Iterable[int], coefficients: Iterable[float], value: float) -> int:
        """Require the weighted sum of `variables` to equal `value`, and return the constraint's index."""
        return self._add_constraint(self._build_expression(variables, coefficients) == float(value))

    def minimize_cost(self, variables: IntArray, costs: FloatArray | float, retry: bool = True) -> bool:
        """Solve the continuous problem, and return whether an optimum was found.

        Args:
            variables: The indices of the variables in the objective.
            costs: Their coefficients.
            retry: Whether to solve again from scratch, with no iteration limit, if the fast solve fails.
        """
        all_variables = np.arange(len(self._variables))
        all_costs = np.zeros(len(all_variables))
        all_costs[variables] = costs
        if self.highs is None:
            self._problem.setObjective(self._build_expression(variables, all_costs[variables]))
            self._problem.solve(self._pulp.HiGHS(msg=False, small_matrix_value=1e-12, **_FAST_OPTIONS))
            self.highs = self._problem.solverModel
        else:
            self.highs.changeColsCost(len(all_variables), all_variables, all_costs)
            self._run_solver(**_FAST_OPTIONS)
        if retry and not self._is_optimal():
            self.highs.clearSolver()
            self._run_solver(**_ROBUST_OPTIONS)
        return self._is_optimal()

    def reoptimize(self, variables: IntArray, costs: float) -> None:
        """Minimise a new objective, given that the previous solution is still feasible up to numerical error.

        That error accumulates over hundreds of solves, so the feasibility tolerance is raised when necessary.

        Raises:
            ArithmeticError: No optimum is found even at the maximum tolerance.
        """
        while not self.minimize_cost(variables, costs):
            self._tolerance *= 10
            if self._tolerance > _MAX_TOLERANCE:
                raise ArithmeticError("HiGHS found no optimum of a program that has one.")
            self.highs.setOptionValue("primal_feasibility_tolerance", self._tolerance)

    def reset_tolerance(self) -> None:
        self._tolerance = _TOLERANCE
        self.highs.setOptionValue("primal_feasibility_tolerance", _TOLERANCE)

    def solve_integer(self, variables: IntArray, optimal: bool = False) -> bool:
        """After `minimize_cost`, find integer values for `variables`, and return whether there are any.

        The search is limited by nodes, never by time, so its result does not depend on the machine's load.

        Args:
            variables: The indices of the variables that must be integers.
            optimal: Whether to find the optimum, instead of a good solution quickly.
        """
        values, reduced_costs = self.get_values()[variables], self.get_reduced_costs()[variables]
        is_fractional = np.abs(values - values.round()) > ROW_TOLERANCE
        if not is_fractional.any():
            return True
        self.highs.changeColsIntegrality(len(variables), variables, np.ones(len(variables), dtype=np.uint8))
        if optimal:
            self.highs.setOptionValue("mip_rel_gap", 0.0)
            return self._solve_mip(highspy.kHighsIInf)
        # Few variables are fractional, and freeing those with the lowest reduced costs nearly always suffices.
        fixed_indices = np.sort(
            np.argsort(np.where(is_fractional, -1, np.abs(reduced_costs)), kind="stable")[
                is_fractional.sum() + _NEIGHBORHOOD_SIZE :
            ]
        )
        program = self.highs.getLp()
        lower_bounds, upper_bounds = np.array(program.col_lower_), np.array(program.col_upper_)
        self.set_variable_bounds(
            variables[fixed_indices], values[fixed_indices].round(), values[fixed_indices].round()
        )
        if self._solve_mip(_MAX_MIP_NODES):
            return True
        self.set_variable_bounds(variables, lower_bounds[variables], upper_bounds[variables])
        self.highs.setOptionValue("mip_rel_gap", 0.5)
        return self._solve_mip(highspy.kHighsIInf)

    def set_variable_bounds(
        self, variables: IntArray, lower_bounds: FloatArray | float, upper_bounds: FloatArray | float
    ) -> None:
        size = len(variables)
        self.highs.changeColsBounds(
            size, variables, np.full(size, lower_bounds, float), np.full(size, upper_bounds, float)
        )

    def set_constraint_bounds(self, constraints: IntArray, bounds: FloatArray | float) -> None:
        """Set the lower bounds of inequality constraints. Negative infinity disables a constraint."""
        size = len(constraints)
        self.highs.changeRowsBounds(size, constraints, np.full(size, bounds, float), np.full(size, np.inf))

    def get_values(self) -> FloatArray:
        return np.array(self.highs.getSolution().col_value)

    def get_reduced_costs(self) -> FloatArray:
        return np.array(self.highs.getSolution().col_dual)

    def get_duals(self) -> FloatArray:
        return np.array(self.highs.getSolution().row_dual)

    def _run_solver(self, **options: Any) -> None:
        for name, value in options.items():
            self.highs.setOptionValue(name, value)
        self.highs.run()

    def _is_optimal(self) -> bool:
        return bool(self.highs.getModelStatus() == highspy.HighsModelStatus.kOptimal)

    def _solve_mip(self, max_nodes: int) -> bool:
        self.highs.clearSolver()
        self._run_solver(**_ROBUST_OPTIONS, mip_max_nodes=max_nodes)
        return bool(self.highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible)

    def _build_expression(self, variables: Iterable[int], coefficients: Iterable[float]) -> Any:
        # Multiplication is slow in PuLP, so variables that share a coefficient are summed first.
        variables_by_coefficient = defaultdict(list)
        for index, coefficient in zip(variables, coefficients, strict=True):
            variables_by_coefficient[float(coefficient)].append(self._variables[index])
        return self._pulp.lpSum(
            coefficient * self._pulp.lpSum(terms) for coefficient, terms in variables_by_coefficient.items()
        )

    def _add_constraint(self, constraint: Any) -> int:
        self._problem += constraint
        self._constraint_count += 1
        return self._constraint_count - 1
