"""Parses text as timestamps, and infers the format where the values determine it."""

import re
from itertools import compress, product
from math import log10

from stratagem.engine.table import Table
from stratagem.errors import InputError, SettingText
from stratagem.sources.formats.type_inference import NUMERIC_NULL_TOKENS
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.datetime_patterns import InvalidPatternError, build_approximate_regex, parse_pattern
from stratagem.sql.types import LONG, STRING, TIMESTAMP, DataType, DecimalType

_ISO_PATTERN = r"^\d{4}-\d\d?-\d\d?([ T].*)?$"
_EPOCH_UNIT_MICROS = {
    "epoch_seconds": 1_000_000,
    "epoch_millis": 1000,
    "epoch_micros": 1,
    "epoch_nanos": 0.001,
}
"""The number of microseconds in the unit of each epoch format."""
_PLAUSIBLE_RANGE_US = (1e14, 4.2e15)
"""In microseconds, 1973 to 2103: narrow enough that a number fits one unit at most."""

_DATE_FORMATS = [
    *(separator.join(order) for separator in "/.-" for order in (("d", "M", "yyyy"), ("M", "d", "yyyy"))),
    *("yyyy/M/d", "yyyy.M.d", "yyyy-M-d", "d MMM yyyy", "d-MMM-yyyy", "d MMMM yyyy"),
    *("MMM d[,] yyyy", "MMMM d[,] yyyy", "d-MMM-yy"),
    *(
        separator.join(order)
        for separator in "/."
        for order in (("d", "M", "yy"), ("M", "d", "yy"), ("yy", "M", "d"))
    ),
]
_TIME_OF_DAY_FORMATS = ["[[,] H:mm[:ss][.SSSSSS][ ][XXX]]", "[,] h:mm[:ss] a"]
_CANDIDATE_FORMATS = [
    *_EPOCH_UNIT_MICROS,
    *("yyyyMMdd", "yyyyMMddHH", "yyyyMMddHHmm", "yyyyMMddHHmmss", "yyyyMMdd'T'HHmmss[X]"),
    *map("".join, product(_DATE_FORMATS, _TIME_OF_DAY_FORMATS)),
]


class AmbiguousTimesError(InputError):
    """Several formats parse the values, and give different times.

    Attributes:
        summary: The message without its remedy.
        formats: The candidate values of `time_format`.
    """

    def __init__(self, example: str, formats: list[str]) -> None:
        self.summary, self.formats = f"times such as `{example}` can be read in more than one way.", formats
        first_setting, *other_settings = map(suggest_time_format, formats)
        message = t"{self.summary} Add {first_setting}"
        for setting in other_settings:
            message += t" or {setting}"
        super().__init__(message + t".")


def suggest_time_format(time_format: str) -> SettingText:
    """Return the message part that tells users to set `time_format` to this value."""
    return SettingText(f'`time_format: "{time_format}"`', f'`--time-format "{time_format}"`')


def is_temporal_type(data_type: DataType) -> bool:
    return data_type.is_temporal


def normalize_time_text(value: Column) -> Column:
    """Return `value` as trimmed text, or null if it is empty or a null token such as `NA`."""
    text = F.call("trim", value.cast(STRING))
    # The length is much cheaper to test, and decides nearly every row.
    is_longer_than_tokens = F.call("length", text) > max(map(len, NUMERIC_NULL_TOKENS))
    return F.when(is_longer_than_tokens | ~F.call("lower", text).is_in(["", *NUMERIC_NULL_TOKENS]), text)


def parse_timestamp(text: Column, time_format: str | None) -> Column:
    """Return `text` as a timestamp, or null if it is neither in `time_format` nor ISO 8601."""
    iso = F.when(F.call("rlike", text, F.lit(_ISO_PATTERN)), text.try_cast(TIMESTAMP))
    return F.coalesce(_parse_with_format(text, time_format), iso) if time_format else iso


