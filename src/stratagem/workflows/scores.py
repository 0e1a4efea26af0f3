"""The error of scoring without a champion. It is apart from `score`, so that catching it imports no Spark."""

from stratagem.errors import InputError


class NoChampionError(InputError):
    """The experiment has no champion to score with."""
