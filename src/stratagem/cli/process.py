"""Process-wide settings of the command line: logging, warnings, garbage collection and signals."""

import atexit
import gc
import logging
import os
import signal
import warnings

from stratagem.tracking.imports import hide_pyspark_from_mlflow


def configure_process() -> None:
    # Importing the libraries allocates about a million objects and no garbage, and no collection is needed at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # SIGTERM raises KeyboardInterrupt, so that it runs the same cleanup as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A root handler prevents Python from printing the libraries' log records to the terminal.
    logging.getLogger().addHandler(logging.NullHandler())
    warnings.simplefilter("ignore")
    hide_pyspark_from_mlflow()


def enable_verbose_logging() -> None:
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s", force=True)
    logging.getLogger("stratagem").setLevel(logging.DEBUG)
    warnings.simplefilter("default")
    if os.environ["MLFLOW_LOGGING_LEVEL"] == "ERROR":
        os.environ["MLFLOW_LOGGING_LEVEL"] = "INFO"
