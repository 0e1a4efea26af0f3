"""The spec of the project file, `stratagem.yaml`."""

from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from stratagem.errors import IssueCollector, format_unknown_name
from stratagem.spec.base import Name, Spec, Sql, with_yaml_types
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.measure import MeasureName, MeasureSpec
from stratagem.spec.rules import StratifySpec
from stratagem.spec.source import SourceSpec
from stratagem.sql.references import contains_identifier


def _validate_timezone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        message = format_unknown_name("time zone", name, sorted(available_timezones()), list_choices=False)
        raise ValueError(f"{message} Zones have names such as Europe/London.") from None


def _validate_cron(text: str) -> str:
    from croniter import croniter

    if not croniter.is_valid(text):
        raise ValueError(f'`{text}` is not a cron schedule. Daily at 02:00 is "0 2 * * *".')
    return text


def _coerce_spark_setting(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


Schedule = Annotated[str, AfterValidator(_validate_cron)]
EngineSetting = Literal["auto", "local", "spark"]


class CohortSpec(StratifySpec):
    where: Sql | None = None
    """The population, as a condition on the attributes. By default, every user seen before the day."""


class ProjectSpec(Spec):
    name: Name
    """The prefix of the project's DAG ids and model names."""
    timezone: Annotated[str, AfterValidator(_validate_timezone)] = "UTC"
    """The time zone of day boundaries, and of times that have no offset."""
    schedule: Schedule = "0 0 * * *"
    """The cron schedule for capturing facts, in `timezone`."""
    sources: dict[Name, SourceSpec] = Field(min_length=1)
    """The input tables, by name."""
    attributes: dict[MeasureName, MeasureSpec] = Field(default={})
    """Measures of a user on a day, by name, for use in rules and slices."""
    cohorts: dict[
        Name,
        Annotated[
            CohortSpec, BeforeValidator(lambda block: block or {}, json_schema_input_type=CohortSpec | None)
        ],
    ] = Field(default={})
    """Sets of users that are snapshotted each day, by name."""

    # Deployment settings. They may contain secrets and affect no result, so they are never serialized.
    engine: EngineSetting = Field(default="auto", exclude=True)
    """What processes the data. `auto` is `local` unless something needs Spark. `STRATAGEM_ENGINE` overrides it."""
    home: str | None = Field(default=None, exclude=True)
    """The directory for the project's state. By default, `.stratagem`. `STRATAGEM_HOME` overrides it."""
    store: str | None = Field(default=None, exclude=True, repr=False)
    """The directory or URI of the Parquet files. By default, under `home`."""
    database: str | None = Field(default=None, exclude=True, repr=False)
    """A PostgreSQL URL, to use instead of SQLite under `home`. `STRATAGEM_DATABASE` overrides it."""
    mlflow: str | None = Field(default=None, exclude=True, repr=False)
    """The URI of an MLflow server that you already run. `MLFLOW_TRACKING_URI` overrides it."""
    spark: dict[
        str,
        Annotated[
            str,
            BeforeValidator(_coerce_spark_setting),
            with_yaml_types("text", "string", "number", "boolean"),
        ],
    ] = Field(default={}, exclude=True, repr=False)
    """Spark's settings, such as `spark.master` or `spark.remote`."""

    @property
    def captured_sources(self) -> list[str]:
        """The names of the sources that have facts."""
        return [name for name, source in self.sources.items() if source.user]

    @property
    def reference_sources(self) -> list[str]:
        """The names of the sources that cohorts use as a `reference`, which are read with every history."""
        return [cohort.reference for cohort in self.cohorts.values() if cohort.reference]

    def fingerprint_cohorts(self) -> str:
        """Return a fingerprint of the definitions that determine cohort membership."""
        return compute_fingerprint(self.model_dump(include={"attributes", "cohorts"}, exclude_defaults=True))

    def get_lineage(self, name: str, dependents: tuple[str, ...] = ()) -> set[str]:
        """Return `name` and the names of all sources that its query reads, transitively.

        Args:
            name: A source's name.
            dependents: Sources already on the recursion path, which are skipped to avoid cycles.
        """
        query, chain = self.sources[name].sql, (*dependents, name)
        inputs = [other for other in self.sources if other not in chain and contains_identifier(query, other)]
        return {name}.union(*(self.get_lineage(other, chain) for other in inputs))

    def get_origins(self, name: str) -> set[str]:
        """Return the paths and tables of all sources in the lineage of the source `name`."""
        sources = [self.sources[source_name] for source_name in self.get_lineage(name)]
        return {origin for source in sources for origin in (*(source.path or ()), source.table) if origin}

    def validate_references(self) -> Self:
        """Return this spec, or raise `InputError` if it refers to what it does not define or support."""
        issues = IssueCollector()
        for name, measure in self.attributes.items():
            self.check_source(measure.source, issues, "attributes", name, "source")
            if measure.source in self.sources and self.sources[measure.source].capture == "cohorts":
                message = f"`{measure.source}` is captured for cohorts only, so it cannot help define them."
                issues.add_issue(f"{message} Make this a feature instead.", "attributes", name, "source")
            for key in ("each", "key"):
                if getattr(measure, key):
                    issues.add_issue(
                        f"`{key}` is for an experiment's features only.", "attributes", name, key
                    )
        for name, cohort in self.cohorts.items():
            self.check_reference(cohort, issues, "cohorts", name)
        for name, source in self.sources.items():
            if source.capture == "cohorts" and not self.cohorts:
                issues.add_issue("there is no cohort to capture for. Define one.", "sources", name, "capture")
        issues.raise_if_any()
        return self

    def check_source(self, name: str | None, issues: IssueCollector, *key: str) -> None:
        """Add an issue at `key` unless `name` is None or a source that has facts."""
        if name and name not in self.sources:
            issues.add_issue(format_unknown_name("source", name, self.sources), *key)
        elif name and name not in self.captured_sources:
            issues.add_issue(f"source `{name}` has no `user`, so it has no facts. Add its `user`.", *key)

    def check_reference(self, block: StratifySpec, issues: IssueCollector, *key: str) -> None:
        """Add an issue below `key` if `block.reference` is not a defined source."""
        if block.reference and block.reference not in self.sources:
            issues.add_issue(format_unknown_name("source", block.reference, self.sources), *key, "reference")
