"""The spec of an experiment file, `experiments/*.yaml`."""

import re
from datetime import date
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from stratagem.errors import IssueCollector, format_unknown_name
from stratagem.spec.base import OneOrMany, Spec, Sql, with_yaml_types
from stratagem.spec.gate import GateSpec
from stratagem.spec.measure import (
    Aggregation,
    MeasureName,
    MeasureSpec,
    describe_column_excess,
    get_measure_sources,
)
from stratagem.spec.model import ModelSpec, ModelSpecs, TaskName
from stratagem.spec.project import ProjectSpec, Schedule
from stratagem.spec.rules import Share, StratifySpec
from stratagem.spec.segments import SegmentsSpec
from stratagem.spec.time import DayDurationField, DayField, DaysAgo, DurationField, parse_day
from stratagem.spec.tune import TuneSpec


class ExamplesSpec(Spec):
    start: DayField | None = Field(default=None, alias="from")
    """The first day. `-365d` counts back from the frontier. By default, a tenth of the way into the history."""
    end: DayField | None = Field(default=None, alias="to")
    """The last day. By default, the last whose label is known."""
    every: DayDurationField | None = None
    """The interval between example days, such as `7d`. By default, one that gives about 40 example days."""


class LabelSpec(Aggregation):
    """Derived from the facts after each example (`agg`), or given by the rows of a source (`value`)."""

    source: str
    """The source that the label is computed from."""
    value: Sql | None = None
    """An expression that gives each row's label, instead of `agg`. Every row is then an example."""
    horizon: DurationField | None = None
    """With `agg`, the length of the label's window. With `value`, the delay until the label is known."""

    @model_validator(mode="after")
    def _validate_form(self) -> Self:
        if (self.agg is None) == (self.value is None):
            raise ValueError("a label needs either `agg`, to derive it, or `value`, if the rows give it.")
        if self.agg and self.horizon is None:
            raise ValueError("add a `horizon`, such as 30d: how far ahead the label looks.")
        if self.value is not None and self.of is not None:
            raise ValueError("`of` requires `agg`. Put the expression in `value`.")
        return self


def _parse_test_split(value: Any) -> date | DaysAgo | float | str:
    """Return `split.test` as a share of users, a day or an SQL condition, according to its syntax."""
    text = str(value).strip()
    if re.fullmatch(r"[\d.,]+ ?%?", text):
        try:
            share: float = TypeAdapter(Share).validate_python(value)
        except ValidationError:
            share = 0
        if not 0 < share < 1:
            raise ValueError(f"`{value}` is not a share of users. Write 20% or 0.2, or a day as 2024-03-31.")
        return share
    return parse_day(value) if re.fullmatch(r"[-\d][-\d/.:+T ]*[dwZ]?", text) else text


class SplitSpec(Spec):
    test: (
        Annotated[
            date | DaysAgo | float | str,
            PlainValidator(_parse_test_split),
            PlainSerializer(lambda value: value if isinstance(value, float) else str(value)),
            with_yaml_types("day, share or condition", "string", "number"),
        ]
        | None
    ) = None
    """The first day of the test period, a share of users, or a condition. By default, the last 20%."""
    seed: int = 0
    """The random seed that selects the test users when `test` is a share."""


class AutoSpec(Spec):
    exclude: OneOrMany[str] = ()
    """Sources, columns (`price` or `orders.price`) and features to exclude."""

    def is_excluded(self, source: str, column: str) -> bool:
        return any(name.lower() in (column.lower(), f"{source}.{column}".lower()) for name in self.exclude)


def _expand_boolean_block(value: Any) -> Any:
    """Convert `true` to a block with default values, and `false` to None."""
    return ({} if value else None) if isinstance(value, bool) else value


class FeaturesSpec(BaseModel):
    """Measures by name. The reserved key `auto` adds generated features."""

    model_config = ConfigDict(frozen=True, extra="allow")
    __pydantic_extra__: dict[MeasureName, MeasureSpec]

    auto: Annotated[
        AutoSpec | None, BeforeValidator(_expand_boolean_block, json_schema_input_type=bool | AutoSpec)
    ] = None
    """Also generate measures from the sources' columns. Every other key names a measure."""

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, block: Any) -> Any:
        if isinstance(block, dict):
            return block
        if block == "auto":
            return {"auto": True}
        raise ValueError("write `auto`, or a map from names to measures.")

    @model_validator(mode="after")
    def _validate_column_count(self) -> Self:
        if message := describe_column_excess(self.explicit_measures):
            raise ValueError(message)
        return self

    @property
    def explicit_measures(self) -> dict[str, MeasureSpec]:
        return self.__pydantic_extra__


class ScoreSpec(Spec):
    challenger: Share = 0.0
    """The share of users that the challenger scores, while there is one."""


