"""What both engines' readers of users' Parquet and JSON Lines files have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

from stratagem.errors import InputError

FILE_COLUMN = "_file"
"""The name of a row's file."""
ORIGIN_COLUMN = "__origin"
"""The URL-encoded path or URI of a row's file, which is unique even where file names are not."""


@dataclass(frozen=True)
class FileSet:
    """Files of one format that are read together."""

    uris: Sequence[str]
    root: str
    """The directory that holds them. Subdirectories such as `day=2024-03-31` are partition columns."""

    @property
    def is_partitioned(self) -> bool:
        return any("=" in uri.removeprefix(self.root).rpartition("/")[0] for uri in self.uris)

    def build_read_error(self, reason: str) -> InputError:
        """Return the error for a problem, described by `reason`, in any one of the files."""
        return InputError(
            f"cannot read {self.uris[0]}{' or a file beside it' * (len(self.uris) > 1)}: {reason}"
        )

    def build_malformed_json_error(self) -> InputError:
        return self.build_read_error(
            "JSON Lines has one whole object on each line. If it is being written, try again once it is."
        )
