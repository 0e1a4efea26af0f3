"""Parses and formats URLs that may contain a password.

Libraries disagree on where a password that contains `@` or `/` ends, and quote the remainder in their errors
as a host or a port. So a URL is parsed once, here, and libraries receive a percent-encoded form.
"""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote, unquote

_HOST_PATTERN = r"(?:\[[^\]@]*\]|[^@/?:,\[]*)(?::\d+)?"
# The credentials end at the first `@` that is followed by a well-formed address.
_URL_PATTERN = re.compile(
    r"(?P<scheme>[\w+]+)://(?:(?P<credentials>[^/].*?)@)??"
    rf"(?P<location>{_HOST_PATTERN}(?:,{_HOST_PATTERN})*(?:/[^?@]*)?)(?:\?(?P<query>[a-z_]{{4,}}=.*)?)?"
)


@dataclass(frozen=True, repr=False)
class Url:
    """The components of a URL. `user` and `password` are percent-decoded."""

    scheme: str
    user: str
    password: str
    location: str
    """The host, the port and the path."""
    query: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return the parsed URL, or None if `text` is malformed. The credentials may be percent-encoded or literal."""
        if not (match := _URL_PATTERN.fullmatch(text.strip())):
            return None
        user, _, password = (match["credentials"] or "").partition(":")
        return cls(match["scheme"], unquote(user), unquote(password), match["location"], match["query"] or "")

    @property
    def is_postgres(self) -> bool:
        return self.scheme.partition("+")[0] in ("postgres", "postgresql")

    def to_encoded_string(self) -> str:
        """Return the URL with its password percent-encoded. Pass it to drivers only, and never display it."""
        return self._format_url(quote(self.password, safe=""), self.query)

    def to_redacted_string(self) -> str:
        """Return the URL with passwords replaced by `***`."""
        return self._format_url(self.password and "***", re.sub(r"(?<=password=)[^&]*", "***", self.query))

    def _format_url(self, password: str, query: str) -> str:
        credentials = quote(self.user, safe="") + (password and f":{password}")
        return f"{self.scheme}://{credentials and f'{credentials}@'}{self.location}{query and f'?{query}'}"
