"""Content hashes that identify definitions and data versions."""

import hashlib
import json

from pydantic_core import to_jsonable_python


def compute_fingerprint(*parts: object) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 of `parts` as JSON with sorted keys."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
