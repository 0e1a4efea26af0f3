"""Installed in the executors' Python. A control file makes one task stall in the middle of a write until it is
released.
"""

import os
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

CONTROL_DIRECTORY = Path(sys.prefix)


def wrap_with_stall(name, write, stream_index):
    def write_with_stall(*args, **kwargs):
        try:
            (CONTROL_DIRECTORY / name).rename(CONTROL_DIRECTORY / f"stalled-{os.getpid()}")
        except FileNotFoundError:
            return write(*args, **kwargs)
        # Ignore SIGHUP to outlive the executor, like a task on a host that is partitioned from the network.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        args[stream_index].write(b"half a file")
        args[stream_index].flush()
        while (CONTROL_DIRECTORY / f"stalled-{os.getpid()}").exists():
            time.sleep(0.05)
        return write(*args, **kwargs)

    return write_with_stall


pq.ParquetWriter = wrap_with_stall("parquet", pq.ParquetWriter, 0)
pa.ipc.new_file = wrap_with_stall("spill", pa.ipc.new_file, 0)
