"""The catalog's records of the runs of experiments. Imports nothing heavy."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, override

import sqlalchemy as sa
from pydantic import BaseModel

from stratagem.catalog.captures import SourceCopy
from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import marks, runs, steps
from stratagem.spec.document import Document
from stratagem.spec.experiment import ExperimentSpec
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.project import ProjectSpec
from stratagem.storage.directories import parse_store_directory
from stratagem.storage.references import StoredRecord

type RunStatus = Literal["running", "finished", "failed"]


class RunMark(StrEnum):
    """A flag on a run. The values are stored."""

    PRUNED = "pruned"
    """Its data has been deleted."""
    USERS_ERASED = "forgot"
    """Users were erased from its data after it ran."""
    UNREPORTED = "untold"
    """It has ended, and MLflow has not been updated yet."""


class Pin(BaseModel, StoredRecord, frozen=True):
    """All the inputs of a run, fixed when it starts. It holds no settings, and so no password."""

    project: Document[ProjectSpec]
    experiment: Document[ExperimentSpec]
    captures: dict[str, int]
    """The number of each source's capture."""
    copies: dict[str, SourceCopy] = {}
    forgotten: float | None = None
    """When users were last erased, so that no step from before then is reused."""
    replay_of: str | None = None
    """The id of the run that this one replays."""
    mlflow_experiment: str | None = None
    """The id of its experiment in MLflow, so that building a link needs no request."""
    origin: dict[str, str] = {}
    """Tags that identify what started the run."""
    holder: str | None = None
    """If one process runs all the steps, the name of the lock that it holds until it exits."""
    engine: Literal["local", "spark"] = "spark"
    """The engine on which the run started. It limits `model.engine: auto`, and is in no fingerprint."""

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(
            self.project.spec, self.experiment.spec, self.captures, self.copies, self.forgotten
        )

    @override
    def list_directories(self) -> set[str]:
        """Return the directories of the copies, and of any table in the store that a source reads."""
        source_paths = (path for source in self.project.spec.sources.values() for path in source.path or ())
        return super().list_directories() | set(filter(None, map(parse_store_directory, source_paths)))


@dataclass(frozen=True)
class RunRecord:
    """A run without its pin, which is slow to parse. `RunRepository.get_pin` returns that."""

    id: str
    experiment: str
    started_at: float
    """In seconds since the epoch."""
    state: RunStatus
    cause: str | None
    """Why it failed."""
    origin: dict[str, str]
    """The pin's `origin`."""
    lock_name: str | None
    """The pin's `holder`."""


