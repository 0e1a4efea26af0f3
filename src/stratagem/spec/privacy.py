"""The threshold below which a value is kept out of models, reports and the catalog, which `forget` does not erase."""

MIN_USERS_PER_VALUE = 5
"""A rarer value, such as an email address, may identify a user."""
