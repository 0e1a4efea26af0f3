"""The DAGs' trigger forms.

Fields accept only numbers, dates and fixed choices, so the permission to trigger a run cannot execute code.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from airflow.sdk import Param
from airflow.sdk.exceptions import ParamValidationError

from stratagem.errors import InputError, IssueCollector, ValidationIssue, format_unknown_name
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.model import BUILTIN_MODEL_KINDS, ModelSpec
from stratagem.spec.project import ProjectSpec
from stratagem.spec.time import DaysAgo
from stratagem.spec.tune import TuneSpec

FORM_LOCATION = "trigger form"
"""The `place` of a validation issue in a form value."""

_FILE_MODEL_CHOICE = "file"
"""The model choice that keeps the list or import path in the experiment's file."""

_TUNE_DESCRIPTIONS = {
    "trials": "How many sets of hyperparameters to try.",
    "workers": "How many tasks run trials at the same time.",
    "sampler": "How the search picks the next trial.",
    "folds": "How many folds of the training examples score each trial.",
    "seed": "Change it for a different search.",
}
_TUNE_SCHEMAS = TuneSpec.model_json_schema()["properties"]
_TARGET_DESCRIPTIONS = {
    "share": "Exactly this part of the sample (0.25 is 25%)",
    "min_share": "At least this part of the sample (0.25 is 25%)",
    "max_share": "At most this part of the sample (0.25 is 25%)",
    "count": "Exactly this many rows",
    "min_count": "At least this many rows",
    "max_count": "At most this many rows",
}


@dataclass(frozen=True)
class FormField:
    name: str
    key: str | None
    """The key of the setting that the field overrides, if any."""
    default: Any
    title: str
    description: str
    schema: Mapping[str, Any]
    """The JSON Schema from which Airflow renders the field and validates its value."""

    def to_param(self, section: str | None = None) -> Param:
        display_options = {"title": self.title, "section": section} if section else {"title": self.title}
        return Param(self.default, self.description, schema={**self.schema, **display_options})


class TriggerForm:
    """Form fields, grouped by section title."""

    def __init__(self, sections: Mapping[str | None, list[FormField]]) -> None:
        self._sections = sections
        self.fields = {field.name: field for section in sections.values() for field in section}

    def to_params(self) -> dict[str, Param]:
        return {
            field.name: field.to_param(title) for title, fields in self._sections.items() for field in fields
        }

    def validate_conf(self, conf: Mapping[str, Any]) -> None:
        """Raise `InputError` if `conf` has unknown keys, which Airflow accepts, or invalid values."""
        collector = IssueCollector()
        for name, value in conf.items():
            if name not in self.fields:
                collector.issues.append(
                    ValidationIssue(
                        f"there is {format_unknown_name('field', name, self.fields)}", place=FORM_LOCATION
                    )
                )
                continue
            try:
                self.fields[name].to_param().resolve(value)
            except ParamValidationError as error:
                problem = str(error).partition("\n")[0]
                message = f"{problem}. {self.fields[name].description}"
                collector.issues.append(ValidationIssue(message, (name,), FORM_LOCATION))
        collector.raise_if_any()


