"""Runs work that belongs to no project, such as sampling a data frame or a file."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from stratagem.engine.base import Engine
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.spark.engine import SparkEngine
from stratagem.engine.spark.session import require_java
from stratagem.errors import InputError, SparkRequiredError
from stratagem.spec.settings import get_engine_override
from stratagem.storage.store import Store


def run_without_project[Result](
    work: Callable[[Engine], Result],
    spark_settings: Mapping[str, str] | None = None,
    store: Store | None = None,
) -> Result:
    """Return the result of `work` on the local engine, or else on Spark, unless `STRATAGEM_ENGINE` names one.

    The input is on this machine, so an active Spark session is used only if the work needs Spark. The time zone is
    UTC on both engines.

    Args:
        work: A function that is safe to repeat, and whose result refers to no table.
        spark_settings: The configuration of a Spark session, if one has to be started.
        store: The store that `work` reads, if any.
    """
    setting = get_engine_override() or "auto"
    with TemporaryDirectory() as directory:
        if setting != "spark":
            try:
                with closing(LocalEngine("UTC", Path(directory), can_use_spark=setting == "auto")) as engine:
                    return work(engine)
            except SparkRequiredError as error:
                if setting == "local":
                    raise InputError(f"Spark is needed, because {error}. Unset STRATAGEM_ENGINE.") from None
                require_java(str(error), spark_settings or {})
        with closing(SparkEngine(spark_settings or {}, "UTC", store or Store(directory))) as spark_engine:
            return work(spark_engine)
