"""A logged model together with its copy of the runtime, as bytes that can be sent to any process."""

import json
import sys
from base64 import b64decode
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from uuid import uuid4

import pandas as pd

from stratagem.errors import InputError
from stratagem.models.runtime import Model


class ModelLoadError(InputError):
    """A logged model cannot be loaded with this Python or these libraries. The remedy is to retrain it."""


@dataclass(frozen=True)
class ModelBundle:
    """A logged model that predicts with the runtime code it was logged with, and not with the installed one."""

    sources: tuple[tuple[str, bytes], ...]
    """The file name and contents of each runtime module."""
    state: bytes
    """The output of `Model.to_json`."""

    @classmethod
    def from_files(cls, package_directory: Path, state_path: Path) -> Self:
        """Read the runtime's modules from `package_directory` and the model's JSON from `state_path`."""
        sources = tuple((file.name, file.read_bytes()) for file in sorted(package_directory.glob("*.py")))
        return cls(sources, state_path.read_bytes())

    def load_model(self) -> Model:
        """Import the bundled runtime and return the model. The last few results are cached."""
        return _load_bundle(self)

    def check_loadable(self, python_version: str) -> None:
        """Check that a pickled estimator can predict in this process. The other predictors are plain data.

        Args:
            python_version: The version that logged the model, such as `3.11.2`.

        Raises:
            ModelLoadError: The pickle holds another Python's bytecode, or its library rejects it.
        """
        module_name, _, predictor_state = json.loads(self.state)["predictor"]
        if module_name != "pickled":
            return
        # Running another version's bytecode can crash the interpreter, so it must not even be tried.
        is_same_python = python_version.split(".")[:2] == [str(number) for number in sys.version_info[:2]]
        if not is_same_python and b"CodeType" in b64decode(json.loads(predictor_state)[1]):
            raise ModelLoadError(f"its estimator's own code was compiled by Python {python_version}.")
        try:
            model = self.load_model()
            model.estimate(
                pd.DataFrame([{column.name: column.typical for column in model.transform.columns}])
            )
        except Exception as error:
            raise ModelLoadError(
                f"the installed libraries reject its pickled estimator: {error!r}."
            ) from error


@lru_cache(4)
def _load_bundle(bundle: ModelBundle) -> Model:
    with TemporaryDirectory() as directory:
        for name, source in bundle.sources:
            Path(directory, name).write_bytes(source)
        # The package name is unique, because the directory is deleted before another model could import from it.
        spec = spec_from_file_location(f"stratagem_runtime_{uuid4().hex}", Path(directory, "__init__.py"))
        assert spec
        assert spec.loader
        runtime = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(runtime)
        model: Model = runtime.Model.from_json(bundle.state)
    return model
