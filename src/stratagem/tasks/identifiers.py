"""Heuristics that recognise identifier columns, whose numbers are categories and not quantities."""

import re
from collections.abc import Sequence
from typing import Any

_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|no|number|code|sku|zip|ref))$|[a-z](Id|ID|No|Key|Code|Number)$|^_c0$"
)
_ENTITY_NAME_PATTERN = re.compile(
    r"(product|item|article|movie|category|class|cluster|segment|store|shop|brand|user|customer)(id)?",
    re.IGNORECASE,
)


def is_id_name(name: str) -> bool:
    """Return whether the column `name` suggests identifiers, as `order_id` and `InvoiceNo` do."""
    return _ID_NAME_PATTERN.search(name) is not None


def is_id_label(name: str, values: Sequence[Any]) -> bool:
    """Return whether the numeric `values` of the label column `name` are identifiers."""
    has_id_name = is_id_name(name) or _ENTITY_NAME_PATTERN.fullmatch(name) is not None
    return has_id_name and all(value % 1 == 0 for value in values)
