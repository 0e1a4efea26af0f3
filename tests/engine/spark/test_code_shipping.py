import json
import zlib

from stratagem.engine.spark import code_shipping
from stratagem.sql.types import LONG, StructType


def test_two_versions_in_one_worker_each_run_their_own_code(spark_engine, monkeypatch):
    def report_slot_count(batches):
        import os

        import pyarrow as pa

        from stratagem.facts import batches as layout

        for _ in batches:
            yield pa.record_batch({"worker": [os.getpid()], "slots": [layout.SLOT_COUNT]})

    schema = StructType({"worker": LONG, "slots": LONG})
    original_archive = code_shipping._build_source_archive()
    sources = json.loads(zlib.decompress(original_archive))
    sources["stratagem/facts/batches.py"] += "\nSLOT_COUNT = 7\n"
    modified_archive, observed = zlib.compress(json.dumps(sources).encode()), set()
    # Tasks are spread over the workers, so several may run before one worker has had both versions.
    for archive, slots in [
        (modified_archive, 7),
        (original_archive, 2**16),
        (original_archive, 2**16),
        (modified_archive, 7),
        (modified_archive, 7),
    ] * 20:
        monkeypatch.setattr(code_shipping, "_build_source_archive", lambda archive=archive: archive)
        (row,) = spark_engine.create_range(1, 1).map_arrow(report_slot_count, schema).collect()
        assert row.slots == slots
        observed.add(tuple(row))
        if {(row.worker, 7), (row.worker, 2**16)} <= observed:
            return
    raise AssertionError("no worker was used twice")
