"""Updates the absolute paths in MLflow's database, and their copies, after a store was moved or copied.

MLflow has no API that changes an artifact location, so this module alone accesses its tables. The public
alternative, logging everything again, would change the run ids that the catalog and users refer to. Measured with
MLflow 3.19: after a move, the artifacts of 0 of 3 runs are readable without this module, and of all 3 with it.
`tests/tracking/test_mlflow_internals.py` fails if the columns change, or if MLflow adds such an API.
"""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa
from markupsafe import escape

from stratagem.catalog.catalog import Catalog
from stratagem.errors import InputError
from stratagem.spec.settings import Settings
from stratagem.storage.store import Store
from stratagem.storage.uris import is_local, resolve_filesystem, strip_file_scheme, to_url

_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("tags", "value"),
)
_FILES_WITH_PATHS = (
    "reports/*/report.html",
    "mlflow/*/*/artifacts/report.html",
    "mlflow/*/*/artifacts/gate.json",
    "mlflow/*/models/*/artifacts/MLmodel",
)


@dataclass(frozen=True)
class _Relocation:
    """The URL of a store's root before and after the move, each with a trailing slash."""

    old_url: str
    new_url: str

    def translate_url(self, url: str) -> str:
        return self.new_url + url.removeprefix(self.old_url) if url.startswith(self.old_url) else url


@dataclass(frozen=True)
class ArtifactRelocator:
    """Detects that a project's store has moved, and updates what refers to its old location."""

    settings: Settings
    store: Store
    catalog: Catalog
    project_directory: Path

    def relocate_artifacts(self) -> None:
        """Point the project's experiments, runs and models at its current store. MLflow's tables must exist."""
        uri = self.settings.tracking_uri
        if not uri.startswith(("sqlite", "postgres")):
            return
        options = {"timeout": 60} if uri.startswith("sqlite") else {}
        engine = sa.create_engine(uri, poolclass=sa.NullPool, connect_args=options)
        if not self._find_relocations(engine):
            return
        with self.catalog.acquire_mutex("mlflow relocation"):
            for relocation in self._find_relocations(engine):
                _copy_missing_artifacts(engine, relocation)
                self._update_files(relocation)
                self.catalog.steps.update_model_uris(relocation.translate_url)
                # Last, so that an interrupted relocation is detected again and repeated.
                _update_mlflow_tables(engine, relocation)

    def _find_relocations(self, engine: sa.Engine) -> set[_Relocation]:
        """Return the earlier roots of this project's store that some experiment still refers to."""
        store_url = f"{to_url(self.store.get_uri('mlflow')).removesuffix('/mlflow')}/"
        with engine.connect() as connection:
            experiments = connection.execute(sa.text("SELECT name, artifact_location FROM experiments")).all()
        relocations = set()
        for name, location in experiments:
            match = re.fullmatch(r"(\w+://.*/)mlflow/[^/]+", location or "")
            if not match or match[1] == store_url:
                continue
            relocation = _Relocation(match[1], store_url)
            is_in_store = _is_existing_url(relocation.translate_url(location))
            if self._is_database_owner(engine):
                is_relocated = is_in_store or name.startswith(f"{self.settings.project}_")
            else:
                # A copy of the project may share this database with the original, which must keep its rows.
                is_relocated = is_in_store and not _is_existing_url(location)
            if is_relocated:
                relocations.add(relocation)
        return relocations

    def _is_database_owner(self, engine: sa.Engine) -> bool:
        """Return whether MLflow's database is a file in the project, or is shared with this store's catalog."""
        if self.settings.mlflow is None and self.settings.database:
            location = self.catalog.writes.find_location()
            return location is not None and location.store == self.store.root
        path = Path(engine.url.database or "").resolve()
        return engine.dialect.name == "sqlite" and any(
            path.is_relative_to(directory.resolve())
            for directory in (self.settings.home, self.project_directory)
        )

    def _update_files(self, relocation: _Relocation) -> None:
        """Update the paths that reports and manifests display. No code resolves them, but users copy them."""
        if not is_local(self.store.root):
            return
        old_path, new_path = (
            f"<code>{escape(strip_file_scheme(url))}" for url in (relocation.old_url, relocation.new_url)
        )
        command = f"<code>stratagem --project {escape(shlex.quote(str(self.project_directory)))} run "
        for pattern in _FILES_WITH_PATHS:
            for path in Path(self.store.root).glob(pattern):
                original = path.read_bytes().decode(errors="surrogateescape")
                text = original.replace(old_path, new_path).replace(
                    f"{relocation.old_url}mlflow/", f"{relocation.new_url}mlflow/"
                )
                text = re.sub(
                    r"<code>stratagem --project [^<]* run (?=\S+ --replay )", lambda _: command, text
                )
                if text != original:
                    # A rename is atomic, and leaves a hard link to the original's file unchanged.
                    temporary_path = path.with_name(f"{path.name}.partial")
                    temporary_path.write_bytes(text.encode(errors="surrogateescape"))
                    temporary_path.replace(path)


