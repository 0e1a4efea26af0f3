"""Validates parsed YAML against a spec, and converts pydantic's errors to `ValidationIssue`."""

import re
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stratagem.errors import IssueCollector, ValidationIssue, format_unknown_name


def validate_spec[S: BaseModel](model: type[S], block: Any) -> S:
    """Return `block` as an instance of `model`, or raise one `InputError` with all of its issues."""
    issues, block = IssueCollector(), deepcopy(block)
    while True:
        try:
            spec = model.model_validate(block)
        except ValidationError as error:
            issues.issues += [issue for detail in error.errors() for issue in _convert_error_detail(detail)]
            # An unknown key hides the other errors in its block, so validate again without it.
            if sum(_remove_unknown_keys(block, detail) for detail in error.errors()):
                continue
        issues.raise_if_any()
        return spec


def _remove_unknown_keys(block: Any, detail: ErrorDetails) -> bool:
    """Delete the unknown keys that `detail` reports from `block`, and return whether there were any."""
    if detail["type"] != "unknown_keys":
        return False
    with suppress(LookupError, TypeError):
        block = reduce(getitem, detail["loc"], block)
        unknown_keys = [key for key in block if str(key) in detail["ctx"]["keys"]]
        for key in unknown_keys:
            del block[key]
        return bool(unknown_keys)
    return False


def _convert_error_detail(detail: ErrorDetails) -> list[ValidationIssue]:
    key = tuple(part for part in detail["loc"] if part != "[key]")
    context = detail.get("ctx", {})
    match detail["type"]:
        case "unknown_keys":
            return [ValidationIssue(message, (*key, name)) for name, message in context["keys"].items()]
        case "value_error":
            message = str(context["error"])
        case "missing":
            message = "this key is required. Add it."
        case "literal_error":
            message = format_unknown_name(
                "choice", str(detail["input"]), re.findall(r"'(.*?)'", context["expected"])
            )
        case "too_long":
            message = f"the limit is {context['max_length']:,} entries. List fewer."
        case "model_type" | "dict_type":
            message = "expected keys and values here, as in {key: value}."
        case "tuple_type" | "list_type":
            message = "expected a list here: [a, b], or lines that start with a dash."
        case _:
            message = detail["msg"].replace("Input should", "the value must", 1) + "."
    return [ValidationIssue(message, key)]
