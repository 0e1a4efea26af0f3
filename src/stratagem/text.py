"""Sanitizes untrusted text for display."""


def sanitize_line(text: str) -> str:
    """Replace non-printable characters with spaces, since they could control a terminal or corrupt a file format."""
    return "".join(character if character.isprintable() else " " for character in text)
