"""The record of an invalid value. File readers use it, so it does not import SQLAlchemy."""

from pydantic import BaseModel


class InvalidValue(BaseModel, frozen=True):
    """A value that prevents a numeric column from being parsed as numbers."""

    file: str
    value: str
    surely_wrong: bool
    """False if the column may hold codes. True if it has fractions, or only one or two invalid values."""

    def format_message(self, column: str) -> str:
        return (
            f"column `{column}` holds numbers, but {self.file} has `{self.value}` in it. Correct such values, "
            "convert them in an expression, or list them under the source's `nulls`"
        )
