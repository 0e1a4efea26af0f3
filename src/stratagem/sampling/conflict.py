"""Explains why no sample satisfies the rules, and finds the nearest target that would be feasible."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import chain, combinations, islice

import numpy as np

from stratagem.errors import ConflictError
from stratagem.sampling.constraints import ConstraintSet
from stratagem.sampling.program import SamplingProgram
from stratagem.sampling.rounding import find_integer_allocation

_MAX_SUBSETS = 2_000
"""The number of smaller subsets to test after an irreducible conflict has been found."""

_SHARE_STEPS = 1_000_000
_MARGIN_STEPS = 1_000


def build_conflict_error(program: SamplingProgram, group: str | None) -> ConflictError:
    """Return an error that lists a minimal set of conflicting targets, and a change that resolves the conflict.

    Args:
        program: A program that has no solution in whole rows.
        group: The condition that selects the group of rows being sampled, or None for the whole table.
    """
    constraints = program.constraints
    all_targets = range(len(constraints.targets))
    is_fractionally_feasible = bool(program.maximize_size())

    def are_feasible(targets: list[int]) -> bool:
        if is_fractionally_feasible:
            return _is_feasible(constraints.select_targets(targets))
        return bool(
            program.maximize_size(dropped_targets=[index for index in all_targets if index not in targets])
        )

    conflicting_targets = _find_minimal_conflict(list(all_targets), are_feasible)
    qualifier = "of whole rows " if is_fractionally_feasible else ""
    heading = f"No sample {qualifier}meets {'this rule' if len(conflicting_targets) == 1 else 'these rules together'}:"
    names = [constraints.rules[constraints.targets[index].rule_index].name for index in conflicting_targets]
    if group:
        heading = f"Where {group}: {heading}"
    width = max(map(len, names))
    lines = [
        f"  {name:{width}}   {constraints.targets[index]}{_describe_shortage(constraints, index)}"
        for name, index in zip(names, conflicting_targets, strict=True)
    ]
    remedy = _suggest_remedy(constraints, conflicting_targets, "All rules hold") or _suggest_remedy(
        constraints.select_targets(conflicting_targets), conflicting_targets, "These hold"
    )
    message = "\n".join([heading, *lines, remedy or "No change to a target resolves this, so drop a rule."])
    rule_indices = [constraints.targets[index].rule_index for index in conflicting_targets]
    user_rule_indices = [index for index in rule_indices if not constraints.rules[index].is_hard]
    return ConflictError(message, key=("rules", user_rule_indices[-1]))


def _find_minimal_conflict(targets: list[int], are_feasible: Callable[[list[int]], bool]) -> list[int]:
    """Return an infeasible subset of `targets` from which none can be removed, preferring the smallest."""
    conflict = targets
    for target in reversed(targets):
        if not are_feasible(remaining := [candidate for candidate in conflict if candidate != target]):
            conflict = remaining
    smaller_subsets = chain.from_iterable(combinations(targets, size) for size in range(1, len(conflict)))
    return next(
        (
            list(candidate)
            for candidate in islice(smaller_subsets, _MAX_SUBSETS)
            if not are_feasible(list(candidate))
        ),
        conflict,
    )


def _is_feasible(constraints: ConstraintSet) -> bool:
    size = SamplingProgram(constraints).maximize_size()
    return bool(size) and find_integer_allocation(constraints, size) is not None


def _describe_shortage(constraints: ConstraintSet, target: int) -> str:
    """Return a note if a segment has fewer rows than `target` needs regardless of other rules, or an empty string."""
    rule = constraints.rules[constraints.targets[target].rule_index]
    available = (constraints.membership @ constraints.row_counts)[constraints["segment"]]
    required = np.maximum(constraints["count"], constraints["share"] > 0)
    if not (constraints.get_target_mask([target]) & (constraints["sign"] > 0) & (available < required)).any():
        return ""
    if rule.values is None:
        return f"   ({constraints.row_counts[rule.cells].sum():,} rows available)"
    rows_by_value = dict.fromkeys(rule.reference, 0) | {
        value: constraints.row_counts[cells].sum() for value, cells in rule.values.items()
    }
    value = min(rows_by_value, key=rows_by_value.__getitem__)
    return f"   ({rows_by_value[value]:,} rows available for {value})"


def _suggest_remedy(constraints: ConstraintSet, conflicting_targets: list[int], subject: str) -> str | None:
    """Return a sentence that starts with `subject` and names a feasible target or margin, or None."""
    for index in reversed(conflicting_targets):
        target = constraints.targets[index]
        if (
            not isinstance(target.value, str)
            and (value := _find_nearest_feasible_value(constraints, index)) is not None
        ):
            rule = constraints.rules[target.rule_index]
            setting = "`size`" if rule.is_hard else f"the {target.kind} of `{rule.name}`"
            direction = "at most" if value < target.value else "at least"
            return f"{subject} if {setting} is {direction} {target._replace(value=value).formatted_value}."
    is_soft = np.array(
        [
            not constraints.rules[constraints.targets[target_index].rule_index].is_hard
            for target_index in constraints["target"]
        ]
    )

    def with_margin(steps: int) -> ConstraintSet:
        return constraints.with_values(is_soft, "margin", steps / _MARGIN_STEPS)

    steps = _find_min_relaxation(with_margin, _MARGIN_STEPS - 1)
    if steps is None or not _is_feasible(with_margin(steps)):
        return None
    return f"{subject} with a `margin` of {100 * steps / _MARGIN_STEPS:g}%."


def _find_nearest_feasible_value(constraints: ConstraintSet, index: int) -> float | None:
    """Return the feasible value that is nearest to the target at `index`, or None.

    The target is widened in both directions until it is feasible, and then each end of that range is tested.
    """
    target, target_mask = constraints.targets[index], constraints.get_target_mask([index])
    column = target.kind.removeprefix("min_").removeprefix("max_")
    scale, max_value = (
        (_SHARE_STEPS, _SHARE_STEPS) if column == "share" else (1, int(constraints.row_counts.sum()))
    )
    center = round(target.value * scale)

    def with_target_range(low: int, high: int) -> ConstraintSet:
        # With `each`, a min_count is capped at the rows that each value has.
        lower_bounds = (
            np.minimum(constraints[column], low / scale) if target.kind == "min_count" else low / scale
        )
        return constraints.with_values(
            target_mask, column, np.where(constraints["sign"] > 0, lower_bounds, high / scale)
        )

    distance = _find_min_relaxation(
        lambda steps: with_target_range(max(0, center - steps), center + steps), max(max_value, center)
    )
    if distance is None:
        return None
    # An integer solution may need slightly more relaxation than a fractional one.
    candidates = (center + direction * (distance + extra) for extra in range(3) for direction in (-1, 1))
    candidate = next(
        (
            candidate
            for candidate in candidates
            if 0 <= candidate <= max_value and _is_feasible(with_target_range(candidate, candidate))
        ),
        None,
    )
    return candidate if candidate is None or column == "count" else candidate / scale


def _find_min_relaxation(relax: Callable[[int], ConstraintSet], max_steps: int) -> int | None:
    """Return the fewest steps for which `relax(steps)` has a fractional solution, or None if `max_steps` has none."""
    is_feasible = partial(_is_relaxation_feasible, relax)
    return bisect_left(range(max_steps), True, key=is_feasible) if is_feasible(max_steps) else None


def _is_relaxation_feasible(relax: Callable[[int], ConstraintSet], steps: int) -> bool:
    return bool(SamplingProgram(relax(steps)).maximize_size())
