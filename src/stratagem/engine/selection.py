"""Decides which engine a command uses, without importing PySpark."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from stratagem.engine.spark.session import has_foreign_session
from stratagem.errors import IssueCollector, KeyPath, UnsupportedByEngineError, format_key_path
from stratagem.spec.document import Document, SourceMap
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.model import ModelSpec
from stratagem.spec.project import ProjectSpec
from stratagem.spec.settings import Settings, get_engine_override

_CLUSTER_KEYS = ("spark.remote", "spark.master")
_ARROW_URI_SCHEMES = frozenset(["abfs", "abfss", "file", "gcs", "gs", "s3", "s3a"])
"""The schemes that PyArrow opens with no JVM."""


@dataclass(frozen=True)
class EngineChoice:
    """The engine of a command.

    Attributes:
        name: `local` or `spark`.
        reason: Why it was chosen, as a clause with no full stop.
    """

    name: Literal["local", "spark"]
    reason: str

    def to_dict(self) -> dict[str, str]:
        """Return the fields that `--json` prints."""
        return {"engine": self.name, "engine_reason": self.reason}


@dataclass(frozen=True)
class _SparkRequirement:
    """A definition at `key` of `document` that only Spark supports. `description` is the predicate of a sentence."""

    document: SourceMap
    key: KeyPath
    description: str


def select_engine(
    settings: Settings,
    project: Document[ProjectSpec],
    source_names: Iterable[str] = (),
    experiments: Iterable[Document[ExperimentSpec]] = (),
) -> EngineChoice:
    """Return the engine for a command. Its SQL is not examined, since that needs the columns' types.

    Args:
        settings: The deployment settings.
        project: The project's definitions.
        source_names: The sources whose files or tables the command reads.
        experiments: The experiments whose models the command trains.

    Raises:
        InputError: `settings.engine` is `local`, and a definition or a SQL setting needs Spark.
    """
    explicit_reason = f"{_get_setting_name()} is `{settings.engine}`"
    if settings.engine == "spark":
        return EngineChoice("spark", explicit_reason)
    requirements = [
        *_find_setting_requirements(settings, project),
        *_find_source_requirements(project, source_names),
        *_find_model_requirements(experiments),
    ]
    if settings.engine == "local":
        issues = IssueCollector()
        for requirement in requirements:
            with issues.collect_issues(), requirement.document.locate_issues(*requirement.key):
                raise build_spark_excluded_error(f"it {requirement.description}")
        issues.raise_if_any()
        return EngineChoice("local", explicit_reason)
    if reason := find_session_reason(settings.spark):
        return EngineChoice("spark", reason)
    if requirements:
        return EngineChoice(
            "spark", f"`{format_key_path(requirements[0].key)}` {requirements[0].description}"
        )
    return EngineChoice("local", "nothing needs Spark")


def build_spark_excluded_error(reason: str) -> UnsupportedByEngineError:
    """Return the error for work that needs Spark under `engine: local`. `reason` is a clause."""
    name = _get_setting_name()
    return UnsupportedByEngineError(
        f"this needs Spark, because {reason}, but {name} is `local`. Set {name} to `auto` or `spark`."
    )


def _get_setting_name() -> str:
    return "STRATAGEM_ENGINE" if get_engine_override() else "`engine`"


def find_session_reason(spark_settings: Mapping[str, str]) -> str | None:
    """Return how the user has provided a Spark session or cluster, or None if they have not."""
    if has_foreign_session():
        return "a Spark session is active"
    if os.environ.get("SPARK_REMOTE"):
        return "SPARK_REMOTE is set"
    return next((f"`{key}` is set" for key in _CLUSTER_KEYS if key in spark_settings), None)


def _find_setting_requirements(
    settings: Settings, project: Document[ProjectSpec]
) -> Iterator[_SparkRequirement]:
    for key in settings.spark:
        if key.startswith("spark.sql."):
            yield _SparkRequirement(project, ("spark", key), "changes how SQL is evaluated")
    if scheme := _get_spark_only_scheme(settings.store):
        yield _SparkRequirement(project, ("store",), f"is a `{scheme}` URI, which only Spark reads")


def _find_source_requirements(
    project: Document[ProjectSpec], source_names: Iterable[str]
) -> Iterator[_SparkRequirement]:
    known_names = project.spec.sources.keys() & set(source_names)
    lineage = {name for source_name in known_names for name in project.spec.get_lineage(source_name)}
    for name, source in project.spec.sources.items():
        if name not in lineage:
            continue
        if source.table and not source.url:
            yield _SparkRequirement(project, ("sources", name, "table"), "is a table in Spark's catalog")
        if scheme := next(filter(None, map(_get_spark_only_scheme, source.path or ())), None):
            description = f"is a `{scheme}` URI, which only Spark reads"
            yield _SparkRequirement(project, ("sources", name, "path"), description)


def _find_model_requirements(experiments: Iterable[Document[ExperimentSpec]]) -> Iterator[_SparkRequirement]:
    for experiment in experiments:
        model = experiment.spec.model
        models_by_key: dict[KeyPath, ModelSpec] = (
            {("model", index): item for index, item in enumerate(model)}
            if isinstance(model, tuple)
            else {("model",): model}
        )
        for key, item in models_by_key.items():
            if item.engine == "spark":
                yield _SparkRequirement(experiment, (*key, "engine"), "requests training on Spark")


def _get_spark_only_scheme(location: str) -> str | None:
    match = re.match(r"([\w+.-]+)://", location)
    return match[1] if match and match[1].lower() not in _ARROW_URI_SCHEMES else None
