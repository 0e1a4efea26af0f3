"""The services' secrets, which are generated once for each `home` and readable only by its owner."""

import json
import os
import secrets
from base64 import urlsafe_b64encode
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True, repr=False)
class Credentials:
    password: str = field(default_factory=lambda: secrets.token_hex(8))
    jwt_secret: str = field(default_factory=lambda: secrets.token_hex(64))
    api_secret: str = field(default_factory=secrets.token_hex)
    fernet_key: str = field(default_factory=lambda: urlsafe_b64encode(secrets.token_bytes(32)).decode())
    spark_token: str = field(default_factory=secrets.token_hex)

    @classmethod
    def load_or_create(cls, path: Path) -> Self:
        """Read the credentials from `path`, after generating them if the file does not exist."""
        if not path.exists():
            write_private_json(path, asdict(cls()))
        return cls(**json.loads(path.read_text()))


def write_private_json(path: Path, content: dict[str, str]) -> None:
    """Write `content` to `path` atomically, with mode 0600."""
    temporary_path = path.with_suffix(".draft")
    with open(temporary_path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        json.dump(content, file)
    temporary_path.replace(path)
