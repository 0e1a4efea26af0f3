import re


def split_expressions(text):
    """Return the expressions in `text`, which are separated by line breaks or by a semicolon and a space."""
    return re.split(r"; |\s*\n\s*", text.strip())
