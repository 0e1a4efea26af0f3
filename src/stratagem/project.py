"""The Python API of a project."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from stratagem.engine.frames import FrameType, append_computed_columns, get_frame_type, to_frame, to_table
from stratagem.engine.selection import EngineChoice
from stratagem.errors import InputError, format_unknown_name
from stratagem.spec.time import parse_date_argument
from stratagem.workflows import queries, snapshot
from stratagem.workspace import Workspace

if TYPE_CHECKING:
    from stratagem.engine.table import Table

Output = Literal["spark", "pandas", "arrow"]

_SPARK_FRAME_REASON = (
    'the result is a Spark DataFrame (pass `output="pandas"` or a pandas DataFrame to avoid that)'
)


class Project:
    """A directory with a `stratagem.yaml`.

    Days are dates or ISO strings. An active Spark session is used unchanged. Every method raises `InputError` for
    invalid definitions, data or arguments.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def open(cls, folder: str | Path | None = None) -> Self:
        """Open the project in `folder`. By default, search the current directory and then `dags/`."""
        return cls(Workspace(folder).directory)

    def snapshot(
        self,
        start: date | str | None = None,
        end: date | str | None = None,
        *,
        rebuild: bool = False,
        confirm_loss: bool = False,
    ) -> list[date]:
        """Capture the facts before `end`, and snapshot the cohorts on the days from `start` to `end`.

        Args:
            start: The first day to snapshot. By default, `end`.
            end: The last day. By default, the day after the newest row, unless a source is behind.
            rebuild: Read all history again, as a new version of the facts.
            confirm_loss: Let this capture drop the facts whose rows the sources no longer have.
        """
        with self._open_workspace() as workspace:
            return snapshot.capture_and_snapshot(
                workspace,
                parse_date_argument(start) if start else None,
                parse_date_argument(end) if end else None,
                rebuild=rebuild,
                confirm_loss=confirm_loss,
            )

    def cohort(self, name: str, day: date | str, *, output: Output = "spark") -> Any:
        """Return a cohort's members: `user`, `time`, the attributes and `sample_weight`.

        Args:
            name: The cohort's name.
            day: The day of the snapshot.
            output: The type of the result: a Spark DataFrame, a pandas DataFrame or an Arrow table. Only the first
                needs Spark.
        """
        return self._query(
            _check_output(output),
            lambda workspace: queries.query_cohort(workspace, name, parse_date_argument(day)),
        )

    def facts(
        self, source: str, as_of: datetime | date | str | None = None, *, output: Output = "spark"
    ) -> Any:
        """Return a source's facts, with the columns `user` and `time`.

        Args:
            source: The source's name.
            as_of: Only rows that were known before this time are returned. By default, the current time.
            output: As for `cohort`.
        """
        return self._query(
            _check_output(output), lambda workspace: queries.query_facts(workspace, source, as_of)
        )

    def features(self, examples: Any, measures: Mapping[str, Any]) -> Any:
        """Return `examples` with one column for each measure, computed as of each example's time.

        Args:
            examples: Rows with the columns `user` and `time`, as a Spark, pandas or Polars DataFrame or an Arrow
                table. The result has the same type and, except on Spark, the same order of rows.
            measures: Measure definitions by name, as in an experiment's `features`.
        """
        frame_type = get_frame_type(examples)

        def build_frame(workspace: Workspace) -> Any:
            add_measures = partial(queries.query_features, workspace, definitions=measures)
            if frame_type == "spark":
                return to_frame(add_measures(to_table(workspace.engine, examples)), frame_type)
            return append_computed_columns(workspace.engine, examples, add_measures)

        return self._query_frame(frame_type, build_frame)

    def run(
        self,
        name: str,
        *,
        until: str | None = None,
        set: Mapping[str, Any] | None = None,
        replay: str | None = None,
    ) -> dict[str, Any]:
        """Run an experiment's steps, and return what `stratagem run --json` prints.

        Args:
            name: The experiment's name.
            until: The last step to run. By default, all steps run.
            set: Overrides by setting key, such as `{"tune.trials": 20}`.
            replay: The id, or a prefix of the id, of a run to rebuild from its pin.
        """
        from stratagem.workflows.experiment.runner import run_experiment

        with self._open_workspace() as workspace:
            return run_experiment(workspace, name, set, until=until, replay=replay)

    def _query(self, frame_type: FrameType, build_table: Callable[[Workspace], Table]) -> Any:
        """Return the table that `build_table` builds, as a data frame of `frame_type`."""
        return self._query_frame(frame_type, lambda workspace: to_frame(build_table(workspace), frame_type))

    def _query_frame(self, frame_type: FrameType, build_frame: Callable[[Workspace], Any]) -> Any:
        """Return the data frame that `build_frame` builds, on an engine that can produce `frame_type`."""
        with self._open_workspace() as workspace:
            if frame_type == "spark":
                # The caller asks for Spark explicitly, which takes precedence over `engine: local`.
                workspace.engine_choice = EngineChoice("spark", _SPARK_FRAME_REASON)
            else:
                workspace.select_engine(workspace.project.spec.reference_sources)
            # `prune` and `forget` must wait until the rows have been read.
            with workspace.acquire_shared_lock():
                return workspace.run_with_fallback(lambda: build_frame(workspace))

    @contextmanager
    def _open_workspace(self) -> Iterator[Workspace]:
        """Yield a new workspace, so that each call reads the current files."""
        workspace = Workspace(self.folder)
        try:
            yield workspace
        finally:
            workspace.close_engine()


def _check_output(output: Output) -> Output:
    if output not in get_args(Output):
        raise InputError(format_unknown_name("output", str(output), get_args(Output)), key=("output",))
    return output
