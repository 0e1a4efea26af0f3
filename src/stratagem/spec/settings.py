"""Resolves a project's deployment settings from its file and the environment, which takes precedence."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, cast, get_args
from urllib.parse import parse_qsl, urlencode

from stratagem.errors import InputError, format_unknown_name
from stratagem.spec.project import EngineSetting, ProjectSpec
from stratagem.spec.tracking_uri import get_configured_tracking_uri
from stratagem.spec.url import Url

DatabaseComponent = Literal["catalog", "optuna", "mlflow", "airflow"]

_POSTGRES_DRIVER = "postgresql+psycopg2"


@dataclass(frozen=True)
class Settings:
    """The locations of a project's state, its engine, and its Spark configuration."""

    home: Path
    store: str
    """An absolute path or a URI."""
    database: str | None = field(repr=False)
    mlflow: str | None = field(repr=False)
    spark: Mapping[str, str] = field(repr=False)
    project: str = ""
    """The name of the project that owns the database."""
    engine: EngineSetting = "auto"

    @classmethod
    def from_project(cls, project_directory: Path, project: ProjectSpec) -> Self:
        """Return the settings of `project`, with relative paths resolved against `project_directory`.

        Raises:
            InputError: `STRATAGEM_ENGINE` is not the name of an engine.
        """
        if home_override := os.environ.get("STRATAGEM_HOME"):
            home = Path(home_override).expanduser().absolute()
        else:
            home = Path(resolve_path(project.home or ".stratagem", project_directory))
        return cls(
            home=home,
            store=resolve_path(project.store, project_directory) if project.store else str(home / "store"),
            database=os.environ.get("STRATAGEM_DATABASE") or project.database,
            mlflow=get_configured_tracking_uri() or project.mlflow,
            spark=project.spark,
            project=project.name,
            engine=get_engine_override() or project.engine,
        )

    @property
    def spill_directory(self) -> Path:
        """Where the local engine keeps intermediate data that exceeds its memory limit."""
        return self.home / "spill"

    def create_home(self) -> None:
        """Create `home` if it is missing. It holds user data and secrets, so it is private and ignored by git."""
        with suppress(FileExistsError):
            self.home.mkdir(parents=True, mode=0o700)
            (self.home / ".gitignore").write_text("*\n")

    def get_database_url(self, component: DatabaseComponent) -> str:
        """Return the SQLAlchemy URL of the database of `component`.

        Each component has its own SQLite file or PostgreSQL schema, because their table names collide.

        Raises:
            InputError: `database` is not a PostgreSQL URL.
        """
        if self.database is None:
            return f"sqlite:///{self.home / component}.db"
        if not (url := Url.parse(self.database)) or not url.is_postgres:
            raise InputError(
                "`database` must be a URL like postgresql://user:password@host/name. For SQLite, omit it."
            )
        options = dict(parse_qsl(url.query))
        options["options"] = f"{options.get('options', '')} -csearch_path=stratagem_{component}".lstrip()
        return replace(url, scheme=_POSTGRES_DRIVER, query=urlencode(options)).to_encoded_string()

    @property
    def tracking_uri(self) -> str:
        """The MLflow tracking URI.

        A server's URI has no password, because MLflow quotes it in errors. See `mlflow_credentials`.
        """
        if self.mlflow is None:
            return self.get_database_url("mlflow")
        if not (url := self._mlflow_url):
            return self.mlflow
        if url.is_postgres:
            return replace(url, scheme=_POSTGRES_DRIVER).to_encoded_string()
        return (replace(url, user="", password="") if url.password else url).to_encoded_string()

    @property
    def redacted_tracking_uri(self) -> str:
        url = Url.parse(self.tracking_uri)
        return self.mlflow_server or (url.to_redacted_string() if url else self.tracking_uri)

    @property
    def mlflow_server(self) -> str | None:
        """The URL of the external MLflow server, if `mlflow` names one."""
        url = self._mlflow_url
        return f"{url.scheme}://{url.location}".rstrip("/") if url and not url.is_postgres else None

    @property
    def mlflow_credentials(self) -> dict[str, str]:
        """The credentials in the MLflow server's URL, as the environment variables that MLflow reads."""
        if (url := self._mlflow_url) and url.password and not url.is_postgres:
            return {"MLFLOW_TRACKING_USERNAME": url.user, "MLFLOW_TRACKING_PASSWORD": url.password}
        return {}

    @property
    def _mlflow_url(self) -> Url | None:
        """The parsed HTTP or PostgreSQL URL. None for other URI schemes, which MLflow receives unchanged."""
        if not (self.mlflow and self.mlflow.startswith(("http", "postgres"))):
            return None
        if not (url := Url.parse(self.mlflow)):
            raise InputError("`mlflow` must be a URL like https://user:password@host:5000.")
        return url


def get_engine_override() -> EngineSetting | None:
    """Return the value of `STRATAGEM_ENGINE`, if it is set. Raise `InputError` if it names no engine."""
    engine = os.environ.get("STRATAGEM_ENGINE") or None
    if engine and engine not in get_args(EngineSetting):
        raise InputError(
            f"STRATAGEM_ENGINE: {format_unknown_name('engine', engine, get_args(EngineSetting))}"
        )
    return cast(EngineSetting | None, engine)


def resolve_path(path: str, base_directory: Path) -> str:
    """Return a URI unchanged, or a local `path` made absolute against `base_directory`.

    Raises:
        InputError: The URI contains credentials or query parameters.
    """
    if re.match(r"\w+://([^/@]*:(?!\d+/)[^@]*@|.*\?[\w.-]+=)", path):
        raise InputError(
            "A path cannot hold a password, a key or options, since paths are recorded with every run. "
            "Set the credentials in the file system's own settings or environment variables."
        )
    return path if "://" in path else os.path.normpath(base_directory / Path(path).expanduser())
