"""Everything that Stratagem writes to MLflow or reads from it. Only a logged model's own code also imports MLflow.

`tracker.Tracker` is the entry point, and takes plain values. Importing this package does not import MLflow.
"""

import logging
import os

# MLflow reads some of these at import time, and this module runs before any submodule imports it.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# Otherwise a logged model includes the uv lock file of the working directory's project.
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")

# The caller may have imported MLflow already.
logging.getLogger("mlflow").setLevel(os.environ["MLFLOW_LOGGING_LEVEL"].upper())
