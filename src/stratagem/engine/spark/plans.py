"""Inspects the logical plan of a DataFrame."""

import re
from contextlib import redirect_stdout
from io import StringIO
from threading import Lock

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

_SIMPLE_PLAN_NODE = re.compile(
    r"[ :+-]*(Project|Filter|Union|Sort|Repartition\w*|SubqueryAlias|View|ResolvedHint|Range"
    r"|Relation .* (parquet|orc|csv|json)$)"
)
_NONDETERMINISTIC_PATTERN = re.compile(
    r"\b(current_(date|time\w*)|curdate|now|localtimestamp)\(|Python|UDF|RDD"
)
_STDOUT_LOCK = Lock()


def is_repeatable(table: DataFrame) -> bool:
    """Return whether `table` only reads and filters files, and so gives the same rows cheaply on each read.

    `rand()`, `limit`, `dropDuplicates` and UDFs can give other rows on each read, and joins and aggregates are
    expensive to repeat, so only plans that are known to be simple pass.
    """
    return _has_simple_plan(table) and _is_deterministic(table)


def _has_simple_plan(table: DataFrame) -> bool:
    # The only public API for a query plan prints it.
    with _STDOUT_LOCK, redirect_stdout(StringIO()) as output:
        table.explain(extended=True)
    plans = output.getvalue().partition("== Analyzed Logical Plan ==\n")[2]
    nodes = plans.partition("\n\n")[0].splitlines()[1:]
    return (
        bool(nodes)
        and all(map(_SIMPLE_PLAN_NODE.match, nodes))
        and not _NONDETERMINISTIC_PATTERN.search(plans)
    )


def _is_deterministic(table: DataFrame) -> bool:
    """Return whether Spark considers `table` deterministic: it refuses to aggregate a subquery that is not."""
    try:
        return bool(table.sparkSession.range(1).select(F.max(table.exists())).columns)
    except AnalysisException:
        return False
