"""The record of a rendered chart. It does not import Matplotlib."""

from pydantic import BaseModel, ConfigDict


class Chart(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    title: str
    svg: bytes
    """For the report. Text is not converted to paths, so the reader's fonts can display any script."""
    png: bytes
    """For MLflow."""
