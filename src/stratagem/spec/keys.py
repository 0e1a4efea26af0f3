"""Key paths, such as `stratify.rules[0].share`, and access to nested settings through them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from stratagem.errors import InputError, KeyPath


def to_dotted_path(key: KeyPath) -> str:
    """Return `key` joined with dots, indices included: `stratify.rules.0.share`."""
    return ".".join(map(str, key))


def parse_key_path(path: str) -> KeyPath:
    """Split a path such as `stratify.rules[0].share` into keys and integer indices."""
    return tuple(int(part) if part.isdecimal() else part for part in re.findall(r"[^.\[\]]+", path))


def has_key_path(block: Any, key: KeyPath) -> bool:
    with suppress(LookupError, TypeError):
        reduce(getitem, key, block)
        return True
    return False


def set_nested_value(block: Any, key: KeyPath, value: Any) -> None:
    """Set `value` at `key` in `block`, creating missing mappings. Raise `InputError` if `key` cannot exist."""
    try:
        for part in key[:-1]:
            block = block.setdefault(part, {}) if isinstance(block, dict) else block[part]
        block[key[-1]] = value
    except IndexError, TypeError:
        raise InputError("the file has no such setting. List indices start at 0.", key=key) from None


def flatten_settings(block: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and value of each leaf. A feature counts as one leaf, and empty lists are skipped."""
    if isinstance(block, list) and any(isinstance(item, dict) for item in block):
        block = dict(enumerate(block))
    if not isinstance(block, dict):
        yield from [(key, block)] * (block != [])
    elif key[:-1] == ("features",):
        yield key, {name: value for name, value in block.items() if value is not None}
    else:
        for name, value in block.items():
            yield from flatten_settings(value, (*key, name))
