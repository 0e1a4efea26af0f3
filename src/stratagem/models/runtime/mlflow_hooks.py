"""Stops MLflow from converting this model's input, since the transform checks and converts every column itself.

MLflow has no setting for this, so three internal functions are wrapped. Other models in the process are unaffected.

- Its signature check rejects 64-bit integers as numbers, and categories or a column of nulls as text.
- Its server reads the text `NA` in a CSV request as null.
- Its server casts the number 7 in a JSON request to the text `7`, which then does not match `007`.

The public alternatives were measured with MLflow 3.19, on 32 valid DataFrame, JSON and CSV inputs. With the wrappers,
all 32 are read correctly.

- With the typed signature alone, 7 are rejected and 3 are misread without an error.
- With no signature, 10 are rejected and 1 is misread.
- With `AnyType` for every column, 4 are rejected and 1 is misread. The signature then shows no types, and reading
  100,000 rows of 5 features takes 626 ms instead of 17 ms.

`tests/tracking/test_mlflow_internals.py` fails if MLflow changes one of the three functions' parameters.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.pyfunc import scoring_server

from .transform import Column

_NULL_TOKENS = ("", "\\N", "NULL", "null")
_NUMERIC_NULL_TOKENS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "None")

_columns_by_signature: dict[tuple[str, ...], Sequence[Column]] = {}
"""The columns of each model that this package has loaded, keyed by the column names."""


def disable_input_conversion(columns: Sequence[Column]) -> None:
    """Make MLflow pass the input of the model with these `columns` to it unchanged."""
    _columns_by_signature[tuple(column.name for column in columns)] = columns
    _wrap_signature_check()
    _wrap_request_parsers()


@cache
def _wrap_signature_check() -> None:
    if (original_check := getattr(mlflow.pyfunc, "_validate_prediction_input", None)) is None:
        return

    def check_other_models(*args: Any, **kwargs: Any) -> Any:
        # MLflow passes the rows first, and the name of the model's loader module among the rest.
        is_own_model = any(isinstance(argument, str) and argument == __package__ for argument in args[1:])
        return (args[0], None) if is_own_model else original_check(*args, **kwargs)

    vars(mlflow.pyfunc)["_validate_prediction_input"] = check_other_models


@cache
def _wrap_request_parsers() -> None:
    parse_csv, parse_json = scoring_server.parse_csv_input, scoring_server.infer_and_parse_data

    def parse_csv_input(csv_input: Any, schema: Any = None) -> Any:
        columns = _find_columns(schema)
        return parse_csv(csv_input, schema) if columns is None else _read_csv(csv_input, columns)

    def infer_and_parse_data(data: Any, schema: Any = None) -> Any:
        if _find_columns(schema) is None:
            return parse_json(data, schema)
        if list(data) in (["instances"], ["inputs"]):
            return next(iter(data.values()))
        return parse_json(data)

    vars(scoring_server).update(parse_csv_input=parse_csv_input, infer_and_parse_data=infer_and_parse_data)


def _find_columns(schema: Any) -> Sequence[Column] | None:
    return None if schema is None else _columns_by_signature.get(tuple(schema.input_names()))


def _read_csv(csv_input: Any, columns: Sequence[Column]) -> pd.DataFrame:
    """Parse a CSV request. Text features are not converted, and the null tokens are those of a CSV source."""
    null_tokens = {
        column.name: set(_NULL_TOKENS) - set(column.vocabulary)
        if column.type == "text"
        else {*_NULL_TOKENS, *_NUMERIC_NULL_TOKENS}
        for column in columns
    }
    try:
        return pd.read_csv(
            csv_input,
            dtype={column.name: object for column in columns if column.type == "text" or column.is_time},
            # Otherwise a trailing comma makes the first field an index, and shifts the others.
            index_col=False,
            na_values=null_tokens,
            keep_default_na=False,
            float_precision="round_trip",
            # With one feature, a blank line is a row that holds a null.
            skip_blank_lines=len(columns) > 1,
        )
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"The request is not valid CSV: {error}") from None
