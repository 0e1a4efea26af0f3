"""Translates rules into linear constraints on the number of rows kept from each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stratagem.arrays import BoolArray, FloatArray, IntArray

ALL_CELLS_SEGMENT = 0
"""The index of the segment that contains every cell."""

ROW_TOLERANCE = 1e-6
"""The numerical tolerance of one solve, in rows."""

ACCUMULATED_TOLERANCE = 1e-3
"""The numerical tolerance after the many solves that equalise keep-rates, in rows."""


@dataclass(frozen=True)
class CellRule:
    """One rule, with its condition resolved to cell indices."""

    name: str
    targets: Mapping[str, Any]
    cells: IntArray
    """The indices of the cells that satisfy the rule's condition."""
    values: Mapping[str, IntArray] | None = None
    """For an `each` rule, the same cells by value."""
    reference: Mapping[str | None, float] = field(default_factory=dict)
    """The reference table's shares by value, or under None without `each`."""
    is_hard: bool = False
    """Whether the rule is exempt from the margin."""


class RuleTarget(NamedTuple):
    """One target of a rule, such as `kind="min_share"` and `value=0.3`."""

    rule_index: int
    kind: str
    value: Any

    def __str__(self) -> str:
        return f"{self.kind} {self.formatted_value}"

    @property
    def formatted_value(self) -> str:
        if isinstance(self.value, str):
            return self.value
        return f"{self.value:,}" if self.kind.endswith("count") else f"{100 * self.value:.10g}%"


_CONSTRAINT_DTYPE = np.dtype(
    [
        ("target", np.int64),
        ("segment", np.int64),
        ("sign", np.float64),
        ("share", np.float64),
        ("base", np.int64),
        ("count", np.float64),
        ("margin", np.float64),
    ]
)


@dataclass(frozen=True)
class MembershipMatrix:
    """A sparse 0/1 matrix with a row for each segment and a column for each cell.

    `scipy.sparse` is slow to import, and validating rules or reading a report also imports this module.
    """

    segment_cells: Sequence[IntArray]

    def __len__(self) -> int:
        return len(self.segment_cells)

    def select_columns(self, cells: IntArray, cell_count: int) -> MembershipMatrix:
        """Return the matrix whose column n is column `cells[n]` of this one, which has `cell_count` columns."""
        order, copy_counts = np.argsort(cells, kind="stable"), np.bincount(cells, minlength=cell_count)
        ends = copy_counts.cumsum()

        def find_columns(segment: IntArray) -> IntArray:
            counts = copy_counts[segment]
            return order[np.arange(counts.sum()) + (ends[segment] - counts.cumsum()).repeat(counts)]

        return MembershipMatrix([find_columns(segment) for segment in self.segment_cells])

    def __matmul__(self, cell_values: IntArray | FloatArray) -> FloatArray:
        """Return the sum of `cell_values` over each segment."""
        segments, cells = self._coordinates
        return np.bincount(segments, cell_values[cells], len(self)).astype(np.float64)

    @cached_property
    def _coordinates(self) -> tuple[IntArray, IntArray]:
        sizes = [len(cells) for cells in self.segment_cells]
        return np.arange(len(sizes)).repeat(sizes), np.concatenate(self.segment_cells)


