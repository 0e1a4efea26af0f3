"""The rule language: segments of a table, and targets for their share or count in the sample."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from stratagem.engine.expressions import infer_expression_type, parse_condition, parse_expression
from stratagem.engine.frames import is_spark_column
from stratagem.engine.table import Table
from stratagem.errors import InputError, IssueCollector, SparkRequiredError
from stratagem.spec.rules import MAX_RULES, RuleSpec, StratifySpec
from stratagem.spec.validation import validate_spec
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import BOOLEAN

if TYPE_CHECKING:
    from pyspark.sql import Column as SparkColumn

_spark_column_numbers = count()


class _TargetBuilder(ABC):
    """Methods that return a rule with one more target. A share is written as `0.3` or `"30%"`."""

    @abstractmethod
    def _build_rule(self, **settings: Any) -> Rule: ...

    def share(self, share: float | str | Literal["equal", "reference"]) -> Rule:
        """Require exactly this share of the sample's rows.

        Args:
            share: A fraction or a percentage; `"equal"` for the same share for every value of `each`; or
                `"reference"` for the segment's share in the reference table.
        """
        return self._build_rule(share=share)

    def min_share(self, share: float | str) -> Rule:
        """Require at least this share of the sample's rows."""
        return self._build_rule(min_share=share)

    def max_share(self, share: float | str) -> Rule:
        """Allow at most this share of the sample's rows."""
        return self._build_rule(max_share=share)

    def count(self, rows: int) -> Rule:
        """Require exactly this number of rows."""
        return self._build_rule(count=rows)

    def min_count(self, rows: int) -> Rule:
        """Require at least this number of rows. With `each`, a value that has fewer keeps all of its rows."""
        return self._build_rule(min_count=rows)

    def max_count(self, rows: int) -> Rule:
        """Allow at most this number of rows."""
        return self._build_rule(max_count=rows)


class Segment(_TargetBuilder):
    """The rows that satisfy a condition. Combine segments with `&`, `|` and `~`.

    Args:
        where: The condition, as Spark SQL or a PySpark Column. A null result counts as false.
    """

    def __init__(self, where: str | SparkColumn) -> None:
        self.each: tuple[str, ...] = ()
        self.spark_columns: dict[str, SparkColumn] = {}
        """The PySpark columns that `condition` expects its table to have, by name."""
        if isinstance(where, str):
            self.where: str | None = where
            self.condition: Callable[[Table], Column] = lambda table: parse_condition(table, where)
        elif is_spark_column(where):
            name = f"__condition{next(_spark_column_numbers)}"
            self.where, self.spark_columns = _format_spark_column(where), {name: where}
            self.condition = lambda table: F.coalesce(name, False)
        else:
            raise InputError(f"A segment is SQL text or a Column, not {type(where).__name__}.")

    def __and__(self, other: Segment | str | SparkColumn) -> Segment:
        return self._combine_with("AND", operator.and_, other)

    def __or__(self, other: Segment | str | SparkColumn) -> Segment:
        return self._combine_with("OR", operator.or_, other)._require_single_segment("|")

    def __invert__(self) -> Segment:
        result = copy(self._require_single_segment("~"))
        result.where, result.condition = f"NOT ({self.where})", lambda table: ~self.condition(table)
        return result

    def __bool__(self) -> bool:
        raise InputError("Python's `and`, `or` and `not` cannot combine segments. Use `&`, `|` and `~`.")

    def __repr__(self) -> str:
        columns = [f"each {', '.join(self.each)}"] if self.each else []
        return " where ".join(columns + ([] if self.where is None else [self.where]))

    def _combine_with(self, keyword: str, combine: Callable[[Column, Column], Column], other: Any) -> Segment:
        other = other if isinstance(other, Segment) else Segment(other)
        result = copy(other if self.where is None else self)
        result.each = tuple(dict.fromkeys(self.each + other.each))
        result.spark_columns = self.spark_columns | other.spark_columns
        if self.where is not None and other.where is not None:
            result.where = f"({self.where}) {keyword} ({other.where})"
            result.condition = lambda table: combine(self.condition(table), other.condition(table))
        return result

    def _require_single_segment(self, symbol: str) -> Segment:
        if self.each:
            raise InputError(f"`each` stands for many segments, so `{symbol}` cannot take it. Use `&`.")
        return self

    def _build_rule(self, **settings: Any) -> Rule:
        return Rule(self, validate_spec(RuleSpec, {"where": self.where, "each": self.each, **settings}))


def each(column: str, *more: str) -> Segment:
    """Return one segment for every value of `column`, including null, or for every combination with `more`."""
    segment = Segment("true")
    segment.where, segment.each = None, (column, *more)
    return segment


