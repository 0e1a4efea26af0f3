"""Implements `stratagem score`: scores every user in the population with the champion or the challenger."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from stratagem.catalog.scores import ModelAlias, ScoreRecord
from stratagem.cohorts.history import History
from stratagem.cohorts.population import require_one_id_kind
from stratagem.datasets.features import get_referenced_row_columns, with_features
from stratagem.datasets.outcome_masking import hide_outcomes
from stratagem.engine.expressions import (
    count_rows_by,
    parse_condition,
    union_by_name,
)
from stratagem.engine.table import Table
from stratagem.errors import InputError, format_unknown_name, transform_issues
from stratagem.features.plan import expand_windows
from stratagem.models.bundle import ModelBundle
from stratagem.models.table_prediction import with_predictions
from stratagem.progress import report_progress
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.files import load_experiment
from stratagem.spec.measure import get_measure_sources
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import (
    INTEGER,
    STRING,
)
from stratagem.tasks.registry import create_task
from stratagem.tracking.registry import RegisteredVersion
from stratagem.workflows.experiment.model_outputs import Provenance
from stratagem.workflows.experiment.versions import load_version
from stratagem.workflows.histories import open_latest_history
from stratagem.workflows.scores import NoChampionError
from stratagem.workspace import Workspace


@dataclass(frozen=True)
class _Arm:
    version: str
    model: ModelBundle
    provenance: Provenance

    @property
    def experiment(self) -> ExperimentSpec:
        """The part of the model's experiment that affects its features."""
        return ExperimentSpec(label=self.provenance.label)


def score_population(
    workspace: Workspace, experiment_name: str, day: date | None = None, *, include_features: bool = False
) -> ScoreRecord:
    """Score the population on one day, store the scores, and return their catalog record.

    Args:
        workspace: The project's workspace.
        experiment_name: The experiment whose registered model scores.
        day: The day to score. The default is the frontier.
        include_features: Whether the table also has each user's features.

    Raises:
        NoChampionError: The model has no champion.
        InputError: The champion needs an example's own row, or facts that are not captured up to `day`.
    """
    experiment = load_experiment(workspace.directory, workspace.project.spec, experiment_name).spec
    model_name = workspace.tracker.get_qualified_name(experiment_name)
    challenger_share = experiment.score.challenger if experiment.score else 0
    if reason := experiment.explain_row_dependency(workspace.project.spec):
        raise InputError(
            f"`{experiment_name}` cannot be scored daily, because {reason}. Serve it: mlflow models serve."
        )
    if "champion" not in (versions := workspace.tracker.registry.get_aliases(experiment_name)):
        promotion = f", or promote its challenger with `stratagem promote {experiment_name}`"
        alternative = promotion if "challenger" in versions else ""
        raise NoChampionError(
            f"`{model_name}` has no champion yet. Run `stratagem run {experiment_name}`{alternative}."
        )
    with open_latest_history(workspace) as history, report_progress(f"score {experiment_name}"):
        day = day or history.frontier
        champion = _load_arm(workspace, history, experiment_name, versions["champion"], day)
        arms: dict[ModelAlias, _Arm] = {"champion": champion}
        note = None
        if challenger_share and "challenger" in versions:
            # An unusable challenger must not stop the champion from scoring.
            try:
                arms["challenger"] = _load_arm(
                    workspace, history, experiment_name, versions["challenger"], day, champion
                )
            except InputError as error:
                note = f"The champion scores everyone. {error}"
        users, user_count = _select_population(
            hide_outcomes(history, champion.experiment), experiment, arms, day
        )
        assigned_arm = assign_arm(F.col("user"), model_name, challenger_share if "challenger" in arms else 0)
        arm_scores = [
            _score_arm(history, users.where(assigned_arm == alias), user_count, alias, arm, include_features)
            for alias, arm in arms.items()
        ]
        table = union_by_name(_unify_column_types(arm_scores)).write(workspace.store, "scores")
        counts = count_rows_by(workspace.read_table(table), F.col("arm"))
        provenance = champion.provenance
        task, metric_name = create_task(provenance.task, provenance.classes), experiment.tune.metric
        score_record = ScoreRecord(
            experiment=experiment_name,
            day=day,
            table=table,
            predictions=task.prediction_columns,
            versions={alias: arm.version for alias, arm in arms.items()},
            users={alias: counts.get(alias, 0) for alias in arms},
            note=note,
            label=provenance.label,
            task=provenance.task,
            classes=provenance.classes,
            metric=task.get_metric(metric_name if metric_name in task.metrics else None).name,
            learned_until=max(
                filter(None, (arm.provenance.learned_until for arm in arms.values())), default=None
            ),
        )
        workspace.catalog.scores.create_scores(score_record)
    return score_record