class ExperimentForm(TriggerForm):
    """The trigger form of an experiment, with defaults from its file."""

    def __init__(self, project: ProjectSpec, experiment: ExperimentSpec) -> None:
        self._project, self._experiment = project, experiment
        has_time = bool(project.sources[experiment.label.source].time)
        super().__init__(
            {
                # This section is not last, because Airflow's own `Run ID` field would appear to belong to it.
                "Replay": [_REPLAY_FIELD],
                "Model and search": [
                    _build_model_field(experiment),
                    *(_build_tune_field(experiment, name) for name in _TUNE_DESCRIPTIONS),
                ],
                "Examples": list(_iter_example_fields(experiment, has_time)),
                "Training sample": [_build_size_field(experiment), *_iter_target_fields(experiment)],
            }
        )

    def get_changed_values(self, conf: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values in `conf` that the user set, without the defaults that the form submits."""
        self.validate_conf(conf)
        # The form submits every field, changed or not. API callers submit only the values that they intend to set,
        # and in a replay such a value may equal the file's and still differ from the old run's.
        if conf.get("replay") and not conf.keys() >= {*_TUNE_DESCRIPTIONS, "model", "size"}:
            return dict(conf)
        return {name: value for name, value in conf.items() if value != self.fields[name].default}

    def hash_changed_rules(self, changes: Mapping[str, Any]) -> str:
        """Return a fingerprint of the rules that `changes` currently refer to.

        A field identifies its rule only by index, so an edit to the file can make it refer to another rule.
        """
        return compute_fingerprint(
            [
                self.fields[name].description
                for name in sorted(changes.keys() & self.fields.keys())
                if name.startswith("rule_")
            ]
        )

    def to_overrides(
        self, changes: Mapping[str, Any], replayed: ExperimentSpec | None = None
    ) -> dict[str, Any]:
        """Convert changed form values to overrides, keyed by setting.

        Args:
            changes: Values by field name, from `get_changed_values`.
            replayed: The specification of the replayed run, if the overrides apply to it instead of the file.

        Raises:
            InputError: A value is invalid, or it sets the target of a rule that `replayed` does not have.
        """
        self.validate_conf(changes)
        target_fields = ExperimentForm(self._project, replayed).fields if replayed else self.fields
        overrides = {}
        for name, value in changes.items():
            field = self.fields[name]
            is_rule = name.startswith("rule_")
            if is_rule and (
                name not in target_fields or target_fields[name].description != field.description
            ):
                message = "the replayed run has no such rule at that index. Leave the field as it is."
                raise InputError(ValidationIssue(message, (name,), FORM_LOCATION))
            if field.key:
                overrides[field.key] = (
                    _resolve_model_choice(self._experiment, value) if name == "model" else value
                )
        return overrides


def build_day_form(empty_hint: str) -> TriggerForm:
    """Return the form of a daily DAG. `empty_hint` describes what an empty day means."""
    description = f"Uses the facts that were known before the start of this day. {empty_hint}"
    return TriggerForm({None: [FormField("day", None, None, "Day", description, _DATE_SCHEMA)]})


_DATE_SCHEMA = {"type": ["string", "null"], "format": "date"}
_DATE_OR_DAYS_AGO_SCHEMA = {
    "type": ["string", "null"],
    "pattern": "^([0-9]{4}-[0-9]{2}-[0-9]{2}|-[1-9][0-9]{0,3}[dw])$",
    "if": {"pattern": "^[0-9]"},
    "then": {"format": "date"},
}
_REPLAY_FIELD = FormField(
    "replay",
    None,
    None,
    "Run to replay",
    "Empty for a new run. Given an old run's id, or its start, that run's data and settings are used again, "
    "except for the fields that you change below.",
    {"type": ["string", "null"], "pattern": "^[0-9a-f]*$", "maxLength": 32},
)


def _build_tune_field(experiment: ExperimentSpec, name: str) -> FormField:
    schema = {
        key: value for key, value in _TUNE_SCHEMAS[name].items() if key not in ("default", "description")
    }
    return FormField(
        name, f"tune.{name}", getattr(experiment.tune, name), name.title(), _TUNE_DESCRIPTIONS[name], schema
    )


def _get_model_specs(experiment: ExperimentSpec) -> tuple[ModelSpec, ...]:
    return experiment.model if isinstance(experiment.model, tuple) else (experiment.model,)


def _build_model_field(experiment: ExperimentSpec) -> FormField:
    kinds = [model.kind for model in _get_model_specs(experiment)]
    default = kinds[0] if len(kinds) == 1 and kinds[0] in BUILTIN_MODEL_KINDS else _FILE_MODEL_CHOICE
    schema: dict[str, Any] = {"type": "string", "enum": list(BUILTIN_MODEL_KINDS)}
    if default == _FILE_MODEL_CHOICE:
        file_choice_label = f"As in the file: {', '.join(kind.rpartition('.')[2] for kind in kinds)}"
        schema |= {
            "enum": [_FILE_MODEL_CHOICE, *BUILTIN_MODEL_KINDS],
            "values_display": {_FILE_MODEL_CHOICE: file_choice_label},
        }
    description = "The kind of model. One that the file does not name gets its usual search."
    return FormField("model", "model", default, "Model", description, schema)


def _resolve_model_choice(experiment: ExperimentSpec, choice: str) -> Any:
    """Return the `model` setting for `choice`.

    A kind that the file lists keeps its settings. Any other kind inherits only `engine`.
    """
    models = [model.model_dump(mode="json", exclude_unset=True) for model in _get_model_specs(experiment)]
    matching_blocks = [
        block
        for block, model in zip(models, _get_model_specs(experiment), strict=True)
        if choice in (model.kind, _FILE_MODEL_CHOICE)
    ]
    default_block = {key: value for key, value in models[0].items() if key == "engine"} | {"kind": choice}
    return matching_blocks if len(matching_blocks) > 1 else next(iter(matching_blocks), default_block)


def _iter_example_fields(experiment: ExperimentSpec, has_time: bool) -> Iterator[FormField]:
    start, end, test = experiment.examples.start, experiment.examples.end, experiment.split.test
    if has_time:
        yield _build_day_field(
            "examples_from", "examples.from", start, "First day", "Empty: soon after the facts begin."
        )
        yield _build_day_field(
            "examples_to", "examples.to", end, "Last day", "Empty: the last day whose label is known."
        )
    # A test set that is defined by a condition has no field, because the field would accept SQL.
    if has_time and not isinstance(test, str | float):
        yield _build_day_field(
            "test_from", "split.test", test, "First day of the test", "Empty: the last 20% of the time."
        )
    elif isinstance(test, float | None):
        schema = {"type": ["number", "null"], "exclusiveMinimum": 0, "exclusiveMaximum": 1}
        description = "The part of the users that is held out (0.25 is 25%). Empty: 20%."
        yield FormField("test_share", "split.test", test, "Test share", description, schema)


def _build_day_field(
    name: str, key: str, day: date | DaysAgo | None, title: str, empty_hint: str
) -> FormField:
    """Return a date field, or a text field for a relative day, which Airflow's date picker cannot show."""
    if isinstance(day, DaysAgo):
        description = f"2024-03-31, or -90d back from the latest day captured. {empty_hint}"
        return FormField(name, key, str(day), title, description, _DATE_OR_DAYS_AGO_SCHEMA)
    return FormField(name, key, day and str(day), title, empty_hint, _DATE_SCHEMA)


def _build_size_field(experiment: ExperimentSpec) -> FormField:
    description = "The most training examples to keep. Empty: as many as the rules allow."
    schema = {"type": ["integer", "null"], "minimum": 1}
    return FormField("size", "stratify.size", experiment.stratify.size, "Sample size", description, schema)


def _iter_target_fields(experiment: ExperimentSpec) -> Iterator[FormField]:
    for index, rule in enumerate(experiment.stratify.rules):
        segment_phrases = [f"for each {', '.join(rule.each)}"] * bool(rule.each)
        segment_phrases += [f"where {rule.where}"] * (rule.where is not None)
        for target_name, value in rule.targets.items():
            schema: dict[str, Any] = {"type": "integer", "minimum": 0}
            if target_name.endswith("share"):
                schema = {"type": "number", "minimum": 0, "maximum": 1}
            if isinstance(value, str):
                schema |= {"type": ["string", "number"], "pattern": f"^{value}$"}
            yield FormField(
                f"rule_{index + 1}_{target_name}",
                f"stratify.rules[{index}].{target_name}",
                value,
                f"{target_name.replace('_', ' ').capitalize()} of {rule.name or f'rule {index + 1}'}",
                f"{_TARGET_DESCRIPTIONS[target_name]}, {' '.join(segment_phrases)}.",
                schema,
            )