class ExperimentSpec(Spec):
    cohort: str | None = None
    """The cohort whose members are the examples. By default, every user seen before the example's day."""
    examples: ExamplesSpec = ExamplesSpec()
    """The days on which examples are taken."""
    label: LabelSpec
    """What to predict."""
    task: TaskName | None = None
    """By default, `binary` for two values, `multiclass` for other text and `regression` for other numbers."""
    context: OneOrMany[str] = ()
    """Columns of a given label's own row to use as features, or `all`."""
    split: SplitSpec = SplitSpec()
    """Which examples form the test set."""
    segments: dict[MeasureName, SegmentsSpec] = Field(default={}, max_length=20)
    """Clusterings of the training examples, by name, for use in rules and slices."""
    stratify: StratifySpec = StratifySpec()
    """Rules for the training sample. The test set is never stratified."""
    features: FeaturesSpec = FeaturesSpec(auto=AutoSpec())
    """`auto`, which is the default, or measures by name."""
    model: ModelSpecs = ModelSpec()
    """A model family, a block that configures one, or a list of either to search over."""
    tune: TuneSpec = TuneSpec()
    """The budget and objective of the hyperparameter search."""
    slices: OneOrMany[Sql] = Field(default=(), max_length=200)
    """Columns or conditions by which the test metrics are broken down."""
    gate: GateSpec = GateSpec()
    """The checks that a model must pass to be registered. `false` disables them."""
    score: Annotated[
        ScoreSpec | None, BeforeValidator(_expand_boolean_block, json_schema_input_type=bool | ScoreSpec)
    ] = None
    """Score the cohort's whole population every day."""
    schedule: Schedule | None = None
    """A cron schedule for the experiment's DAG. By default, it runs only when triggered."""

    @model_validator(mode="before")
    @classmethod
    def _move_label_keys(cls, block: Any) -> Any:
        """Move `task` and `context` to the top level. They describe the label, so they are also accepted inside it."""
        if not (isinstance(block, dict) and isinstance(block.get("label"), dict)):
            return block
        label = dict(block["label"])
        moved_keys = {key: label.pop(key) for key in ("task", "context") if key in label and key not in block}
        return block | moved_keys | {"label": label}

    def validate_references(self, project: ProjectSpec) -> Self:
        """Return this spec, or raise `InputError` if it refers to what `project` does not define or support."""
        issues = IssueCollector()
        if self.cohort and self.cohort not in project.cohorts:
            issues.add_issue(format_unknown_name("cohort", self.cohort, project.cohorts), "cohort")
        project.check_reference(self.stratify, issues, "stratify")
        self._check_label(project, issues)
        sources_by_key: dict[tuple[str, ...], str | None] = {("label", "source"): self.label.source}
        for name, measure in self.features.explicit_measures.items():
            project.check_source(measure.source, issues, "features", name, "source")
            if measure.key and self.label.value is None:
                message = "`key` is matched to a column of a given label's row, and this label is derived."
                issues.add_issue(message, "features", name, "key")
            sources_by_key["features", name, "source"] = measure.source
        for key, source in sources_by_key.items():
            if (
                source
                and source in project.sources
                and project.sources[source].capture == "cohorts"
                and not self.cohort
            ):
                issues.add_issue(
                    f"`{source}` is captured for cohorts only. Give the experiment a `cohort`.", *key
                )
        if not (self.features.auto or self.features.explicit_measures or self.context):
            issues.add_issue("there are no features. List some, or write `features: auto`.", "features")
        if self.score and (reason := self.explain_row_dependency(project)):
            issues.add_issue(f"{reason}, so it can be served, but not scored daily. Remove `score`.", "score")
        issues.raise_if_any()
        return self

    def explain_row_dependency(self, project: ProjectSpec) -> str | None:
        """Return why the features need more than a user and a day, or None if they do not."""
        source = project.sources.get(self.label.source)
        if source and not source.time:
            return "the experiment's examples are the rows of a plain table"
        if self.context or any(measure.key for measure in self.features.explicit_measures.values()):
            return "the experiment's `context` or `key` reads the example's own row"
        return None

    def _check_label(self, project: ProjectSpec, issues: IssueCollector) -> None:
        source = project.sources.get(self.label.source)
        if source is None or self.label.agg:
            project.check_source(self.label.source, issues, "label", "source")
        if self.label.agg and self.context:
            issues.add_issue(
                "`context` names columns of a given label's row, and this label is derived.", "context"
            )
        if self.label.value is not None and self.examples.every:
            issues.add_issue(
                "with given labels, every row is an example. Remove `every`.", "examples", "every"
            )
        if source is None:
            return
        if self.label.agg and source.is_state:
            message = f"source `{self.label.source}` has no `time`, so nothing in it falls within a horizon."
            issues.add_issue(message, "label", "source")
        if self.label.value is not None and source.time and self.label.horizon is None:
            issues.add_issue("add a `horizon`, such as 45d: how long the outcome takes to be known.", "label")
        if self.label.value is not None and not source.time:
            time_dependent_settings = {
                "cohort": self.cohort,
                "examples": self.examples.model_fields_set,
                "split": isinstance(self.split.test, date | DaysAgo),
                "features": get_measure_sources(self.features.explicit_measures),
            }
            for key in filter(time_dependent_settings.get, time_dependent_settings):
                issues.add_issue(
                    f"this needs examples with a time, and `{self.label.source}` has no `time`.", key
                )
