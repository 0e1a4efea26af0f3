"""Detects sources whose user ids have different formats, and so never match."""

from stratagem.engine.table import Table
from stratagem.errors import InputError, PrivateText
from stratagem.facts.batches import USER
from stratagem.facts.table import Facts
from stratagem.sql import functions as F


def require_shared_users(examples: Table, facts: Facts) -> None:
    """Raise `InputError` if `facts` has rows, but none for a user of `examples`.

    This scans the facts, so call it only after a cheaper check suggests a mismatch.
    """
    example_users, source_users = examples.select("user"), facts.table.select(F.col(USER).alias("user"))
    if not source_users.is_empty() and source_users.join(example_users, ["user"], "semi").is_empty():
        example_ids, source_ids = _format_sample_ids(example_users), _format_sample_ids(source_users)
        source = facts.capture.source
        raise InputError(
            t"no example's user has a fact in `{source}`. The examples have ids such as "
            t"{PrivateText(example_ids)}, and `{source}` has {PrivateText(source_ids)}. "
            t"Give the sources `user` expressions that produce the same ids. If the source describes another "
            t"entity, use no feature of it: `features: {{auto: {{exclude: [{source}]}}}}`."
        )


def _format_sample_ids(users: Table) -> str:
    return ", ".join(f"`{user}`" for (user,) in users.distinct().order_by("user", limit=3).collect())
