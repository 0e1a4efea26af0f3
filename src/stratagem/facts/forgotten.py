"""Keeps the rows of forgotten users out of the store. Only hashes of their ids are recorded, never the ids."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from uuid import uuid4

import numpy as np
import pyarrow as pa

from stratagem.catalog.catalog import Catalog
from stratagem.engine.table import Table
from stratagem.errors import InputError, UnsupportedByEngineError
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.project import ProjectSpec
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy
from stratagem.sql.column import Column
from stratagem.sql.types import (
    STRING,
)
from stratagem.storage.store import Store

_HASH = "__forgotten"


@dataclass(frozen=True)
class ForgottenUsers:
    """The users that `stratagem forget` has erased from a project."""

    project: ProjectSpec
    catalog: Catalog
    store: Store

    def exclude_rows(self, source_name: str, rows: Table, user_ids: Column) -> Table:
        """Return `rows` without those of forgotten users.

        Args:
            source_name: The source that `rows` come from.
            rows: Its rows, with the columns from which an earlier `user` expression may be computed.
            user_ids: Each row's id under the source's current `user`.
        """
        hashes_by_expression = defaultdict(set)
        for forgotten_id in self.catalog.forgotten.list_ids(source_name):
            hashes_by_expression[forgotten_id.expression].add(forgotten_id.hash)
        current_hashes = hashes_by_expression.pop(self.project.sources[source_name].user or "", set())
        project_hashes = self.sync_hashes()
        # An id that was forgotten under an earlier expression may be another user's under the current one.
        rows = _exclude_hashes(
            rows, user_ids, current_hashes | project_hashes.difference(*hashes_by_expression.values())
        )
        for expression, hashes in hashes_by_expression.items():
            try:
                earlier_ids = EntityKey(expression).compute_ids_leniently(rows)
            except UnsupportedByEngineError:
                raise
            except InputError:
                earlier_ids = F.lit(None).cast(STRING)
            rows = _exclude_hashes(rows, earlier_ids, hashes)
            # Where the earlier id is unknown, as after its column was renamed, the current id is used instead.
            rows = _exclude_hashes(rows, F.when(earlier_ids.is_null(), user_ids), hashes & project_hashes)
        return rows

    def sync_hashes(self) -> set[int]:
        """Return the hashes of all forgotten ids, and save to the store those that only the catalog has.

        The store's copy keeps the users out after the catalog is lost, or is restored from an older backup.
        """
        directory = f"forgotten/{self.project.name}"
        stored_hashes: set[int] = set()
        for name in self.store.list_names(directory):
            if name.endswith(".json"):
                filesystem, path = self.store.resolve_path(f"{directory}/{name}")
                with filesystem.open_input_stream(path) as stream:
                    stored_hashes.update(json.loads(stream.read()))
        if new_hashes := self.catalog.forgotten.list_hashes() - stored_hashes:
            with self.store.create_file(temporary_path := f"{directory}/{uuid4().hex}") as stream:
                stream.write(json.dumps(sorted(new_hashes)).encode())
            filesystem, path = self.store.resolve_path(temporary_path)
            filesystem.move(path, f"{path}.json")
        return stored_hashes | new_hashes


def _exclude_hashes(rows: Table, user_ids: Column, hashes: Collection[int]) -> Table:
    if not hashes:
        return rows
    hash_table = rows.engine.create_table(pa.table({_HASH: from_numpy(np.fromiter(hashes, np.int64))}))
    hashed_rows = rows.with_column(_HASH, F.when(user_ids.is_not_null(), EntityKey.hash_ids(user_ids)))
    return hashed_rows.join(hash_table, [_HASH], "anti", is_other_small=True).drop(_HASH)
