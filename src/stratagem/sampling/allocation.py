"""Decides how many rows to keep from each cell, and finds the rules that limit the sample's size."""

from dataclasses import dataclass
from math import ceil, floor

from stratagem.arrays import BoolArray, FloatArray, IntArray
from stratagem.sampling.conflict import build_conflict_error
from stratagem.sampling.constraints import ACCUMULATED_TOLERANCE, ROW_TOLERANCE, ConstraintSet
from stratagem.sampling.program import SamplingProgram
from stratagem.sampling.rounding import round_allocation

MIN_SIZE_FRACTION = 0.99
"""The sample may shrink to this fraction of its maximum size, to keep rows from cells that would be empty."""


@dataclass(frozen=True)
class Allocation:
    kept_counts: IntArray
    gains: dict[int, int]
    """For each binding rule's index, the number of rows that dropping the rule would add."""
    jointly: bool = False
    """Whether the rules in `gains` add rows only if they are all dropped."""


def allocate_rows(constraints: ConstraintSet, group: str | None = None) -> Allocation:
    """Return the largest allocation that satisfies `constraints`, with keep-rates as even as possible.

    Args:
        constraints: The cells' row counts and the rules' constraints.
        group: For error messages, the condition that selects this group of rows, such as `day is 2024-01-02`.

    Raises:
        ConflictError: No sample satisfies the constraints.
    """
    if (constraints.compute_excess(constraints.row_counts) >= -ROW_TOLERANCE).all():
        return Allocation(constraints.row_counts, {})
    program = SamplingProgram(constraints)
    if not (size := program.maximize_size()):
        raise build_conflict_error(program, group)
    fractional_counts = program.maximize_min_rates()
    if (kept_counts := round_allocation(constraints, fractional_counts, size)) is None:
        raise build_conflict_error(program, group)

    is_emptied = _find_emptied_cells(constraints, fractional_counts)
    reduced_size = ceil(MIN_SIZE_FRACTION * size - ROW_TOLERANCE)
    if is_emptied.any() and reduced_size < size - ROW_TOLERANCE:
        reduced_counts = program.maximize_min_rates(reduced_size)
        is_restored = is_emptied & (reduced_counts > ACCUMULATED_TOLERANCE)
        if (
            is_restored.any()
            and (alternative := round_allocation(constraints, reduced_counts, size)) is not None
            and alternative[is_restored].any()
        ):
            kept_counts = alternative
    return Allocation(kept_counts, *_compute_rule_gains(program, size, fractional_counts))


def _find_emptied_cells(constraints: ConstraintSet, fractional_counts: FloatArray) -> BoolArray:
    """Return a mask of the cells with no rows kept, other than those that a target of zero excludes."""
    is_emptied = fractional_counts <= ACCUMULATED_TOLERANCE
    for constraint in constraints.table[
        (constraints["sign"] < 0) & (constraints["share"] == 0) & (constraints["count"] == 0)
    ]:
        is_emptied[constraints.get_segment_cells(constraint["segment"])] = False
    return is_emptied


def _compute_rule_gains(
    program: SamplingProgram, size: float, fractional_counts: FloatArray
) -> tuple[dict[int, int], bool]:
    """Return the values of `Allocation.gains` and `Allocation.jointly`."""
    constraints = program.constraints

    def get_size_without(rule_indices: list[int]) -> float:
        return program.maximize_size(
            [index for index, target in enumerate(constraints.targets) if target.rule_index in rule_indices]
        )

    def compute_gain(relaxed_size: float) -> int:
        return floor(relaxed_size + ROW_TOLERANCE) - floor(size + ROW_TOLERANCE)

    # A rule that has slack in any sample of maximum size cannot be binding.
    tight_rules = sorted(
        {
            constraints.targets[index].rule_index
            for index in constraints["target"][constraints.compute_slack(fractional_counts) < 0.5]
        }
    )
    individual_gains = {
        rule_index: compute_gain(relaxed_size)
        for rule_index in tight_rules
        if (relaxed_size := get_size_without([rule_index])) > size + 1e-3
    }
    if individual_gains or size > constraints.row_counts.sum() - ROW_TOLERANCE:
        return individual_gains, False
    joint_rules = tight_rules
    for rule_index in tight_rules:
        if (
            get_size_without(remaining_rules := [index for index in joint_rules if index != rule_index])
            > size + 1e-3
        ):
            joint_rules = remaining_rules
    return dict.fromkeys(joint_rules, compute_gain(get_size_without(joint_rules))), True