class RunRepository(Repository):
    """Reads and writes runs, with their pins and marks. Times are in seconds since the epoch."""

    def get_run(self, run_id: str) -> RunRecord:
        """Return the run `run_id`, or raise `KeyError` if there is none."""
        if (run := self.find_run(run_id)) is None:
            raise KeyError(run_id)
        return run

    def find_run(self, run_id: str | None) -> RunRecord | None:
        return next(iter(self._fetch_runs(_select_runs().where(runs.c.id == run_id))), None)

    def get_pin(self, run_id: str) -> Pin:
        """Return the pin of the run `run_id`, or raise `KeyError` if there is no such run."""
        return self.get_pins([run_id])[run_id]

    def get_pins(self, run_ids: Collection[str]) -> dict[str, Pin]:
        """Return the pins of `run_ids`, by run id."""
        rows = self._executor.fetch_rows(sa.select(runs.c.id, runs.c.pin).where(runs.c.id.in_(run_ids)))
        return {run_id: Pin.model_validate(pin) for run_id, pin in rows}

    def list_unpruned_pins(self) -> dict[str, Pin]:
        """Return the pins of the runs that have not been pruned, by run id."""
        query = sa.select(runs.c.id, runs.c.pin).where(runs.c.id.not_in(_select_marked_ids(RunMark.PRUNED)))
        return {run_id: Pin.model_validate(pin) for run_id, pin in self._executor.fetch_rows(query)}

    def list_runs(
        self,
        *,
        experiment: str | None = None,
        state: RunStatus | None = None,
        mark: RunMark | None = None,
        id_prefix: str | None = None,
    ) -> list[RunRecord]:
        """Return the runs that match all the given filters, from oldest to newest."""
        query = _select_runs(experiment)
        if state is not None:
            query = query.where(runs.c.state == state)
        if mark is not None:
            query = query.where(runs.c.id.in_(_select_marked_ids(mark)))
        if id_prefix is not None:
            query = query.where(runs.c.id.startswith(id_prefix, autoescape=True))
        return self._fetch_runs(query.order_by(runs.c.started))

    def list_recent_runs(
        self, limit: int, offset: int = 0, *, experiment: str | None = None
    ) -> list[RunRecord]:
        """Return at most `limit` runs from newest to oldest, after skipping `offset` of them."""
        query = _select_runs(experiment).order_by(runs.c.started.desc())
        return self._fetch_runs(query.limit(limit).offset(offset))

    def list_active_run_ids(self, since: float) -> list[str]:
        """Return the running runs whose last step finished after `since`, or that started then if none has."""
        last_activity = sa.func.coalesce(sa.func.max(steps.c.finished), runs.c.started)
        query = sa.select(runs.c.id).outerjoin(steps).where(runs.c.state == "running").group_by(runs.c.id)
        return self._executor.fetch_scalars(query.having(last_activity > since))

    def count_by_experiment(self) -> dict[str, int]:
        """Return the number of runs of each experiment that has any."""
        query = sa.select(runs.c.experiment, sa.func.count()).group_by(runs.c.experiment)
        return dict(self._executor.fetch_rows(query))

    def create_run(self, run_id: str, experiment: str, pin: Pin, *, started_at: float | None = None) -> None:
        """Publish a running run, which by default starts now. If `run_id` exists, nothing changes."""
        row = {
            "id": run_id,
            "experiment": experiment,
            "fingerprint": pin.fingerprint,
            "pin": pin.model_dump(mode="json", exclude_unset=True),
            "started": time.time() if started_at is None else started_at,
            "state": "running",
        }
        with self._executor.publish_records([pin]) as transaction:
            transaction.insert_if_absent(runs, [row])

    def update_state(
        self, run_id: str, state: RunStatus, cause: str | None = None, *, only_if_running: bool = False
    ) -> None:
        """Set a run's `state` and the `cause` of its failure. With `only_if_running`, an ended run is unchanged."""
        statement = runs.update().filter_by(id=run_id).values(state=state, cause=cause)
        self._executor.execute(statement.filter_by(state="running") if only_if_running else statement)

    def has_mark(self, run_id: str, mark: RunMark) -> bool:
        return bool(self._executor.fetch_rows(sa.select(marks).filter_by(run=run_id, mark=mark.value)))

    def add_mark(self, run_ids: Collection[str], mark: RunMark) -> None:
        self._executor.insert_if_absent(marks, [{"run": run_id, "mark": mark.value} for run_id in run_ids])

    def delete_mark(self, run_id: str, mark: RunMark) -> None:
        self._executor.execute(marks.delete().filter_by(run=run_id, mark=mark.value))

    def _fetch_runs(self, query: sa.Executable) -> list[RunRecord]:
        return [
            RunRecord(row.id, row.experiment, row.started, row.state, row.cause, row.origin or {}, row.holder)
            for row in self._executor.fetch_rows(query)
        ]


def _select_runs(experiment: str | None = None) -> sa.Select[Any]:
    query = sa.select(
        *runs.c["id", "experiment", "started", "state", "cause"],
        runs.c.pin["origin"].label("origin"),
        runs.c.pin["holder"].label("holder"),
    )
    return query if experiment is None else query.where(runs.c.experiment == experiment)


def _select_marked_ids(mark: RunMark) -> sa.Select[Any]:
    return sa.select(marks.c.run).filter_by(mark=mark.value)
