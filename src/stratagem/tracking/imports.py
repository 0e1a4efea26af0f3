"""Prevents MLflow from importing PySpark, which it otherwise does just to find out whether it is installed."""

import sys
from types import FrameType


def hide_pyspark_from_mlflow() -> None:
    """Make MLflow's imports of PySpark fail until other code has imported it.

    MLflow may then not accept Spark DataFrames, which Stratagem never gives it. Call this only in Stratagem's own
    programs, never in a user's process.
    """
    sys.meta_path.insert(0, _PySparkImportBlocker())


class _PySparkImportBlocker:
    def find_spec(self, name: str, _path: object = None, _target: object = None, /) -> None:
        if name != "pyspark":
            return
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
            frame = frame.f_back
        if frame and frame.f_globals.get("__name__", "").startswith("mlflow."):
            raise ModuleNotFoundError("No module named 'pyspark'", name=name)
