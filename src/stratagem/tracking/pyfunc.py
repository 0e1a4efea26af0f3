"""Saves a model in MLflow's pyfunc format, with a copy of the runtime package, and reads it again."""

import shutil
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model as Manifest
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from stratagem.models import runtime
from stratagem.models.bundle import ModelBundle
from stratagem.spec.fingerprint import compute_fingerprint

_SIGNATURE_TYPES: dict[str, DataType | AnyType] = {
    "number": DataType.double,
    "whole": DataType.double,
    # A server would cast the text "false" to true before the model saw it.
    "boolean": AnyType(),
    "text": DataType.string,
}


def save_pyfunc_model(model: runtime.Model, directory: Path, manifest: Manifest) -> None:
    """Write `model` to the new `directory`, and add its flavor and signature to `manifest`."""
    source_paths = sorted(Path(runtime.__file__).parent.glob("*.py"))
    # The name includes a hash of the code, so that one process can load models from different releases.
    package = (
        f"stratagem_runtime_{compute_fingerprint([source_path.read_bytes() for source_path in source_paths])}"
    )
    inputs = [ColSpec(_SIGNATURE_TYPES[column.type], column.name) for column in model.transform.columns]
    example = build_input_example(model)
    outputs = [
        ColSpec("double", name) for name in (model.classes if model.predict(example).ndim == 2 else [None])
    ]
    with TemporaryDirectory() as temporary_directory:
        code_directory, data_path = (
            Path(temporary_directory, package),
            Path(temporary_directory, "model.json"),
        )
        code_directory.mkdir()
        for source_path in source_paths:
            shutil.copy(source_path, code_directory)
        data_path.write_bytes(model.to_json())
        mlflow.pyfunc.save_model(
            str(directory),
            loader_module=package,
            data_path=str(data_path),
            code_paths=[str(code_directory)],
            mlflow_model=manifest,
            signature=ModelSignature(Schema([*inputs]), Schema([*outputs])),
            input_example=example,
            pip_requirements=[
                f"{name}=={version(name)}" for name in ("numpy", "pandas", *model.predictor.requirements)
            ],
        )


def read_model_bundle(directory: Path, manifest: Manifest) -> ModelBundle:
    """Return the model in `directory`, or raise `ModelLoadError` if this process cannot load it."""
    flavor = manifest.flavors[mlflow.pyfunc.FLAVOR_NAME]
    model = ModelBundle.from_files(
        directory / flavor["code"] / flavor["loader_module"], directory / flavor["data"]
    )
    model.check_loadable(flavor["python_version"])
    return model


def build_input_example(model: runtime.Model) -> pd.DataFrame:
    """Return one row of typical values, so that no user's row is copied into MLflow."""
    return pd.DataFrame([{column.name: column.typical for column in model.transform.columns}])
