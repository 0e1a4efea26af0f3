"""Unpacks the archived projects that each released format wrote."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.stores.write import PROJECT_PLACEHOLDER


def unpack_archive(name, directory):
    """Unpack `format-<name>.tar.xz` into `directory`, and return the results that its release computed."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{name}.tar.xz"), directory, filter="data")
    for dump in directory.glob(".stratagem/*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".db"))) as connection:
            connection.executescript(dump.read_text().replace(PROJECT_PLACEHOLDER, str(directory)))
    return json.loads((directory / "expected.json").read_text())