@dataclass(frozen=True)
class Rule(_TargetBuilder):
    """A segment and its targets. Add more by chaining: `us.min_share(0.2).max_count(5_000)`."""

    segment: Segment
    spec: RuleSpec

    @property
    def name(self) -> str:
        return self.spec.name or repr(self.segment)

    def named(self, name: str) -> Rule:
        """Return the same rule with `name` as its name in reports and messages."""
        return self._build_rule(name=name)

    def _build_rule(self, **settings: Any) -> Rule:
        return self.segment._build_rule(**{"name": self.spec.name, **self.spec.targets, **settings})


type AnyRule = Rule | RuleSpec | Mapping[str, Any]
"""A rule, its specification, or the equivalent of its YAML mapping."""


def build_rules(spec: StratifySpec) -> list[Rule]:
    return as_rules(spec.rules)


def as_rules(rules: Sequence[AnyRule] | Rule) -> list[Rule]:
    """Convert `rules` to a list of `Rule` objects.

    Raises:
        InputError: There are more than `MAX_RULES` rules, or some are invalid.
    """
    issues, result = IssueCollector(), []
    if len(rule_list := [rules] if isinstance(rules, Rule | Segment | Mapping) else list(rules)) > MAX_RULES:
        raise InputError(
            f"the limit is {MAX_RULES:,} rules. For many values of a column, use `each`.", key=("rules",)
        )
    for index, rule in enumerate(rule_list):
        with issues.collect_issues("rules", index):
            result.append(_as_rule(rule))
    issues.raise_if_any()
    return result


def _as_rule(rule: AnyRule | Segment) -> Rule:
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, Segment):
        raise InputError(f"`{rule}` is a segment with no target. Add one, such as `.share(0.3)`.")
    spec = validate_spec(RuleSpec, rule)
    if spec.where is None:
        return Rule(each(*spec.each), spec)
    return Rule(each(*spec.each) & spec.where if spec.each else Segment(spec.where), spec)


@dataclass(frozen=True)
class RuleExpressions:
    """The expressions that the rules evaluate on each row. Rows with the same results form a cell."""

    conditions: list[Column]
    """One per rule, never null."""
    values: dict[str, Column]
    """The columns that `each` names."""
    table: Table
    """The table to evaluate them on: the given one, followed by a column for each PySpark condition."""


def resolve_rule_expressions(table: Table, rules: Sequence[Rule]) -> RuleExpressions:
    """Resolve the rules' conditions and `each` columns against `table`.

    Raises:
        InputError: One or more rules are invalid for `table`. It lists all of them.
        SparkRequiredError: A condition is a PySpark Column, and `table` belongs to the local engine.
    """
    issues, conditions, values = IssueCollector(), [], {}
    for index, rule in enumerate(rules):
        with issues.collect_issues("rules", index, "where"):
            for name, spark_column in rule.segment.spark_columns.items():
                table = _add_spark_condition(table, name, spark_column)
            conditions.append(F.lit(True) if rule.spec.where is None else rule.segment.condition(table))
        for name in rule.spec.each:
            with issues.collect_issues("rules", index, "each"):
                values[name] = _resolve_each_column(table, name)
    issues.raise_if_any()
    return RuleExpressions(conditions, values, table)


def _format_spark_column(column: SparkColumn) -> str:
    return repr(column).removeprefix("Column<'").removesuffix("'>")


def _add_spark_condition(table: Table, name: str, condition: SparkColumn) -> Table:
    if table.engine.name != "spark":
        raise SparkRequiredError("a segment is a PySpark Column")
    from stratagem.engine.spark.frames import with_spark_columns

    table = with_spark_columns(table, {name: condition})
    if (data_type := table.schema[name].type) != BOOLEAN:
        raise InputError(
            f"`{_format_spark_column(condition)}` is {data_type}, not a condition. "
            "Compare it with something, using = or >."
        )
    return table


def _resolve_each_column(table: Table, name: str) -> Column:
    data_type = infer_expression_type(table, name)
    if not data_type.is_comparable:
        raise InputError(f"`{name}` is {data_type}, which cannot be compared. Name one of its elements.")
    return parse_expression(name, table.columns)


def check_rules(table: Table, rules: Sequence[Rule]) -> None:
    """Raise `InputError` for all rules that are invalid for the columns of `table`, without reading a row."""
    resolve_rule_expressions(table, rules)


def list_cell_columns(table: Table, rules: Sequence[Rule]) -> list[Column]:
    """Return the rules' conditions and `each` columns. Rows that agree on all of them are in the same cell."""
    expressions = resolve_rule_expressions(table, rules)
    return [*expressions.conditions, *expressions.values.values()]
