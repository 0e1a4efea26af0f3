"""The versions and aliases of each experiment's registered model."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from mlflow.entities import LoggedModel
from mlflow.exceptions import MlflowException

from stratagem.errors import InputError
from stratagem.tracking.connection import Connection
from stratagem.tracking.tags import MODEL_VERSIONS_TAG

_REGISTERED_AS_TAG = "registered_as"


@dataclass(frozen=True)
class RegisteredVersion:
    number: str
    uri: str
    """The location of the model's files."""
    run_id: str | None
    """The run that trained it, or None if it was registered without one."""


class ModelRegistry:
    """A project's registered models, one for each experiment. `experiment_name` lacks the project's prefix."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def lock_aliases(self, experiment_name: str) -> AbstractContextManager[None]:
        """Return the lock to hold from reading the aliases until one has been changed."""
        model_name = self._connection.get_qualified_name(experiment_name)
        return self._connection.catalog.acquire_mutex(f"registry {model_name}")

    def get_aliases(self, experiment_name: str) -> dict[str, RegisteredVersion]:
        """Return the version of each alias. The result is empty if the model is not registered."""
        client, model_name = (
            self._connection.initialize(),
            self._connection.get_qualified_name(experiment_name),
        )
        with self._connection.translate_login_errors():
            models = client.search_registered_models(f"name = '{model_name}'")
        return {
            alias: self._fetch_version(model_name, str(number))
            for model in models
            for alias, number in model.aliases.items()
        }

    def get_version(self, experiment_name: str, version_number: str) -> RegisteredVersion:
        """Return one version of the experiment's model, or raise `InputError` if it does not exist."""
        model_name = self._connection.get_qualified_name(experiment_name)
        versions = self._connection.get_client().search_model_versions(f"name = '{model_name}'")
        numbers = sorted(int(version.version) for version in versions)
        if int(version_number) not in numbers:
            available = ", ".join(map(str, numbers)) or "none"
            raise InputError(f"`{model_name}` has no version {version_number}. It has {available}.")
        return self._fetch_version(model_name, version_number)

    def has_model_version(self, run_id: str, *, was_registered: bool) -> bool:
        """Return whether a version of any model may have come from the run `run_id`.

        Args:
            run_id: The id of the run.
            was_registered: Whether the run registered a version. If it did and this MLflow does not have the run,
                the version may exist in another MLflow, so the result is true.
        """
        client = self._connection.get_client()
        if client.search_model_versions(f"run_id = '{run_id}'", max_results=1):
            return True
        try:
            return was_registered and not client.get_run(run_id)
        except MlflowException:
            return True

    def register_version(
        self, experiment_name: str, logged_model: LoggedModel, tags: Mapping[str, str], alias: str | None
    ) -> tuple[str, str | None]:
        """Register `logged_model` as a version, unless its run already has one.

        Args:
            experiment_name: The experiment whose model gets the version.
            logged_model: The model to register.
            tags: The tags of a new version.
            alias: The alias to assign, if any. It is ignored if an earlier call assigned one.

        Returns:
            The version number, and the alias that this call or an earlier one assigned.
        """
        client, model_name = (
            self._connection.get_client(),
            self._connection.get_qualified_name(experiment_name),
        )
        run_id = logged_model.source_run_id
        if not client.search_registered_models(f"name = '{model_name}'"):
            client.create_registered_model(model_name)
        if existing_versions := client.search_model_versions(
            f"name = '{model_name}' AND run_id = '{run_id}'"
        ):
            version = existing_versions[0]
        else:
            version = client.create_model_version(
                model_name,
                logged_model.artifact_location,
                run_id,
                tags=dict(tags),
                model_id=logged_model.model_id,
            )
        # The UI reads this tag to show the version beside the model and its run.
        version_links = json.dumps([{"name": model_name, "version": version.version}])
        client.set_logged_model_tags(logged_model.model_id, {MODEL_VERSIONS_TAG: version_links})
        # The alias may since have moved to a later version, and clearing an old task must not move it back.
        if not (assigned_alias := version.tags.get(_REGISTERED_AS_TAG)) and alias:
            client.set_registered_model_alias(model_name, alias, version.version)
            client.set_model_version_tag(model_name, version.version, _REGISTERED_AS_TAG, alias)
        return str(version.version), assigned_alias or alias

    def set_champion_alias(self, experiment_name: str, version_number: str) -> None:
        """Make a version the champion, and remove its `challenger` alias if it has one."""
        client, model_name = (
            self._connection.get_client(),
            self._connection.get_qualified_name(experiment_name),
        )
        client.set_registered_model_alias(model_name, "champion", version_number)
        if "challenger" in client.get_model_version(model_name, version_number).aliases:
            client.delete_registered_model_alias(model_name, "challenger")

    def delete_alias(self, experiment_name: str, alias: str) -> None:
        model_name = self._connection.get_qualified_name(experiment_name)
        self._connection.get_client().delete_registered_model_alias(model_name, alias)

    def set_version_description(self, experiment_name: str, version_number: str, markdown: str) -> None:
        model_name = self._connection.get_qualified_name(experiment_name)
        self._connection.get_client().update_model_version(model_name, version_number, markdown)

    def _fetch_version(self, model_name: str, version_number: str) -> RegisteredVersion:
        client = self._connection.get_client()
        uri = client.get_model_version_download_uri(model_name, version_number)
        return RegisteredVersion(
            version_number, uri, client.get_model_version(model_name, version_number).run_id
        )
