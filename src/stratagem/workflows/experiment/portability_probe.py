"""The program behind `portability`: it loads a run's estimator and resolves its SQL, and reads no row.

Its arguments are the project directory, the run id, the path of the result file, and the names of the checks.
"""

import sys
from functools import partial
from pathlib import Path

from stratagem.engine.spark.session import FAST_STARTUP_SETTINGS
from stratagem.errors import ExecutorError, InputError, UnreachableError
from stratagem.workflows.experiment.data_outputs import StratifyOutput
from stratagem.workflows.experiment.learning import load_model
from stratagem.workflows.experiment.model_outputs import TrainOutput
from stratagem.workflows.experiment.portability import is_scored_daily
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace


def check_estimator(run: Run) -> str | None:
    """Return why the run's estimator cannot predict in this process, or None if it can."""
    import pandas as pd

    model = load_model(run.workspace.store, run.get_output(TrainOutput).model)
    try:
        model.estimate(pd.DataFrame([{column.name: column.typical for column in model.transform.columns}]))
    except Exception as error:
        return (
            f"Its estimator fails with {error!r}. Install the modules that the estimator uses, or add them to "
            "PYTHONPATH."
        )
    return None


def check_sql(run: Run) -> str | None:
    """Return why the run's SQL cannot be resolved in this process, or None if it can."""
    from stratagem.cohorts.schema_history import SchemaOnlyHistory
    from stratagem.datasets.features import resolve_context_columns, with_features
    from stratagem.engine.expressions import parse_condition
    from stratagem.workflows.histories import open_pinned_history

    workspace, experiment = run.workspace, run.experiment
    with open_pinned_history(workspace, run.pin) as history:
        schema_history = SchemaOnlyHistory.from_history(history)
        examples = workspace.read_table(run.get_output(StratifyOutput).table).limit(0)
        measures = run.get_output(TrainOutput).provenance.measures
        try:
            with_features(
                schema_history,
                examples,
                experiment,
                measures,
                resolve_context_columns(schema_history, experiment),
            )
            if is_scored_daily(run):
                users, _ = schema_history.get_members(None, [])
                if experiment.cohort and (where := run.project.cohorts[experiment.cohort].where):
                    with run.pin.project.locate_issues("cohorts", experiment.cohort, "where"):
                        parse_condition(users, where)
        except ExecutorError, UnreachableError:
            raise
        except InputError as error:
            return (
                f"{error.mistakes[0]} A UDF, temporary function, temporary view or variable exists only in "
                "the Spark session that created it. Use built-in functions and literals, or compute the column in "
                "the source."
            )
    return None


def main(directory: str, run_id: str, result_path: str, *check_names: str) -> None:
    """Write the first problem that a check finds to `result_path`, or an empty file if there is none."""
    workspace = Workspace(directory)
    # The caller may hold every core of a cluster, and resolving names needs none.
    workspace.spark_settings = FAST_STARTUP_SETTINGS | workspace.spark_settings | {"spark.master": "local[1]"}
    run = Run.open(workspace, run_id)
    checks = {"estimator": check_estimator, "sql": check_sql}
    problems = (workspace.run_with_fallback(partial(checks[name], run)) for name in check_names)
    problem = next(filter(None, problems), "")
    Path(result_path).write_text(problem, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