def assign_arm(user: Column, model_name: str, challenger_share: float) -> Column:
    """Return a column with each user's arm, "champion" or "challenger".

    The assignment is the same on every day and for every challenger. Raising `challenger_share` only moves users
    to the challenger.
    """
    return F.when(
        EntityKey.hash_to_unit_interval(user, f"arm {model_name}") < challenger_share, "challenger"
    ).otherwise("champion")


def _load_arm(
    workspace: Workspace,
    history: History,
    experiment_name: str,
    version: RegisteredVersion,
    day: date,
    champion: _Arm | None = None,
) -> _Arm:
    """Load `version`, or raise `InputError` if it cannot score `day` or has another label than `champion`."""

    def build_error(reason: str) -> InputError:
        return InputError(f"Version {version.number} cannot score: {reason}")

    loaded = load_version(workspace, experiment_name, version)
    arm = _Arm(version.number, loaded.model, loaded.provenance)
    provenance, measures = arm.provenance, arm.provenance.measures
    if champion and not provenance.has_same_label(champion.provenance):
        raise build_error("it predicts another label than the champion. Promote it to use it.")
    measure_columns = {column.name for column in expand_windows(measures)}
    if set(provenance.features) - measure_columns or any(measure.key for measure in measures.values()):
        raise build_error("its features come from the example's own row. Serve it instead.")
    for source in sorted({provenance.label.source, *get_measure_sources(measures)}):
        if source not in history.facts:
            raise build_error(f"there is {format_unknown_name('captured source', source, history.facts)}")
        if (frontier := history.facts[source].capture.frontier) < day:
            raise build_error(f"`{source}` is captured only up to {frontier}. Run `stratagem snapshot`.")
    if row_columns := get_referenced_row_columns(history, arm.experiment, measures):
        raise build_error(f"a feature reads `{row_columns[0]}` from the example's own row. Serve it instead.")
    return arm


def _select_population(
    history: History, experiment: ExperimentSpec, arms: Mapping[ModelAlias, _Arm], day: date
) -> tuple[Table, int]:
    """Return the users to score, and an estimate of their count.

    They are all users who meet the cohort's `where`, or only its members if a source is captured for cohorts only.
    """
    project, cohort = history.project, experiment.cohort
    measure_sources = {
        source for arm in arms.values() for source in get_measure_sources(arm.provenance.measures)
    }
    partial_sources = sorted(
        source for source in measure_sources if project.spec.sources[source].capture == "cohorts"
    )
    if partial_sources and not cohort:
        raise InputError(
            f"`{partial_sources[0]}` is captured for cohorts only. Give the experiment a `cohort`."
        )
    users, user_count = history.get_members(cohort if partial_sources else None, [day])
    if cohort and (where := project.spec.cohorts[cohort].where):
        with project.locate_issues("cohorts", cohort, "where"):
            users = users.where(parse_condition(users, where))
    require_one_id_kind(users, history.facts)
    return users.select("user", "time"), user_count


def _score_arm(
    history: History, users: Table, user_count: int, alias: ModelAlias, arm: _Arm, include_features: bool
) -> Table:
    provenance, experiment = arm.provenance, arm.experiment
    with transform_issues(lambda issue: replace(issue, place=f"version {arm.version}")):
        table = with_features(
            hide_outcomes(history, experiment), users, experiment, provenance.measures, [], user_count
        )
    task = create_task(provenance.task, provenance.classes)
    feature_names = provenance.features if include_features else []
    prediction_names = task.prediction_columns
    # These cannot collide with a feature's name, which starts with a letter.
    raw_names = [f"_prediction_{index}" for index in range(len(prediction_names))]
    table = with_predictions(table, arm.model, ["user", *feature_names], raw_names)
    columns = {"user": F.col("user"), "score": F.col(raw_names[0]), "arm": F.lit(alias)}
    if task.output_count > 1:
        columns["score"] = F.call("array_max", probabilities := F.array(*raw_names))
        class_position = F.call("array_position", probabilities, columns["score"]).cast(INTEGER)
        columns["prediction"] = F.call(
            "element_at", F.lit([str(label) for label in task.classes]), class_position
        )
        columns |= dict(zip(prediction_names, map(F.col, raw_names), strict=True))
    used_names = {name.lower() for name in columns}
    columns |= {
        f"feature_{name}" if name.lower() in used_names else name: F.col(name) for name in feature_names
    }
    return table.select(*(value.alias(name) for name, value in columns.items()))


def _unify_column_types(tables: list[Table]) -> list[Table]:
    """Cast to string each feature whose type differs between the arms' `tables`."""
    first_types, last_types = (
        {field.name: field.type for field in table.schema} for table in (tables[0], tables[-1])
    )
    string_casts = {
        name: F.col(name).cast(STRING)
        for name in first_types
        if last_types.get(name, first_types[name]) != first_types[name]
    }
    return [table.with_columns(string_casts) for table in tables]
