"""Computes the user id and the times of a source's rows, and counts the rows by partition and day."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from string.templatelib import Template

import numpy as np

from stratagem.catalog.partitions import DayCount, PartitionStats
from stratagem.engine.expressions import infer_expression_type, parse_expression
from stratagem.engine.files import ORIGIN_COLUMN
from stratagem.engine.table import Table
from stratagem.errors import InputError, IssueCollector, SettingText, prefix_issue_keys
from stratagem.facts import times
from stratagem.facts.batches import KNOWN_AT, TIME, USER
from stratagem.facts.table import get_due_time
from stratagem.sources.entity_key import EntityKey
from stratagem.sources.files import decode_origin
from stratagem.sources.source import WHOLE_SOURCE_KEY
from stratagem.spec.source import SourceSpec
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.types import (
    STRING,
    TIMESTAMP,
    DecimalType,
)

_TIME_COLUMN_BY_KEY = {"time": TIME, "known_at": KNOWN_AT}
_NULLS_SETTING = SettingText("under `nulls`", "with --nulls")


def sum_rows_by_day(partitions: Iterable[PartitionStats]) -> Counter[date]:
    """Return the total row count of `partitions` on each day."""
    row_counts: Counter[date] = Counter()
    for partition in partitions:
        row_counts.update({day: count.rows for day, count in partition.days.items()})
    return row_counts


@dataclass(frozen=True)
class RowCountResult:
    """The statistics of each partition, and the time formats that were used, by `time` or `known_at`."""

    events: Table
    """The counted rows, as `to_events` returns them."""
    partitions: dict[str, PartitionStats]
    time_formats: dict[str, str]


def to_events(rows: Table, source: SourceSpec, time_formats: Mapping[str, str]) -> Table:
    """Return `rows` with the `USER`, `TIME` and `KNOWN_AT` columns, which are null where a row has no value.

    Args:
        rows: The source's rows.
        source: The source's definition.
        time_formats: The inferred format of `time` and of `known_at`. The source's `time_format` overrides them.

    Raises:
        InputError: The `user`, `time` or `known_at` expression is invalid.
    """
    issues = IssueCollector()
    added_columns = dict.fromkeys(_TIME_COLUMN_BY_KEY.values(), F.lit(None).cast(TIMESTAMP))
    with issues.collect_issues("user"):
        added_columns[USER] = EntityKey(source.user or "").compute_ids(rows)
    # The parser refers to its text several times, so the text is computed first, in a column of its own.
    text_columns = {}
    for key, name in _TIME_COLUMN_BY_KEY.items():
        if sql := getattr(source, key):
            with issues.collect_issues(key):
                if (text := _get_time_text(rows, sql)) is None:
                    added_columns[name] = parse_expression(sql, rows.columns).cast(TIMESTAMP)
                else:
                    text_columns[name] = text
                    time_format = source.time_format or time_formats.get(key)
                    added_columns[name] = times.parse_timestamp(F.col(name), time_format)
    issues.raise_if_any()
    # The digests of a table's days depend on the order of the columns, so the placeholders fix it.
    placeholders = dict.fromkeys(_TIME_COLUMN_BY_KEY.values(), F.lit(None))
    events = rows.with_columns(placeholders | text_columns).with_columns(added_columns)
    return rows.engine.cache_table(events) if text_columns else events


def count_rows(rows: Table, source: SourceSpec, time_formats: Mapping[str, str]) -> RowCountResult:
    """Count each partition's rows by due day, and infer any time format that `time_formats` lacks.

    Raises:
        InputError: A time cannot be parsed, is ambiguous, or is outside the supported range.
    """
    if source.time_format:
        times.check_time_format(source.time_format)
    events = to_events(rows, source, time_formats)
    time_texts = {
        key: _get_time_text(rows, sql) for key in _TIME_COLUMN_BY_KEY if (sql := getattr(source, key))
    }
    unparsed_texts = {
        key: F.when(F.isnull(_TIME_COLUMN_BY_KEY[key]), text)
        for key, text in time_texts.items()
        if text is not None
    }
    due_time_us = F.unix_micros(get_due_time())
    due_day = F.when(F.isnotnull(TIME), F.call("unix_date", F.to_date(get_due_time())))
    groups = events.aggregate(
        F.count_rows().alias("rows"),
        F.count_if(~EntityKey(source.user or "").has_id(rows)).alias("no_user"),
        F.min(due_time_us).alias("first"),
        F.max(due_time_us).alias("last"),
        *(F.min(text).alias(key) for key, text in unparsed_texts.items()),
        by=[F.col(ORIGIN_COLUMN).alias("origin"), due_day.alias("day")],
    ).collect()
    for key, text in time_texts.items():
        first_unparsed = min(
            ((group.origin, value) for group in groups if (value := getattr(group, key, None))),
            default=None,
        )
        if text is None or first_unparsed is None:
            continue
        origin, example = first_unparsed
        known_format = source.time_format or time_formats.get(key)
        with prefix_issue_keys(key):
            if not known_format and (inferred_format := times.infer_time_format(rows, text, example)):
                return count_rows(rows, source, {**time_formats, key: inferred_format})
            raise InputError(
                _describe_unparsable_time(getattr(source, key), decode_origin(origin), example, known_format)
            )

    partitions: dict[str, PartitionStats] = {}
    for group in groups:
        partition = partitions.setdefault(decode_origin(group.origin), PartitionStats())
        if group.day is not None:
            counts = DayCount(**{name: getattr(group, name) for name in DayCount.model_fields})
            partition.days[_convert_epoch_day(group.day, source, decode_origin(group.origin))] = counts
        else:
            partition.undated, partition.undated_users = group.rows, group.rows - group.no_user
    return RowCountResult(events, partitions, dict(time_formats))


def _convert_epoch_day(epoch_day: int, source: SourceSpec, origin: str) -> date:
    day = np.datetime64(epoch_day, "D")
    if not np.datetime64("1701") <= day < np.datetime64("2251"):
        raise InputError(
            t"`{source.time}`{_format_origin(origin)} has a row on {day}, and times run from 1701 to 2250. "
            t"If it stands for no time, list its spelling {_NULLS_SETTING}, or turn it into null with `nullif`.",
            key=("time",),
        )
    return date(1970, 1, 1) + timedelta(epoch_day)


def _get_time_text(rows: Table, sql: str) -> Column | None:
    """Return the text to parse, or None if the expression `sql` already has a temporal type."""
    data_type, value = infer_expression_type(rows, sql), parse_expression(sql, rows.columns)
    if data_type.is_floating:
        # Spark would format 20110307.0 as 2.0110307E7.
        value = F.call(
            "regexp_replace", value.try_cast(DecimalType(28, 6)).cast(STRING), F.lit(r"\.?0+$"), F.lit("")
        )
    return None if data_type.is_temporal else times.normalize_time_text(value)


def _describe_unparsable_time(sql: str, origin: str, value: str, time_format: str | None) -> Template:
    expected = f"as {time_format}" if time_format else "as a time"
    setting = times.suggest_time_format("dd/MM/yyyy HH:mm")
    return (
        t"cannot read `{value}` in column `{sql}`{_format_origin(origin)} {expected}. Correct the value, "
        t"list it {_NULLS_SETTING}, or give the format, as in {setting}."
    )


def _format_origin(origin: str) -> str:
    """Return the phrase that names a row's file, or an empty string if the source has no files."""
    return f" of {origin}" if origin != WHOLE_SOURCE_KEY else ""
