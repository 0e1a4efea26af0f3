"""Checks that a run's model can be scored by a new process, which has none of the caller's session state.

A notebook's session may hold UDFs, temporary functions, views and variables, and its `sys.path` may hold the
modules of an estimator. Only a new process can tell whether a model needs any, and starting one takes seconds.
So `stratagem.workflows.experiment.portability_probe` runs only for definitions that may.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from stratagem.errors import EngineError
from stratagem.features.plan import expand_windows
from stratagem.progress import report_progress
from stratagem.spec.measure import RESERVED_COLUMNS, MeasureSpec
from stratagem.spec.model import BUILTIN_MODEL_KINDS
from stratagem.sql.session_state import may_need_session
from stratagem.workflows.experiment.model_outputs import TrainOutput
from stratagem.workflows.experiment.run import Run

_TIMEOUT_SECONDS = 900


def find_portability_problem(run: Run) -> str | None:
    """Return why a new process cannot score the model of `run`, with the remedy, or None if it can."""
    models = run.experiment.model if isinstance(run.experiment.model, tuple) else [run.experiment.model]
    has_custom_estimator = any(
        model.kind not in BUILTIN_MODEL_KINDS and not model.kind.startswith("sklearn.") for model in models
    )
    has_custom_sql = any(may_need_session(sql, columns) for sql, columns in list_expressions(run))
    checks = ["estimator"] * has_custom_estimator + ["sql"] * has_custom_sql
    return _run_probe(run, checks) if checks else None


def is_scored_daily(run: Run) -> bool:
    """Return whether `score` accepts the experiment, and so also evaluates the attributes and the cohort."""
    return run.experiment.explain_row_dependency(run.project) is None


def list_expressions(run: Run) -> Iterator[tuple[str, set[str]]]:
    """Yield each SQL expression that scoring evaluates, with the columns in its scope."""
    provenance = run.get_output(TrainOutput).provenance
    columns = {
        name: {*source_copy.table.column_names}
        for name, source_copy in run.pin.copies.items()
        if provenance.measures
    }
    for name, capture_number in run.pin.captures.items():
        if capture := run.workspace.catalog.captures.find_capture(name, capture_number):
            columns[name] = {"user", "time", *(column.name for column in capture.columns)}

    def list_operands(measures: dict[str, MeasureSpec], inputs: set[str]) -> Iterator[tuple[str, set[str]]]:
        inputs = inputs | {column.name for column in expand_windows(measures)}
        for measure in measures.values():
            scope = {name.lower() for name in (columns.get(measure.source, ()) if measure.source else inputs)}
            yield from ((sql, scope) for sql in (measure.of, measure.where, measure.key, measure.expr) if sql)

    yield from list_operands(
        provenance.measures, {*RESERVED_COLUMNS, *columns.get(provenance.label.source, ())}
    )
    if is_scored_daily(run):
        yield from list_operands(run.project.attributes, {*RESERVED_COLUMNS})
        if run.experiment.cohort and (where := run.project.cohorts[run.experiment.cohort].where):
            yield (
                where,
                {
                    *RESERVED_COLUMNS,
                    *(column.name.lower() for column in expand_windows(run.project.attributes)),
                },
            )


def _run_probe(run: Run, checks: list[str]) -> str | None:
    # With the gateway's address, PySpark would attach to the caller's JVM and share its catalog.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY_")
    }
    with TemporaryDirectory() as directory, report_progress("check the model in a new process"):
        result_path = Path(directory, "problem.txt")
        command = [sys.executable, "-P", "-m", "stratagem.workflows.experiment.portability_probe"]
        process = subprocess.run(
            [*command, str(run.workspace.directory), run.id, str(result_path), *checks],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
        if not result_path.exists():
            raise EngineError(
                f"The process that checks the model of run {run.id} exited with status {process.returncode}:\n"
                f"{process.stderr[-2000:]}"
            )
        return result_path.read_text(encoding="utf-8") or None
