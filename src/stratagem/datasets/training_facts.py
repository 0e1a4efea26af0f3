"""Selects the facts from which features may be chosen without leaking the test period or an outcome."""

from datetime import datetime

from stratagem.engine.table import Table
from stratagem.engine.timestamps import add_duration
from stratagem.facts.batches import TIME
from stratagem.facts.table import Facts
from stratagem.sql import functions as F


def select_training_facts(facts: Facts, until: datetime) -> Table:
    """Return the facts that are visible at `until`, the time of the last training example.

    An outcome whose horizon has not passed by then is masked.
    """
    rows = facts.read_visible(F.lit(until))
    if facts.outcome:
        is_known = add_duration(F.col(TIME), facts.outcome.horizon) <= F.lit(until)
        rows = rows.where(is_known) if facts.outcome.whole_rows else rows
        rows = rows.with_columns({name: F.when(is_known, F.col(name)) for name in facts.outcome.columns})
    return rows
