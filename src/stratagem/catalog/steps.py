"""The catalog's records of the steps that each run has finished. Imports nothing heavy."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict

from stratagem.catalog.executor import Repository
from stratagem.catalog.tables import runs, steps
from stratagem.storage.references import StoredRecord

_IS_REGISTER_STEP = steps.c.step == "register"


class StepOutput(BaseModel, StoredRecord):
    """The result of a step: references and statistics, never data. Each step has a subclass."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")
    step: ClassVar[str]
    """The name of the step."""


@dataclass(frozen=True)
class StepRecord:
    """A finished step of a run."""

    run_id: str
    step: str
    fingerprint: str
    """The fingerprint of the step's inputs. Steps that share one can reuse each other's output."""
    output_json: dict[str, Any]
    finished_at: float
    """In seconds since the epoch."""
    seconds: float
    is_reused: bool

    def parse_output[Output: StepOutput](self, output_type: type[Output]) -> Output:
        return output_type.model_validate(self.output_json)


@dataclass(frozen=True)
class LatestStep:
    """The step that a run finished last."""

    step: str
    finished_at: float
    """In seconds since the epoch."""


class StepRepository(Repository):
    """Reads and writes finished steps. Times are in seconds since the epoch."""

    def find_step(self, run_id: str, step: str) -> StepRecord | None:
        return next(iter(self.list_steps([run_id], step)), None)

    def find_output[Output: StepOutput](self, run_id: str, output_type: type[Output]) -> Output | None:
        """Return the run's output of `output_type`, or None if it has not finished that step."""
        record = self.find_step(run_id, output_type.step)
        return record.parse_output(output_type) if record else None

    def list_steps(self, run_ids: Collection[str] | None = None, step: str | None = None) -> list[StepRecord]:
        """Return the steps of `run_ids` named `step`, in the order in which they finished. None matches all."""
        query = sa.select(steps).order_by(steps.c.finished)
        if run_ids is not None:
            query = query.where(steps.c.run.in_(run_ids))
        if step is not None:
            query = query.where(steps.c.step == step)
        return self._fetch_steps(query)

    def list_by_fingerprint(
        self, fingerprint: str, *, preferred_run_id: str | None = None, limit: int | None = None
    ) -> list[StepRecord]:
        """Return at most `limit` steps with `fingerprint`: that of `preferred_run_id`, then from oldest to newest."""
        query = sa.select(steps).filter_by(fingerprint=fingerprint)
        return self._fetch_steps(
            query.order_by(steps.c.run != preferred_run_id, steps.c.finished).limit(limit)
        )

    def find_last_run_id(self, experiment: str, step: str, *, before: float) -> str | None:
        """Return the run of `experiment` that was the last to finish `step` before the time `before`."""
        query = (
            sa.select(steps.c.run)
            .join(runs)
            .where(runs.c.experiment == experiment, steps.c.step == step, steps.c.finished < before)
        )
        run_id: str | None = self._executor.fetch_scalar(query.order_by(steps.c.finished.desc()).limit(1))
        return run_id

    def get_latest_steps(self, run_ids: Collection[str]) -> dict[str, LatestStep]:
        """Return the last finished step of each of `run_ids` that has one, by run id."""
        query = sa.select(*steps.c["run", "step", "finished"]).where(steps.c.run.in_(run_ids))
        rows = self._executor.fetch_rows(query.order_by(steps.c.finished))
        return {row.run: LatestStep(row.step, row.finished) for row in rows}

    def get_output_values(self, run_ids: Collection[str], step: str, *keys: str) -> dict[str, Any]:
        """Return the JSON value at the path `keys` in each run's output of `step`, by run id.

        The database extracts the value, so a large output is neither transferred nor parsed.
        """
        query = sa.select(steps.c.run, steps.c.output[keys]).where(
            steps.c.run.in_(run_ids), steps.c.step == step
        )
        return dict(self._executor.fetch_rows(query))

    def find_latest_model_uri(self) -> str | None:
        """Return the `model_uri` of the latest `register` step of any run."""
        query = sa.select(steps.c.output["model_uri"].as_string()).where(_IS_REGISTER_STEP)
        uri: str | None = self._executor.fetch_scalar(query.order_by(steps.c.finished.desc()).limit(1))
        return uri

    def create_step(
        self, run_id: str, output: StepOutput, *, fingerprint: str, seconds: float, is_reused: bool = False
    ) -> None:
        """Publish the step of `output` as finished now. If the run has finished that step, nothing changes."""
        row = {
            "run": run_id,
            "step": output.step,
            "fingerprint": fingerprint,
            "output": output.model_dump(mode="json"),
            "finished": time.time(),
            "seconds": seconds,
            "reused": is_reused,
        }
        with self._executor.publish_records([output]) as transaction:
            transaction.insert_if_absent(steps, [row])

    def update_model_uris(self, translate_uri: Callable[[str], str]) -> None:
        """Replace the `model_uri` of every `register` step by `translate_uri(model_uri)`, in one transaction."""
        records = self._fetch_steps(sa.select(steps).where(_IS_REGISTER_STEP))
        with self._executor.begin_transaction() as transaction:
            for record in records:
                output = record.output_json | {"model_uri": translate_uri(record.output_json["model_uri"])}
                statement = steps.update().where(_IS_REGISTER_STEP, steps.c.run == record.run_id)
                transaction.execute(statement.values(output=output))

    def delete_steps(self, run_id: str, *, except_steps: Collection[str] = ()) -> None:
        self._executor.execute(steps.delete().where(steps.c.run == run_id, steps.c.step.not_in(except_steps)))

    def _fetch_steps(self, query: sa.Executable) -> list[StepRecord]:
        return [
            StepRecord(row.run, row.step, row.fingerprint, row.output, row.finished, row.seconds, row.reused)
            for row in self._executor.fetch_rows(query)
        ]