@dataclass(frozen=True)
class ConstraintSet:
    """The constraints of one sample, as the rows of `table`.

    Each requires a segment's kept rows to be at least (`sign` 1) or at most (`sign` -1) `share * base + count`.
    `base` is another segment's kept rows, usually the whole sample's. An exact target is two constraints.
    """

    row_counts: IntArray
    """The number of rows in each cell."""
    rules: Sequence[CellRule]
    targets: Sequence[RuleTarget]
    membership: MembershipMatrix
    table: NDArray[np.void]

    @classmethod
    def from_rules(
        cls, row_counts: IntArray, rules: Sequence[CellRule], margin: float = 0.0
    ) -> ConstraintSet:
        """Build the constraints of `rules`.

        Args:
            row_counts: The number of rows in each cell.
            rules: The rules.
            margin: How far each target may move, as a fraction of itself.
        """
        segments, targets, table = [np.arange(len(row_counts))], list[RuleTarget](), []
        for rule_index, rule in enumerate(rules):
            cells_by_value: dict[str | None, IntArray] = {value: np.arange(0) for value in rule.reference}
            cells_by_value.update([(None, rule.cells)] if rule.values is None else rule.values.items())
            first_segment, base_segment = len(segments), ALL_CELLS_SEGMENT
            segments += cells_by_value.values()
            if rule.targets.get("share") == "equal" and len(rule.cells) < len(row_counts):
                base_segment = len(segments)
                segments.append(rule.cells)
            for kind, target_value in rule.targets.items():
                signs = {"min": [1], "max": [-1]}.get(kind[:3], [1, -1])
                for segment, (value, cells) in enumerate(cells_by_value.items(), first_segment):
                    share_base_count: tuple[float, int, float]
                    if target_value == "equal":
                        share_base_count = (1 / len(cells_by_value), base_segment, 0)
                    elif target_value == "reference":
                        share_base_count = (rule.reference.get(value, 0.0), ALL_CELLS_SEGMENT, 0)
                    elif kind.endswith("share"):
                        share_base_count = (target_value, ALL_CELLS_SEGMENT, 0)
                    elif kind == "min_count" and value is not None:
                        share_base_count = (
                            0,
                            ALL_CELLS_SEGMENT,
                            min(target_value, int(row_counts[cells].sum())),
                        )
                    else:
                        share_base_count = (0, ALL_CELLS_SEGMENT, target_value)
                    rule_margin = 0 if rule.is_hard else margin
                    table += [(len(targets), segment, sign, *share_base_count, rule_margin) for sign in signs]
                targets.append(RuleTarget(rule_index, kind, target_value))
        return cls(
            row_counts, rules, targets, MembershipMatrix(segments), np.array(table, dtype=_CONSTRAINT_DTYPE)
        )

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self.table[column]

    def __len__(self) -> int:
        return len(self.table)

    def get_segment_cells(self, segment: int) -> IntArray:
        return self.membership.segment_cells[segment]

    def get_target_mask(self, targets: Sequence[int]) -> BoolArray:
        return np.isin(self["target"], targets)

    def select_targets(self, targets: Sequence[int]) -> ConstraintSet:
        return replace(self, table=self.table[self.get_target_mask(targets)])

    def with_values(self, mask: BoolArray, column: str, values: Any) -> ConstraintSet:
        """Return a copy in which `column` is set to `values` for the constraints in `mask`."""
        table = self.table.copy()
        table[column] = np.where(mask, values, table[column])
        return replace(self, table=table)

    def compute_target_rows(self, totals: FloatArray) -> FloatArray:
        """Return each constraint's target in rows, given the kept rows of each segment in `totals`."""
        target_rows: FloatArray = self["share"] * totals[self["base"]] + self["count"]
        return target_rows

    def compute_excess(self, kept_counts: IntArray | FloatArray) -> FloatArray:
        """Return the rows by which each constraint is satisfied without its margin; negative if it is violated."""
        totals = self.membership @ kept_counts
        excess: FloatArray = self["sign"] * (totals[self["segment"]] - self.compute_target_rows(totals))
        return excess

    def compute_slack(self, kept_counts: IntArray | FloatArray) -> FloatArray:
        """Return the rows by which each constraint is satisfied with its margin; negative if it is violated."""
        slack: FloatArray = self.compute_excess(kept_counts) + self["margin"] * self.compute_target_rows(
            self.membership @ kept_counts
        )
        return slack

    @property
    def rounding_tolerance(self) -> FloatArray:
        """The rows by which an integer solution may violate each constraint: 0 for a count, 0% or 100%, else 1."""
        return ((self["share"] > 0) & (self["share"] < 1)).astype(float)

    def is_satisfied_by(self, kept_counts: IntArray) -> bool:
        is_within_bounds = kept_counts.any() and ((kept_counts >= 0) & (kept_counts <= self.row_counts)).all()
        return bool(
            is_within_bounds
            and (self.compute_slack(kept_counts) + self.rounding_tolerance >= -ROW_TOLERANCE).all()
        )
