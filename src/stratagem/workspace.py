"""The composition root: builds a project's engine, store, catalog and tracker from its settings."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from stratagem.catalog import integrity
from stratagem.catalog.catalog import Catalog
from stratagem.catalog.journal import StoreJournal
from stratagem.engine.base import Engine
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.local.spill import delete_abandoned_spill
from stratagem.engine.selection import EngineChoice, build_spark_excluded_error, select_engine
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.session import require_java
from stratagem.errors import SparkRequiredError
from stratagem.progress import report_progress
from stratagem.spec.document import Document
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.files import find_project, load_project
from stratagem.spec.settings import Settings, resolve_path
from stratagem.storage.directories import parse_model_directory
from stratagem.storage.store import Store, TableRef
from stratagem.storage.uris import strip_file_scheme, to_url

if TYPE_CHECKING:
    from stratagem.engine.table import Table
    from stratagem.tracking.tracker import Tracker

_logger = logging.getLogger("stratagem")


class Workspace:
    """An open project. The catalog, the tracker and the engine are created on first use."""

    def __init__(self, directory: str | Path | None = None) -> None:
        self.directory = find_project(directory)
        self.project = load_project(self.directory)
        self.settings = Settings.from_project(self.directory, self.project.spec)
        for name, source in self.project.spec.sources.items():
            # Every path goes into a run's pin, even if it is never read, so one with a secret is refused here.
            with self.project.locate_issues("sources", name, "path"):
                for path in source.path or ():
                    resolve_path(path, self.directory)
        self.store = Store(
            strip_file_scheme(self.settings.store), self._record_new_directory, self._require_directory
        )
        self.missing_directories = integrity.MissingDirectories()
        """The result of the last call of `validate_store`."""
        self.spark_settings = dict(self.settings.spark)
        """The configuration of a Spark session that the engine starts. A command may adjust it beforehand."""
        self._lock_depth = 0
        self._validates_contents = self._validates_location = True

    @cached_property
    def catalog(self) -> Catalog:
        catalog = Catalog(self.settings, self.store, lambda: self.journal.record_write())
        if self._validates_location:
            StoreJournal(catalog, self.store, self.settings).validate_location()
        return catalog

    @property
    def journal(self) -> StoreJournal:
        return StoreJournal(self.catalog, self.store, self.settings)

    @cached_property
    def tracker(self) -> Tracker:
        """The project's MLflow. It is imported on first use, since that takes about a second."""
        from stratagem.tracking.tracker import Tracker

        return Tracker(self.settings, self.store, self.catalog, self.directory)

    @cached_property
    def engine_choice(self) -> EngineChoice:
        """The engine in use, and the reason. It can change from `local` to `spark`, and never back."""
        return select_engine(self.settings, self.project)

    @cached_property
    def engine(self) -> Engine:
        """The engine that `engine_choice` names. Do not keep it, or its tables, across `run_with_fallback`."""
        timezone = self.project.spec.timezone
        self.settings.create_home()
        if self.engine_choice.name == "spark":
            require_java(self.engine_choice.reason, self.spark_settings)
            return SparkEngine(self.spark_settings, timezone, self.store, self.settings.spill_directory)
        return LocalEngine(
            timezone, self.settings.spill_directory, can_use_spark=self.settings.engine == "auto"
        )

    def select_engine(
        self, source_names: Iterable[str] = (), experiments: Iterable[Document[ExperimentSpec]] = ()
    ) -> None:
        """Switch to Spark if reading `source_names` or training `experiments` needs it.

        Raises:
            InputError: One of them needs Spark, and `engine` is `local` or Java is missing.
        """
        choice = select_engine(self.settings, self.project, source_names, experiments)
        if choice.name == "spark":
            self.require_spark(choice.reason)

    def require_spark(self, reason: str) -> SparkEngine:
        """Switch to Spark unless it is in use, and return it. Tables of the local engine become invalid.

        Args:
            reason: Why Spark is needed, as a clause.

        Raises:
            InputError: `engine` is `local`, or Java is missing.
        """
        if self.settings.engine == "local":
            raise build_spark_excluded_error(reason)
        if self.engine_choice.name == "local":
            self.close_engine()
            self.engine_choice = EngineChoice("spark", reason)
            _logger.info("Using Spark, because %s.", reason)
        assert isinstance(self.engine, SparkEngine)
        return self.engine

    def run_with_fallback[Result](self, work: Callable[[], Result]) -> Result:
        """Return the result of `work`, which is repeated on Spark if the local engine cannot do it.

        Args:
            work: A function that is safe to repeat, and that uses no table created before the call.
        """
        try:
            return work()
        except SparkRequiredError as error:
            reason = str(error)
        self.require_spark(reason)
        return work()

    def close_engine(self) -> None:
        """Release the engine's resources, if it was created."""
        if engine := vars(self).pop("engine", None):
            engine.close()

    def release_local_engine(self) -> None:
        """Return the local engine's cores, memory and spilled files, until it is next used."""
        if isinstance(engine := vars(self).get("engine"), LocalEngine):
            engine.close()

    @contextmanager
    def acquire_shared_lock(self) -> Iterator[None]:
        """Prevent `prune` and `forget` until the block ends. The outermost block validates the store."""
        with self.catalog.acquire_read_write_lock("store"):
            if not self._lock_depth:
                self.validate_store()
                integrity.evict_cached_tables(self.catalog, self.missing_directories.unconfirmed_paths)
            self._lock_depth += 1
            try:
                yield
            finally:
                self._lock_depth -= 1

    @contextmanager
    def open_scratch(self) -> Iterator[Store]:
        """Hold the shared lock, and yield a store whose tables are deleted when the block ends."""
        with self.acquire_shared_lock(), self.store.open_scratch() as scratch:
            yield scratch

    @contextmanager
    def acquire_exclusive_lock(self) -> Iterator[None]:
        """Wait until no process holds the shared lock, block new holders, and validate the store.

        Spilled files may hold any user's rows, so those of crashed processes and of this one are deleted.
        """
        with ExitStack() as stack:
            with report_progress("wait for running jobs"):
                stack.enter_context(self.catalog.acquire_read_write_lock("store", exclusive=True))
            delete_abandoned_spill(self.settings.spill_directory)
            stack.callback(self.release_local_engine)
            self.validate_store()
            yield

    def validate_store(self) -> dict[str, int]:
        """Return the number of missing directories by their contents, except confirmed losses.

        Raises:
            MissingDataError: If the catalog, the whole store or a source's current facts are missing.
        """
        self.missing_directories = integrity.find_missing_directories(self.catalog, self.store)
        if self._validates_contents:
            integrity.validate_store(self.journal, self.project.spec, self.missing_directories)
        return integrity.count_by_contents(self.missing_directories.unconfirmed_paths)

    @contextmanager
    def skip_validation(self, *, location: bool = False) -> Iterator[None]:
        """Accept missing files during a repair; with `location`, also a store that is not the catalog's."""
        self._validates_contents, self._validates_location = False, not location
        try:
            yield
        finally:
            self._validates_contents = self._validates_location = True

    def require_directories(self, paths: Collection[str], remedy: str = "") -> None:
        """Raise `MissingDataError` if any of `paths` was missing at the last validation."""
        if missing_paths := self.missing_directories.paths.intersection(paths):
            message = integrity.describe_missing(self.store, missing_paths)
            raise integrity.MissingDataError(f"{message} {remedy}".strip())

    def find_missing_model_files(self, model_uri: str) -> set[str]:
        """Return the directory of the logged model at `model_uri`, if it belongs in the store and is incomplete."""
        if not strip_file_scheme(model_uri).startswith(
            strip_file_scheme(to_url(self.store.get_uri("mlflow")))
        ):
            return set()
        paths = list(filter(None, [parse_model_directory(model_uri)]))
        return integrity.find_incomplete_directories(self.catalog, self.store, paths)

    def require_model_files(self, model_uri: str, version: str) -> None:
        """Raise `MissingDataError` if the store lacks files of the registered `version` at `model_uri`."""
        if paths := self.find_missing_model_files(model_uri):
            self.validate_store()
            raise integrity.MissingDataError(
                f"Version {version} of the model cannot be loaded. {integrity.describe_missing(self.store, paths)} "
                "Restore the files. If they are lost, run `stratagem repair`, which removes the version's alias, "
                "and then `stratagem run`."
            )

    def _record_new_directory(self, path: str) -> None:
        # The catalog never refers to directories under these prefixes.
        if not path.startswith(("scratch/", "queries/")):
            self.journal.record_write(path.rpartition("/")[2])

    def _require_directory(self, path: str) -> None:
        self.require_directories([path])

    def read_table(self, ref: TableRef) -> Table:
        return self.engine.read_table(self.store, ref)
