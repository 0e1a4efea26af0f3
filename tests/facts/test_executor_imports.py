"""The modules that run on Spark's executors import none of the libraries that only the driver has."""

import subprocess
import sys

DRIVER_ONLY_LIBRARIES = {"duckdb", "mlflow", "optuna", "ruamel", "sqlalchemy", "sqlglot"}


def test_writing_and_reading_batches_needs_no_driver_library():
    program = "import sys, stratagem.facts.batch_writer, stratagem.features.kernel; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not DRIVER_ONLY_LIBRARIES.intersection(result.stdout.split())