def _is_existing_url(url: str) -> bool:
    from pyarrow.fs import FileType

    # An earlier store may be on a file system that is no longer reachable.
    with suppress(OSError, InputError):
        filesystem, path = resolve_filesystem(strip_file_scheme(url))
        return bool(filesystem.get_file_info(path).type != FileType.NotFound)
    return False


def _copy_missing_artifacts(engine: sa.Engine, relocation: _Relocation) -> None:
    """Copy the artifacts that only the old store has, such as those that a copy wrote there under release 0.2.0."""
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    if not _is_existing_url(f"{relocation.old_url}mlflow"):
        return
    with engine.connect() as connection:
        locations = connection.scalars(sa.text(query)).all()
    for old_url in filter(None, locations):
        new_url = relocation.translate_url(old_url)
        if new_url != old_url:
            _copy_missing_files(old_url, new_url)


def _copy_missing_files(source_url: str, destination_url: str) -> None:
    from pyarrow.fs import copy_files

    source_filesystem, source = resolve_filesystem(strip_file_scheme(source_url))
    destination_filesystem, destination = resolve_filesystem(strip_file_scheme(destination_url))
    for name in set(_list_files(source_url)) - set(_list_files(destination_url)):
        path = destination + name
        destination_filesystem.create_dir(path.rpartition("/")[0])
        copy_files(source + name, f"{path}.partial", source_filesystem, destination_filesystem)
        destination_filesystem.move(f"{path}.partial", path)


def _list_files(url: str) -> Iterator[str]:
    """Yield the path of each file under `url`, relative to it and with a leading slash."""
    from pyarrow.fs import FileSelector

    filesystem, directory = resolve_filesystem(strip_file_scheme(url))
    for info in filesystem.get_file_info(FileSelector(directory, allow_not_found=True, recursive=True)):
        if info.is_file:
            yield info.path.removeprefix(directory)


def _update_mlflow_tables(engine: sa.Engine, relocation: _Relocation) -> None:
    urls = relocation.old_url, relocation.new_url
    artifact_prefixes = [f"{url}mlflow/" for url in urls]
    dataset_prefixes = [json.dumps({"uri": strip_file_scheme(url)}).removesuffix('"}') for url in urls]
    try:
        with engine.begin() as connection:
            for table_name, column_name in _LOCATION_COLUMNS:
                connection.execute(_build_prefix_update(table_name, column_name, *artifact_prefixes))
            connection.execute(_build_prefix_update("datasets", "dataset_source", *dataset_prefixes))
    except sa.exc.DataError:
        raise InputError(
            f"The store's path, {strip_file_scheme(relocation.new_url)}, is too long: MLflow limits a run's "
            "artifact URI to 200 characters on PostgreSQL. Move the project, or its `store`, to a "
            "shorter path."
        ) from None


def _build_prefix_update(table_name: str, column_name: str, old_prefix: str, new_prefix: str) -> sa.Update:
    column = sa.column(column_name, sa.Text)
    # SQLite's LIKE ignores case.
    has_prefix = sa.func.substr(column, 1, len(old_prefix)) == old_prefix
    value = sa.literal(new_prefix).concat(sa.func.substr(column, len(old_prefix) + 1))
    return sa.table(table_name, column).update().where(has_prefix).values({column_name: value})