def check_time_format(time_format: str) -> None:
    """Raise `InputError` unless `time_format` is a Spark datetime pattern or an epoch format."""
    try:
        if time_format not in _EPOCH_UNIT_MICROS:
            parse_pattern(time_format, "parsing")
    except InvalidPatternError:
        raise InputError(
            f"`{time_format}` is not a Spark datetime pattern. Write it like dd/MM/yyyy HH:mm:ss, "
            f"or as one of {', '.join(_EPOCH_UNIT_MICROS)}.",
            key=("time_format",),
        ) from None


def infer_time_format(table: Table, text: Column, example: str) -> str | None:
    """Return the format that parses the most values of `text`, or None if none parses `example`.

    Args:
        table: The rows to examine.
        text: The time text in `table`. Values in ISO 8601 are ignored.
        example: One value that is not ISO 8601.

    Raises:
        AmbiguousTimesError: Several formats parse equally many values, with different results.
    """
    if not (candidates := [candidate for candidate in _CANDIDATE_FORMATS if _may_parse(candidate, example)]):
        return None
    probe = table.engine.create_range(1).select(
        *(_is_plausible(F.lit(example), candidate) for candidate in candidates)
    )
    formats = list(compress(candidates, probe.collect()[0]))
    if len(formats) < 2:
        return next(iter(formats), None)
    value = F.col("text")
    texts = (
        table.select(text.alias("text"))
        .where(value.is_not_null() & parse_timestamp(value, None).is_null())
        .distinct()
    )
    aggregates = [
        F.struct(
            parsed_count=F.count_if(_is_plausible(value, candidate)),
            digest=F.call("bit_xor", F.xxhash64(value, _parse_with_format(value, candidate))),
        )
        for candidate in formats
    ]
    results_by_format = dict(zip(formats, texts.compute(*aggregates), strict=True))
    max_parsed_count = max(result["parsed_count"] for result in results_by_format.values())
    # Formats that parse every value identically, as MMM and MMMM do for May, are one choice.
    choices = list(
        {
            result["digest"]: candidate
            for candidate, result in reversed(results_by_format.items())
            if result["parsed_count"] == max_parsed_count
        }.values()
    )
    if len(choices) > 1:
        raise AmbiguousTimesError(
            example, [_to_display_format(candidate, example) for candidate in reversed(choices)]
        )
    return choices[0]


def _may_parse(time_format: str, text: str) -> bool:
    """Return False only if `time_format` cannot parse `text`. This saves the engine from planning most candidates."""
    if time_format in _EPOCH_UNIT_MICROS:
        return not re.search(r"[/:,]|\d-", text)
    regex = build_approximate_regex(parse_pattern(time_format, "parsing"))
    return re.fullmatch(regex, text, re.IGNORECASE) is not None


def _is_plausible(text: Column, time_format: str) -> Column:
    timestamp = _parse_with_format(text, time_format)
    if time_format in _EPOCH_UNIT_MICROS:
        return F.unix_micros(timestamp).is_between(*_PLAUSIBLE_RANGE_US)
    return F.call("year", timestamp).is_between(1800, 2200)


def _parse_with_format(text: Column, time_format: str) -> Column:
    if time_format not in _EPOCH_UNIT_MICROS:
        return F.call("try_to_timestamp", text, F.lit(time_format))
    unit_us = _EPOCH_UNIT_MICROS[time_format]
    micros = text.try_cast(DecimalType(28, 6)) * F.lit(str(unit_us)).cast(DecimalType(10, 3))
    # Integer arithmetic is several times faster, and these integers are too short to overflow.
    if unit_us < 1:
        integer_pattern = r"^[0-8]?\d{1,18}$"
        integer_micros = F.expr(f"{text.try_cast(LONG).sql} div {round(1 / unit_us)}")
    else:
        integer_pattern = rf"^\d{{1,{17 - round(log10(unit_us))}}}$"
        integer_micros = text.try_cast(LONG) * unit_us
    return F.timestamp_micros(
        F.when(F.call("rlike", text, F.lit(integer_pattern)), integer_micros).when(
            F.abs(micros) < 2e17, F.call("floor", micros).try_cast(LONG)
        )
    )


def _to_display_format(time_format: str, example: str) -> str:
    """Return `time_format` with its optional time-of-day pattern simplified for a message."""
    return time_format.replace(_TIME_OF_DAY_FORMATS[0], " H:mm[:ss]" if ":" in example else "")
