"""Assigns each example to the training set or the test set, or gives the reason to drop it."""

from datetime import UTC, date, datetime, timedelta

from stratagem.cohorts.history import History
from stratagem.datasets.columns import LABEL_KNOWN, TEST, TRAIN
from stratagem.datasets.labels import IS_TEST, LabelledExamples
from stratagem.engine.table import Table
from stratagem.sources.entity_key import EntityKey
from stratagem.spec.experiment import SplitSpec
from stratagem.spec.time import DaysAgo, get_day_start, resolve_day
from stratagem.sql import functions as F

_DEFAULT_TEST_SHARE = 0.2


def assign_splits(
    examples: LabelledExamples, spec: SplitSpec, history: History
) -> tuple[Table, datetime | None]:
    """Return the examples with `split` filled in, and the start of the test period if the split is by time.

    In a split by time, a training example whose horizon reaches into the test period is "purged".
    """
    test = spec.test or _get_default_test_start(examples.times) or _DEFAULT_TEST_SHARE
    test_from, is_purged = None, F.lit(False)
    if isinstance(test, date | DaysAgo):
        test_from = get_day_start(resolve_day(test, history.frontier), history.zone)
        is_test, is_purged = F.col("time") >= F.lit(test_from), F.col(LABEL_KNOWN) > F.lit(test_from)
    elif isinstance(test, float):
        is_test = EntityKey.hash_to_unit_interval(F.col("user"), f"split {spec.seed}") < test
    else:
        is_test = F.col(IS_TEST)
        if examples.times is not None and (test_from := _find_test_start(examples.table)):
            is_purged = F.col(LABEL_KNOWN) > F.lit(test_from)
    split = (
        F.when(F.isnull("label"), "unlabelled").when(is_test, TEST).when(is_purged, "purged").otherwise(TRAIN)
    )
    return examples.table.with_column("split", F.coalesce("split", split)).drop(IS_TEST), test_from


def _find_test_start(examples: Table) -> datetime | None:
    """Return the first test example's time if it is after all other examples, which makes a split by time."""
    micros, is_test = F.unix_micros("time"), F.col(IS_TEST)
    last_train, first_test = examples.compute(F.max(F.when(~is_test, micros)), F.min(F.when(is_test, micros)))
    return (
        datetime.fromtimestamp(first_test / 1e6, UTC)
        if None not in (last_train, first_test) and last_train < first_test
        else None
    )


def _get_default_test_start(times: Table | None) -> date | None:
    """Return the start of the last fifth of `times`, or None for a plain table or examples of a single day."""
    if times is None:
        return None
    first_day, last_day = times.compute(F.min(F.to_date("time")), F.max(F.to_date("time")))
    if first_day == last_day:
        return None
    day: date = last_day - timedelta(int((last_day - first_day).days * _DEFAULT_TEST_SHARE))
    return day
