"""The report of a sample: each rule's targets, the rows that were available, and the rows that were kept."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from html import escape
from typing import Any, NamedTuple

from stratagem.arrays import IntArray
from stratagem.sampling.allocation import Allocation
from stratagem.sampling.constraints import ConstraintSet
from stratagem.text import sanitize_line

_MAX_VALUES_SHOWN = 12
_BEFORE_COLOR, _AFTER_COLOR = "#9aa5b1", "#2a7de1"


@dataclass(frozen=True)
class ValueReport:
    """The rows available and kept for one value of an `each` rule."""

    value: str
    available: int
    got: int


@dataclass(frozen=True)
class RuleReport:
    """The targets of one rule, and the rows available and kept for it."""

    name: str
    wanted: str
    available: int
    """The number of the table's rows that satisfy the rule's condition."""
    got: int
    """The number of the sample's rows that satisfy it."""
    binding: bool
    """Whether the rule limits the size."""
    gain: int
    """The number of rows that dropping the rule would add to the sample."""
    values: tuple[ValueReport, ...] = ()
    """For an `each` rule, its values in descending order of available rows."""


class _ReportLine(NamedTuple):
    name: str
    target: str
    available: int
    kept: int
    gain: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """The result of one sample. It prints as a table, and a notebook shows it as a chart."""

    rows_in: int
    rows_out: int
    unrepresented: int
    """The number of rows in cells from which none was kept. No weight accounts for them."""
    effective_size: float
    """The size of an unweighted sample that would estimate a mean as precisely."""
    cells: int
    rules: tuple[RuleReport, ...]
    """In the order given, then `size` if there is one."""
    jointly: bool = False
    """Whether the binding rules are redundant, so that their gain requires dropping all of them."""

    @classmethod
    def from_allocation(cls, constraints: ConstraintSet, allocation: Allocation) -> Report:
        row_counts, kept_counts = constraints.row_counts, allocation.kept_counts

        def count_available_and_kept(cells: IntArray) -> tuple[int, int]:
            return int(row_counts[cells].sum()), int(kept_counts[cells].sum())

        rule_reports = []
        for index, rule in enumerate(constraints.rules):
            targets = ", ".join(str(target) for target in constraints.targets if target.rule_index == index)
            values = [
                ValueReport(value, *count_available_and_kept(cells))
                for value, cells in (rule.values or {}).items()
            ]
            values.sort(key=lambda value: -value.available)
            binding, gain = index in allocation.gains, allocation.gains.get(index, 0)
            rule_reports.append(
                RuleReport(
                    rule.name, targets, *count_available_and_kept(rule.cells), binding, gain, tuple(values)
                )
            )
        represented_counts = row_counts[kept_counts > 0].astype(float)
        effective_size = compute_effective_size(
            represented_counts.sum(), (represented_counts**2 / kept_counts[kept_counts > 0]).sum()
        )
        unrepresented = int(row_counts[kept_counts == 0].sum())
        return cls(
            int(row_counts.sum()),
            int(kept_counts.sum()),
            unrepresented,
            effective_size,
            len(row_counts),
            tuple(rule_reports),
            allocation.jointly,
        )

    def to_dict(self) -> dict[str, Any]:
        report = asdict(self)
        return report | {"rules": [rule | {"values": list(rule["values"])} for rule in report["rules"]]}

    @classmethod
    def from_dict(cls, report: Mapping[str, Any]) -> Report:
        rules = [
            RuleReport(**rule | {"values": tuple(ValueReport(**value) for value in rule["values"])})
            for rule in report["rules"]
        ]
        return cls(**{**report, "rules": tuple(rules)})

    def __repr__(self) -> str:
        table = [["rule", "wanted", "available", "", "got", "", "if dropped"]]
        table += [[sanitize_line(text) for text in self._format_line(line)] for line in self._iter_lines()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(
                f"{text:{alignment}{width}}"
                for text, alignment, width in zip(row, "<<>>>>>", widths, strict=True)
            )
            for row in table
        ]
        return "\n".join(
            [*(map(str.rstrip, lines) if self.rules else []), *map(sanitize_line, self._iter_summary_lines())]
        )

    def _repr_html_(self) -> str:
        def render_bar(row_count: int, total_count: int, color: str) -> str:
            width = 100 * row_count / max(total_count, 1)
            return f'<div style="width:{width:.1f}%;height:7px;margin:1px 0;background:{color}"></div>'

        def render_cells(tag: str, texts: list[str]) -> str:
            return "".join(
                f'<{tag} style="text-align:{"left" if index < 2 else "right"};white-space:pre-wrap;'
                f'padding:2px 8px">{escape(text)}</{tag}>'
                for index, text in enumerate(texts)
            )

        legend = (
            f'<span style="color:{_BEFORE_COLOR}">■</span> before '
            f'<span style="color:{_AFTER_COLOR}">■</span> after'
        )
        header = render_cells("th", ["rule", "wanted", "available", "", "got", "", "if dropped"])
        body = "".join(
            f'<tr>{render_cells("td", self._format_line(line))}<td style="width:200px">'
            f"{render_bar(line.available, self.rows_in, _BEFORE_COLOR)}"
            f"{render_bar(line.kept, self.rows_out, _AFTER_COLOR)}</td></tr>"
            for line in self._iter_lines()
        )
        table = f"<table><tr>{header}<th>{legend}</th></tr>{body}</table>" if self.rules else ""
        return f"<div>{table}<p>{'<br>'.join(map(escape, self._iter_summary_lines()))}</p></div>"

    def _iter_lines(self) -> Iterator[_ReportLine]:
        for rule in self.rules:
            yield _ReportLine(
                rule.name, rule.wanted, rule.available, rule.got, f"+{rule.gain:,}" * rule.binding
            )
            for value in rule.values[:_MAX_VALUES_SHOWN]:
                yield _ReportLine(f"  {value.value}", "", value.available, value.got)
            if omitted_values := rule.values[_MAX_VALUES_SHOWN:]:
                available = sum(value.available for value in omitted_values)
                kept = sum(value.got for value in omitted_values)
                yield _ReportLine(f"  ({len(omitted_values):,} more)", "", available, kept)

    def _format_line(self, line: _ReportLine) -> list[str]:
        input_share, output_share = line.available / max(self.rows_in, 1), line.kept / max(self.rows_out, 1)
        counts = [f"{line.available:,}", f"{input_share:.1%}", f"{line.kept:,}", f"{output_share:.1%}"]
        return [line.name, line.target, *counts, line.gain]

    def _iter_summary_lines(self) -> Iterator[str]:
        yield f"Kept {self.rows_out:,} of {self.rows_in:,} rows. Effective size: {self.effective_size:,.0f}."
        if binding := [f"`{rule.name}`" for rule in self.rules if rule.binding]:
            yield f"The size is limited by {' and '.join(binding)}{' together' * self.jointly}."
        if self.unrepresented:
            yield f"Unrepresented: {self.unrepresented:,} rows, in cells from which none was kept."


def compute_effective_size(weight_sum: float, squared_weight_sum: float) -> float:
    """Return Kish's effective sample size, or 0 if there are no weights."""
    return float(weight_sum**2 / squared_weight_sum) if squared_weight_sum else 0.0
