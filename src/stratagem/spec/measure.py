"""The spec of a measure, which defines attributes, features and derived labels."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, PlainSerializer, PlainValidator, model_validator

from stratagem.spec.base import Spec, Sql, with_yaml_types
from stratagem.spec.time import Duration

Agg = Literal[
    "count",
    "count_distinct",
    "sum",
    "mean",
    "std",
    "min",
    "max",
    "any",
    "none",
    "first",
    "last",
    "days_since_first",
    "days_since_last",
]
ROW_AGGS = ("count", "any", "none", "days_since_first", "days_since_last")
"""The aggregations that do not require `of`."""

MAX_COLUMNS = 5000

RESERVED_COLUMNS = ("user", "time", "label", "split", "sample_weight")
"""Built-in columns of a data set, which a measure cannot be named after."""


def _parse_windows(value: Any) -> Duration | tuple[Duration, ...]:
    if not isinstance(value, list | tuple):
        return Duration.parse(value)
    if not value:
        raise ValueError("the list is empty. Name a window such as 7d, or omit the key for all history.")
    return tuple(dict.fromkeys(map(Duration.parse, value)))


def _dump_windows(value: Duration | tuple[Duration, ...]) -> str | list[str]:
    return [str(window) for window in value] if isinstance(value, tuple) else str(value)


def _validate_measure_name(name: str) -> str:
    if name.lower() in RESERVED_COLUMNS:
        raise ValueError(f"`{name}` is a column of every data set. Give the measure another name.")
    if not name.isidentifier() or name.startswith("_"):
        raise ValueError(f"`{name}` cannot be a name. Start with a letter; use letters, digits and _.")
    return name


Windows = Annotated[
    Duration | tuple[Duration, ...],
    PlainValidator(_parse_windows),
    PlainSerializer(_dump_windows),
    with_yaml_types("length of time, or a list", "string", "array"),
]
MeasureName = Annotated[str, AfterValidator(_validate_measure_name)]


class Aggregation(Spec):
    """The keys that a measure and a derived label share."""

    agg: Agg | None = None
    """The aggregation function."""
    of: Sql | None = None
    """The column or expression to aggregate. Its nulls and NaNs are skipped."""
    where: Sql | None = None
    """A condition that selects the rows to aggregate."""

    @model_validator(mode="after")
    def _validate_operand(self) -> Self:
        if self.agg and self.agg not in ROW_AGGS and self.of is None:
            raise ValueError(f"`{self.agg}` requires `of`. Set it to a column or an expression.")
        return self


class MeasureSpec(Aggregation):
    source: str | None = None
    """The source whose rows are aggregated."""
    window: Windows | None = None
    """The lookback window, such as `30d`. By default, all history. A list creates one column per window."""
    each: str | None = None
    """Creates one feature for each of this column's ten most frequent values in the training period."""
    key: str | None = None
    """Groups by this column instead of the user. It is matched to the same column of a given label's row."""
    expr: Sql | None = None
    """An expression over other measures and `context`, used without other keys. Division by zero gives null."""

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        if self.expr is None and not (self.source and self.agg):
            raise ValueError("a measure needs `source` and `agg`, or else `expr`.")
        if self.expr is not None and (
            other_keys := sorted(self.model_dump(exclude_none=True).keys() - {"expr"})
        ):
            raise ValueError(f"`expr` allows no other keys. Move `{other_keys[0]}` to a measure of its own.")
        return self

    def get_windows(self) -> dict[str, Duration | None]:
        """Return the windows, by the suffix that each adds to the measure's name."""
        if isinstance(self.window, tuple):
            return {f"_{window}": window for window in self.window}
        return {"": self.window}


def describe_column_excess(measures: Mapping[str, MeasureSpec]) -> str | None:
    """Return an error message if `measures` produce more than `MAX_COLUMNS` columns, or else None."""
    column_count = sum(len(measure.get_windows()) for measure in measures.values())
    message = f"these measures make {column_count:,} columns; the limit is {MAX_COLUMNS:,}. List fewer."
    return message if column_count > MAX_COLUMNS else None


def get_measure_sources(measures: Mapping[str, MeasureSpec]) -> set[str]:
    return {measure.source for measure in measures.values() if measure.source}
