"""The spec of a source: the location of its rows, and how to read them."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from stratagem.spec.base import OneOrMany, Spec, Sql
from stratagem.spec.fingerprint import compute_fingerprint
from stratagem.spec.time import DayRangeField, DurationField


def _normalize_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(
            f"no encoding `{name}`. Common ones are utf-8, utf-16, cp1252 and latin-1."
        ) from None


def _parse_delimiter(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if text != "whitespace" and (len(text) != 1 or text in '"\r\n'):
        raise ValueError(f"`{text}` cannot be a delimiter. Give one character, `tab` or `whitespace`.")
    return text


class CsvSpec(Spec):
    delimiter: Annotated[str, AfterValidator(_parse_delimiter)] | None = None
    """One character, `tab`, or `whitespace` for columns aligned with spaces."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark."""
    comment: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Lines that start with this character are skipped."""
    encoding: Annotated[str, AfterValidator(_normalize_encoding)] | None = None
    """The text encoding, such as `cp1252`, if it is not UTF-8."""


class FormatSpec(Spec):
    """Format options that cannot be inferred from a file."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    columns: tuple[str, ...] | None = None
    """Names for the columns of a file with no header."""
    nulls: OneOrMany[str] = ()
    """Additional strings to read as null."""
    csv: CsvSpec = CsvSpec()
    """CSV options. They are needed only if a file is ambiguous."""


class SourceSpec(FormatSpec):
    path: OneOrMany[str] | None = None
    """Files, directories or globs, local or by URI: CSV, Parquet, JSON Lines or Excel."""
    table: str | None = None
    """A table in Spark's catalog or, with `url`, in PostgreSQL."""
    url: str | None = Field(default=None, repr=False, exclude=True)
    """The PostgreSQL database that holds `table`. It may contain a password, so it is never stored."""
    sql: str | None = None
    """A query over the current contents of other sources, which it refers to by name."""
    user: Sql | None = None
    """The column or expression that gives a row's user id. Without it, the source is not captured."""
    time: Sql | None = None
    """The column or expression that gives a row's event time. Without it, the source is a state table."""
    known_at: Sql | None = None
    """When the row became available. By default, and where this is null, its `time`."""
    time_format: str | None = None
    """A Spark datetime pattern, or `epoch_seconds`, `epoch_millis`, `epoch_micros` or `epoch_nanos`."""
    late: DurationField | None = None
    """The maximum age at which a table's rows can be updated. By default, updates are detected at any age."""
    quiet: DurationField | None = None
    """How long the source may have no new rows before it is behind. By default, inferred from its history."""
    # Omitted when empty, so that it changes the fingerprint of no stored run.
    closed: OneOrMany[DayRangeField] = Field(default=(), exclude_if=lambda ranges: not ranges)
    """Days on which the source is expected to have no rows, such as `[2024-05-01, 2024-12-24..2025-01-02]`."""
    static: bool = False
    """Whether a state table's first capture also applies to all earlier times."""
    capture: Literal["all", "cohorts"] = "all"
    """`cohorts` keeps facts only for users who have ever been in a cohort."""

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if sum(bool(origin) for origin in (self.path, self.table, self.sql)) != 1:
            raise ValueError("a source needs exactly one of `path`, `table` and `sql`.")
        if self.url and not self.table:
            raise ValueError("`url` names a database. Add the `table` to read from it.")
        if self.time and not self.user:
            raise ValueError("a source with a `time` needs a `user`: the column of user ids.")
        if self.known_at and not self.time:
            raise ValueError("`known_at` needs a `time`: the column of event times.")
        if self.static and not self.is_state:
            raise ValueError("`static` is for state tables, which have a `user` and no `time`.")
        if self.capture == "cohorts" and not self.time:
            raise ValueError("`capture: cohorts` is for events, which have a `user` and a `time`.")
        return self

    @property
    def is_state(self) -> bool:
        """Whether this is a state table, which has a `user` and no `time`."""
        return bool(self.user) and not self.time

    def fingerprint_read_options(self) -> str:
        """Return a fingerprint of the options that affect which rows the same files or tables yield."""
        return compute_fingerprint(
            self.model_dump(include={"sql", "time_format", "columns", "nulls", "csv"}, exclude_defaults=True)
        )

    def get_fact_semantics(self, zone: str) -> dict[str, Any]:
        """Return the settings that define a stored fact's meaning. Facts cannot be mixed across a change in them."""
        keys = {"user", "time", "known_at", "static", "capture"}
        return self.model_dump(mode="json", include=keys) | {"timezone": zone}
