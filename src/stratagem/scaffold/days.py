"""Detects time columns and parses their values to days.

An engine is started only for formats that no other parser is certain to read in the same way as capture.
"""

import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stratagem.engine.base import Engine
from stratagem.errors import SparkRequiredError
from stratagem.scaffold.hints import MissingHintError
from stratagem.scaffold.tables import TableSample, is_number
from stratagem.sources.formats.type_inference import NUMERIC_NULL_TOKENS
from stratagem.spec.source import SourceSpec
from stratagem.sql import functions as F
from stratagem.storage.store import Store

type DayArray = NDArray[np.datetime64]

_MONTH_PATTERN = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = (
    r"(?i)^\s*([a-z]{3,9},? )?(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[-/ ]{_MONTH_PATTERN}[-/ ]\d{{2,4}}|{_MONTH_PATTERN} +\d\d?,? [\d:]+)([\sT,:]|$)"
    r"|^\d{8}T\d{6}"
)
_ISO_8601_PATTERN = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?$"
_NUMERIC_TIME_PATTERN = r"^(\d{9,10}(\d{3}){0,3}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3})$"
_YEAR_2000_EPOCH_SECONDS = 946_684_800
_SAMPLE_SIZE = 2000


def is_time_column(values: pa.ChunkedArray, has_time_name: bool) -> bool:
    """Return whether over 90% of a sample of `values` look like dates or times.

    Numbers count only if `has_time_name`, because a long number is more often an id.
    """
    if _is_date_or_timestamp(values.type):
        return True
    sample = values.drop_null()
    sample = sample.take(np.linspace(0, len(sample) - 1, min(len(sample), _SAMPLE_SIZE)).astype(int))
    if is_number(sample.type):
        sample = sample.cast(pa.int64(), safe=False)
    elif not pa.types.is_string(sample.type):
        return False
    texts = _to_trimmed_strings(sample).drop_null()
    is_match = pc.match_substring_regex(
        texts, f"{_DATE_PATTERN}|{_NUMERIC_TIME_PATTERN}" if has_time_name else _DATE_PATTERN
    )
    return (pc.mean(is_match.cast(pa.int8())).as_py() or 0) > 0.9


def compute_day_keys(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return strings that are equal for times on the same day, without resolving an ambiguous format."""
    if _is_date_or_timestamp(values.type) or (is_number(values.type) and _infer_epoch_unit(values)):
        return pa.chunked_array(
            [pa.array(_parse_unambiguous_days(values), from_pandas=True).cast(pa.string())]
        )
    return pc.replace_substring_regex(_to_trimmed_strings(values), r"[ T,:]+\d\d?:\d\d.*", "")


def read_days(table: TableSample, name: str, time_format: str | None) -> DayArray:
    """Return the day of each row in the column `name`, or NaT where it is null.

    Raises:
        MissingHintError: `time_format` is None, and several formats match the values.
    """
    days = None if time_format else _parse_unambiguous_days(table.rows[name])
    return _parse_days_as_captured(table, name, time_format) if days is None else days


def needs_format(values: pa.ChunkedArray) -> bool:
    """Return whether parsing `values` requires a time format, either given or inferred."""
    return _parse_unambiguous_days(values) is None


def _parse_unambiguous_days(values: pa.ChunkedArray) -> DayArray | None:
    """Return the days if all values are timestamps, ISO 8601 or recent epoch times, or else None."""
    if _is_date_or_timestamp(values.type):
        days: DayArray = values.to_numpy().astype("datetime64[D]")
        return days
    if is_number(values.type):
        unit = _infer_epoch_unit(values)
        return np.floor(values.to_numpy() / unit / 86_400).astype("datetime64[D]") if unit else None
    texts = _to_trimmed_strings(values)
    if not pc.all(pc.match_substring_regex(texts, _ISO_8601_PATTERN)).as_py():
        return None
    dates = pc.utf8_slice_codeunits(texts, 0, 10).to_pandas()
    parsed_days = pd.to_datetime(dates, format="%Y-%m-%d", errors="coerce")
    return parsed_days.to_numpy().astype("datetime64[D]") if parsed_days.count() == dates.count() else None


def _infer_epoch_unit(values: pa.ChunkedArray) -> int | None:
    """Return the ticks per second that put all `values` between 2000 and now, or None.

    In that range, an epoch time cannot be confused with a compact date such as 2011030712.
    """
    low, high = pc.min_max(values).as_py().values()
    units = (10**power for power in (0, 3, 6, 9) if low is not None)
    return next(
        (
            unit
            for unit in units
            if _YEAR_2000_EPOCH_SECONDS <= low / unit <= high / unit <= time.time() + 86_400
        ),
        None,
    )


def _parse_days_as_captured(table: TableSample, name: str, time_format: str | None) -> DayArray:
    """Return the days that capture reads in the column `name`. Spark starts only for a format that needs it."""
    from stratagem.engine.local.engine import LocalEngine

    with TemporaryDirectory() as directory:
        try:
            with closing(LocalEngine("UTC", Path(directory), can_use_spark=True)) as engine:
                return _parse_days_on_engine(engine, table, name, time_format)
        except SparkRequiredError:
            from stratagem.engine.spark.engine import SparkEngine
            from stratagem.engine.spark.session import FAST_STARTUP_SETTINGS

            with closing(SparkEngine(FAST_STARTUP_SETTINGS, "UTC", Store(directory))) as spark_engine:
                return _parse_days_on_engine(spark_engine, table, name, time_format)


def _parse_days_on_engine(engine: Engine, table: TableSample, name: str, time_format: str | None) -> DayArray:
    from stratagem.facts.batches import TIME
    from stratagem.facts.events import count_rows, to_events
    from stratagem.facts.times import AmbiguousTimesError
    from stratagem.sources.files import ORIGIN_COLUMN

    values = table.rows[name].drop_null().unique()
    rows = engine.create_table(pa.table({name: values, "__index": pa.arange(0, len(values))}))
    rows = rows.with_column(ORIGIN_COLUMN, F.lit(table.display_path))
    source = SourceSpec(path=(table.display_path,), user="__index", time=name, time_format=time_format)
    try:
        events = to_events(rows, source, count_rows(rows, source, {}).time_formats)
    except AmbiguousTimesError as error:
        problem = f"In `{name}` of {table.display_path}, {error.summary}"
        raise MissingHintError("time_format", problem, "Which is it?", error.formats) from None
    days = events.select("__index", F.to_date(TIME).alias("day")).to_arrow().sort_by("__index")["day"]
    parsed_days: DayArray = (
        days.take(pc.index_in(table.rows[name], values)).to_numpy().astype("datetime64[D]")
    )
    return parsed_days


def _to_trimmed_strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(texts), pa.array(["", *NUMERIC_NULL_TOKENS])), None, texts)


def _is_date_or_timestamp(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))
