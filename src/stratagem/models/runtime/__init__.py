"""The code that a fitted model needs in order to predict.

Every logged model contains a copy of this package under another name. So it uses relative imports, imports
nothing else from Stratagem, and keeps to Python 3.11 syntax. Stored models refer to its module, class and field
names, which must not change.
"""

from pathlib import Path

from .model import Model, Predictor
from .transform import Column, Transform

__all__ = ["Column", "Model", "Predictor", "Transform"]


def _load_pyfunc(path: str) -> object:
    """Load the model at `path`. MLflow calls this function by name."""
    from .serving import PyfuncModel

    return PyfuncModel(Model.from_json(Path(path).read_bytes()))
