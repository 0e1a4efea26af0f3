"""Generates names for the measures that `each` and `features: auto` create."""

import re
from collections.abc import Iterable
from itertools import chain, count
from typing import Any

_MAX_WORD_LENGTH = 40


def generate_unique_name(parts: Iterable[Any], used_names: Iterable[str]) -> str:
    """Return an identifier that joins `parts`, with a numeric suffix if it is in `used_names` in any case."""
    joined = "_".join(map(_to_word, parts))
    stem = "".join(character if f"_{character}".isidentifier() else "_" for character in joined)
    stem = stem if stem.isidentifier() else f"x{stem}"
    used = {name.lower() for name in used_names}
    candidates = chain([stem], (f"{stem}_{number}" for number in count(2)))
    return next(name for name in candidates if name.lower() not in used)


def _to_word(part: Any) -> str:
    text = str(part).replace("-", "minus_") if isinstance(part, int) else str(part)
    return re.sub(r"\W+", "_", text).strip("_")[:_MAX_WORD_LENGTH] or "blank"
