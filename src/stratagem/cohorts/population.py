"""Rejects a population that mixes unrelated kinds of id, such as customer ids and device ids."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from stratagem.engine.expressions import (
    union_by_name,
)
from stratagem.engine.table import Row, Table
from stratagem.errors import InputError, PrivateText
from stratagem.facts.batches import SLOT, SLOT_COUNT, USER
from stratagem.facts.table import Facts
from stratagem.sql import functions as F

_MIN_OVERLAP = 0.05
"""Two sources have the same kind of id if they share this fraction of the smaller one's ids."""
_MIN_UNRELATED_IDS = 5
_SAMPLE_ROWS = 1_000_000
"""Users are sampled by slot, so that about this many rows of the smallest source are read."""


def require_one_id_kind(population: Table, facts: Mapping[str, Facts]) -> None:
    """Raise `InputError` if the `user` ids of `population` come from sources that have almost no id in common.

    A source's additional users, such as sign-ups who never order, pass as long as the sources also share users.
    """
    sources = {
        name: source
        for name, source in facts.items()
        if source.row_count and source.capture.meaning["capture"] == "all"
    }
    if len(sources) < 2:
        return
    subsets = _count_ids_by_sources(population, sources)
    # The subsets that hold members of the population, for each group of related sources, largest first.
    groups = sorted(
        (
            [subset for subset in subsets if subset.member_count and related.issuperset(subset.sources)]
            for related in _group_related_sources(subsets, list(sources))
        ),
        key=lambda group: -_count_members(group),
    )
    if sum(map(_count_members, groups[1:])) >= _MIN_UNRELATED_IDS:
        (first_source, first_ids), (second_source, second_ids) = map(_format_sample_ids, groups[:2])
        raise InputError(
            t"The population mixes unrelated kinds of id: `{first_source}` has ids such as {PrivateText(first_ids)}, "
            t"but `{second_source}` has ids such as {PrivateText(second_ids)}, and these sources have almost no id "
            t"in common. Give them a `user` that identifies the same entity and run `stratagem snapshot --rebuild`, "
            t"or remove one source. To keep both, use a cohort whose `where` selects one kind, such as "
            t"`order_count > 0` on an attribute that counts one source's rows, and list the other source in "
            t"`features.auto.exclude`. If the ids are of one kind, add a source that has the users of both."
        )


def _count_ids_by_sources(population: Table, sources: Mapping[str, Facts]) -> list[Row]:
    """Return a row for each set of sources, describing the ids that are in exactly those sources."""
    slot_count = max(1, SLOT_COUNT * _SAMPLE_ROWS // min(source.row_count for source in sources.values()))
    occurrences = [
        source.table.where(F.col(SLOT) < slot_count).select(
            F.col(USER).alias("user"), F.lit(name).alias("source")
        )
        for name, source in sources.items()
    ]
    users = union_by_name([*occurrences, population.select("user")]).aggregate(
        F.call("sort_array", F.collect_set("source")).alias("sources"),
        F.bool_or(F.isnull("source")).alias("is_member"),
        by=["user"],
    )
    prefix = F.call("regexp_extract", "user", F.lit(r"^(\D*)\d+$"), 1)
    member = F.when(F.col("is_member"), F.col("user"))
    subsets = users.where(F.call("size", "sources") > 0).aggregate(
        F.count_rows().alias("id_count"),
        F.count(member).alias("member_count"),
        F.array(F.min(member), F.max(member)).alias("sample_ids"),
        F.array(F.min(prefix), F.max(prefix)).alias("prefixes"),
        by=["sources"],
    )
    return sorted(subsets.collect(), key=lambda subset: subset.sources)


def _group_related_sources(subsets: Sequence[Row], names: Sequence[str]) -> list[frozenset[str]]:
    """Return the connected components of the sources, where `_are_related` gives the edges."""
    components = {name: frozenset([name]) for name in names}
    for first, second in combinations(names, 2):
        if _are_related(subsets, first, second):
            merged = components[first] | components[second]
            components |= dict.fromkeys(merged, merged)
    return list(dict.fromkeys(components.values()))


def _are_related(subsets: Sequence[Row], first: str, second: str) -> bool:
    """Return whether two sources share enough ids, or all their ids are one prefix and a number, as in `C0042`."""

    def count_ids(*names: str) -> int:
        return sum(subset.id_count for subset in subsets if set(names) <= set(subset.sources))

    prefixes = {
        prefix for subset in subsets if {first, second} & set(subset.sources) for prefix in subset.prefixes
    }
    has_one_prefix = len(prefixes) == 1 and prefixes != {""}
    shared_count = count_ids(first, second)
    return has_one_prefix or shared_count >= max(1, _MIN_OVERLAP * min(count_ids(first), count_ids(second)))


def _count_members(subsets: Sequence[Row]) -> int:
    return sum(subset.member_count for subset in subsets)


def _format_sample_ids(subsets: Sequence[Row]) -> tuple[str, str]:
    """Return the name of a source that holds most of these members, and some of their ids."""
    largest = max(subsets, key=lambda subset: subset.member_count)
    sample_ids = ", ".join(f"`{user}`" for user in dict.fromkeys(largest.sample_ids))
    return largest.sources[0], sample_ids
