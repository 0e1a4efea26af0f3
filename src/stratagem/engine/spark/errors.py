"""Translates Spark's errors into Stratagem's."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException, PySparkException

from stratagem.errors import ExecutorError, InputError, format_unknown_name


def describe_analysis_error(error: AnalysisException, subject: str, columns: Iterable[str]) -> str:
    """Return a message that explains why Spark rejected some SQL.

    Args:
        error: Spark's error.
        subject: How the message refers to the SQL, such as "the query".
        columns: The columns in scope, from which a correction for an unknown name is suggested.
    """
    name = (error.getMessageParameters() or {}).get("objectName")
    if name and (error.getCondition() or "").startswith("UNRESOLVED_COLUMN"):
        return format_unknown_name(
            "column", name.replace("`", ""), (column for column in columns if not column.startswith("_"))
        )
    return f"Spark SQL cannot use {subject}. {_extract_error_message(error)}"


@contextmanager
def translate_job_errors() -> Iterator[None]:
    """Translate the failures of Spark jobs that the user can correct.

    Raises:
        InputError: An expression failed on a row's value, as an invalid cast does.
        ExecutorError: The executors' Python is missing, has another version, or lacks a library.
    """
    try:
        yield
    except Exception as error:
        if executor_problem := _describe_executor_error(error):
            raise ExecutorError(executor_problem) from None
        # SQLSTATE class 22 is "data exception".
        if not isinstance(error, PySparkException) or not (error.getSqlState() or "").startswith("22"):
            raise
        sql = "".join(f"`{context.fragment()}` " for context in error.getQueryContext()[:1])
        raise InputError(f"The expression {sql}fails on the data. {_extract_error_message(error)}") from None


def _describe_executor_error(error: Exception) -> str | None:
    if not type(error).__module__.startswith(("pyspark", "py4j")):
        return None
    message, python = str(error), "Python {}.{}".format(*sys.version_info)
    remedy = "Name their interpreter in the project's `spark` settings, as `spark.pyspark.python`."
    if match := re.search(r"Python in worker has different version:? (\d+\.\d+)", message):
        return f"Spark's executors run Python {match[1]}, and need {python}, as here. {remedy}"
    if match := re.search(r'Cannot run program "(.+?)"', message):
        return f"Spark's executors cannot run `{match[1]}`. They need {python}. {remedy}"
    if match := re.search(r"No module named '(\w+)|(\w+) >= \S+ must be installed", message):
        return (
            f"The Python of Spark's executors lacks `{(match[1] or match[2]).lower()}`. Install it there: they need "
            "numpy, pandas, pyarrow, pydantic and the model's own library, in the versions that run here."
        )
    if match := re.search(r"Error from python worker:\s*(.+)", message):
        return f"The Python of Spark's executors does not start: {match[1]}. They need {python}. {remedy}"
    return None


def _extract_error_message(error: PySparkException) -> str:
    first_line = str(error).strip().splitlines()[0]
    return re.sub(r"^\[[A-Z_.0-9]+\] | ?SQLSTATE.*", "", first_line)
