"""The interface of a file format's reader, with its arguments and results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar

import pyarrow as pa

from stratagem.catalog.invalid_values import InvalidValue
from stratagem.engine.base import Engine
from stratagem.engine.table import Table
from stratagem.sources.listing import SourceFile
from stratagem.spec.source import FormatSpec
from stratagem.storage.store import Store


@dataclass(frozen=True)
class ReadOptions:
    """How files are parsed, and which columns and types they must have."""

    format_spec: FormatSpec
    required_columns: Mapping[str, str] = field(default_factory=dict)
    """The columns that every file must have, with the keys that name them."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The required Spark type, or `id`, by lower-case column name."""
    limit: int | None = None
    """The number of rows of each file that is enough, when only the schema is needed."""


@dataclass(frozen=True)
class SourceRows:
    """A source's rows, and the first invalid value of each mostly numeric column that was read as text."""

    table: Table
    invalid_values: Mapping[str, InvalidValue] = field(default_factory=dict)
    id_column: str | None = None
    """The column that the source's `user` names, in lower case."""


@dataclass(frozen=True)
class VerbatimTable:
    """Two readers of the same rows, in the same order."""

    typed_rows: pa.RecordBatchReader
    """The rows, typed and trimmed as a source's are. Read these first."""
    read_original: Callable[[bool], pa.RecordBatchReader]
    """Returns the unchanged rows. Given True, it casts each text column whose values all survive a round trip."""
    delimiter: str = ","
    decimal_mark: str = "."
    invalid_values: Mapping[str, InvalidValue] = field(default_factory=dict)


class FileReader(ABC):
    """Reads the files of one format."""

    is_read_by_engine: ClassVar[bool]
    """Whether the engine opens the files, so that every machine of a cluster needs access to them."""

    @abstractmethod
    def get_group_key(self, file: SourceFile) -> Hashable:
        """Return a value that is equal for the files that one call of `read_rows` can read."""

    @abstractmethod
    def read_rows(
        self, engine: Engine, scratch: Store, files: Sequence[SourceFile], options: ReadOptions
    ) -> SourceRows | None:
        """Return the rows of `files` for a capture. See `sources.files.read_files`."""

    @abstractmethod
    def read_verbatim(
        self, files: Sequence[SourceFile], format_spec: FormatSpec, limit: int | None
    ) -> AbstractContextManager[VerbatimTable]:
        """Open `files` for `init` and `stratify`. See `verbatim.read_verbatim`."""
