"""The adapter that `mlflow.pyfunc.load_model` returns for a Stratagem model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from .mlflow_hooks import disable_input_conversion
from .model import Model
from .transform import FloatArray


class PyfuncModel:
    def __init__(self, model: Model) -> None:
        self._model = model
        disable_input_conversion(model.transform.columns)

    def predict(self, rows: Any) -> FloatArray | pd.DataFrame:
        """Return the predictions for `rows`: a DataFrame, a list of records, a mapping of columns, or one record.

        Raises:
            MlflowException: A feature is missing, or has a value of the wrong type.
        """
        try:
            is_record = isinstance(rows, Mapping) and not any(np.ndim(value) for value in rows.values())
            frame = pd.DataFrame([rows] if is_record else rows)
            if len(columns := self._model.transform.columns) == 1 and list(frame.columns) == [0]:
                # A plain list holds the values of a model's only feature.
                frame.columns = [columns[0].name]
            return self._model.predict(frame)
        except ValueError as error:
            # The scoring server returns the message to the client only for this exception type.
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def get_raw_model(self) -> Model:
        return self._model
