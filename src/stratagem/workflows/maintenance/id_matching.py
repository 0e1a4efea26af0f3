"""Translates the ids that `forget` is given into the ids that the same users have under every id scheme."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stratagem.engine.base import Engine
from stratagem.engine.expressions import union_by_name
from stratagem.engine.table import Table
from stratagem.errors import InputError
from stratagem.sources.entity_key import EntityKey
from stratagem.sql import functions as F
from stratagem.sql.arrow_arrays import from_numpy, from_texts
from stratagem.sql.quoting import quote_identifier
from stratagem.sql.references import references_column
from stratagem.sql.types import STRING, Field
from stratagem.workflows.maintenance.id_schemes import (
    IdScheme,
    IdSchemes,
    SourceVersion,
    suppress_invalid_expression,
)
from stratagem.workspace import Workspace

_NULL_ID = F.lit(None).cast(STRING)


class SchemeId(NamedTuple):
    """A user's id under one scheme."""

    scheme: IdScheme
    value: str


type RowIds = frozenset[SchemeId]
"""The ids of one row, under each scheme that can be computed for it."""


@dataclass
class IdMatch:
    """The stored ids of the users to forget. Each mapping's values are the ids that were given to `forget`."""

    own_ids: dict[SchemeId, str] = field(default_factory=dict)
    """The ids that only those users' rows have."""
    shared_ids: dict[SchemeId, str] = field(default_factory=dict)
    """The ids that other users' rows have too, such as an account of several customers."""
    other_ids: set[SchemeId] = field(default_factory=set)
    """The ids of other users that have the same text as one of those, under another scheme."""
    found_users: set[str] = field(default_factory=set)
    """The given ids that match at least one stored row."""

    def get_values(self, schemes: Collection[IdScheme]) -> dict[str, str]:
        """Return the ids to erase from a table that was computed from rows under `schemes`."""
        ambiguous_values = {other.value for other in self.other_ids}
        return {
            value: user
            for (scheme, value), user in (self.shared_ids | self.own_ids).items()
            if scheme in schemes or value not in ambiguous_values
        }


def match_ids(workspace: Workspace, schemes: IdSchemes, users: Sequence[str]) -> IdMatch:
    """Return the ids of `users`. Each is looked up under the current schemes, then from newest to oldest.

    Raises:
        InputError: If one of `users` is an input of a composite `user` expression for several users.
    """
    generations = [
        schemes.get_generation(index) for index in range(max(map(len, schemes.by_source.values()), default=1))
    ]
    derived_ids = {
        scheme: _apply_expression(workspace.engine, schemes, scheme, users)
        for generation in generations
        for scheme in generation
    }
    values = {*users, *(value for by_user in derived_ids.values() for value in by_user.values())}
    is_composite = any(len(_get_input_fields(schemes, scheme)) > 1 for scheme in derived_ids)
    if len(generations) == 1 and values == set(users) and not is_composite:
        return IdMatch({SchemeId(scheme, user): user for scheme in generations[0] for user in users})

    rows = _read_row_ids(schemes, values)
    stored_ids = set().union(*rows)
    known_ids = stored_ids | _select_forgotten_ids(workspace, derived_ids, values)
    match = IdMatch()
    for user in users:
        match.own_ids |= dict.fromkeys(_interpret_id(user, generations, derived_ids, known_ids), user)
    if is_composite:
        # A number that was forgotten as an id must not be taken for another user's input when it is given again.
        resolved_users = {
            user
            for own_id, user in match.own_ids.items()
            if own_id in (known_ids if _is_number(user) else stored_ids)
        }
        if composite_ids := _look_up_composite_ids(schemes, set(users) - resolved_users):
            match.own_ids |= composite_ids
            values |= {value for _, value in composite_ids}
            rows = _read_row_ids(schemes, values)
    generation_by_scheme = {scheme: generation for generation in generations for scheme in generation}
    while aliases := _find_aliases(match, rows):
        if new_values := {alias.value for alias in aliases} - values:
            values |= new_values
            rows = _read_row_ids(schemes, values)
        _add_aliases(match, aliases, rows, generation_by_scheme)
    all_ids, matched_ids = set().union(*rows), match.own_ids | match.shared_ids
    matched_values = {matched.value for matched in matched_ids}
    match.other_ids = {other for other in all_ids - matched_ids.keys() if other.value in matched_values}
    match.found_users = {user for own_id, user in match.own_ids.items() if own_id in all_ids}
    return match


def find_unmatched_schemes(schemes: IdSchemes, match: IdMatch) -> dict[IdScheme, list[str]]:
    """Return the users whose id under a scheme is unknown, and who may have rows under it."""
    schemes_by_user = defaultdict(set)
    for (scheme, _), user in (match.own_ids | match.shared_ids).items():
        schemes_by_user[user].add(scheme)
    unmatched = defaultdict(list)
    for source, source_schemes in schemes.by_source.items():
        for scheme in source_schemes if len(source_schemes) > 1 else ():
            # If the scheme's own rows were pruned, any version that has both ids links them.
            versions = [
                version for version in schemes.versions if version.scheme == scheme and version.paths
            ] or [version for version in schemes.versions if version.paths and version.has_all_ids(scheme)]
            searchable = {
                other
                for other in source_schemes
                if scheme.expression and versions and all(version.has_all_ids(other) for version in versions)
            }
            for user, known_schemes in schemes_by_user.items():
                is_in_source = any(known.source == source for known in known_schemes)
                if is_in_source and known_schemes.isdisjoint({scheme, *searchable}):
                    unmatched[scheme].append(user)
    return unmatched


def select_matching_rows(version: SourceVersion, ids: Collection[SchemeId], *columns: str) -> Table:
    """Return `columns` and `__value`, the matching id, once for each row of `version` and each of its `ids`."""
    candidates = dict.fromkeys(scheme for scheme, _ in ids)
    id_columns = {scheme: value for scheme in candidates if (value := version.compute_id(scheme)) is not None}
    if not id_columns:
        return version.rows.select(*columns, _NULL_ID.alias("__value")).limit(0)
    indexes = {scheme: index for index, scheme in enumerate(id_columns)}
    pairs = [(indexes[scheme], value) for scheme, value in ids if scheme in indexes]
    expected = pa.table(
        {
            "__index": from_numpy(np.array([index for index, _ in pairs], np.int32)),
            "__value": from_texts([value for _, value in pairs]),
        }
    )
    all_ids = F.array(
        *(F.struct(__index=F.lit(indexes[scheme]), __value=value) for scheme, value in id_columns.items())
    )
    rows = version.rows.select(*columns, F.explode(all_ids).alias("__pair"))
    rows = rows.select(*columns, *map(F.col("__pair").get_field, expected.column_names))
    return rows.join(rows.engine.create_table(expected), expected.column_names, "semi", is_other_small=True)


def compute_hashes(engine: Engine, values: Iterable[str]) -> dict[str, int]:
    """Return the hash of each of the normalised ids `values`."""
    rows = create_id_table(engine, "value", values).select("value", EntityKey.hash_ids(F.col("value")))
    return dict(rows.collect())


def create_id_table(engine: Engine, name: str, values: Iterable[str]) -> Table:
    """Return `values` as a table with the one column `name`."""
    return engine.create_table(pa.table({name: from_texts(list(values))}))


def _interpret_id(
    user: str,
    generations: Sequence[Sequence[IdScheme]],
    derived_ids: Mapping[IdScheme, Mapping[str, str]],
    known_ids: Collection[SchemeId],
) -> list[SchemeId]:
    """Return the ids that `user` means: itself, and the results of expressions that take it as their input."""
    interpretations = []
    for generation in generations:
        direct = [SchemeId(scheme, user) for scheme in generation]
        derived = [
            SchemeId(scheme, derived_ids[scheme][user])
            for scheme in generation
            if user in derived_ids[scheme]
        ]
        # Under `id + 1000` or `hash(id)`, a number could be one user's input and another's result.
        numeric = [candidate for candidate in derived if _is_number(user) and _is_number(candidate.value)]
        unambiguous = direct + [candidate for candidate in derived if candidate not in numeric]
        interpretations += [unambiguous, numeric]
    known_interpretations = (
        ids for ids in interpretations if any(candidate in known_ids for candidate in ids)
    )
    return next(known_interpretations, interpretations[0])


def _is_number(text: str) -> bool:
    return re.fullmatch(r"-?[\d.]+", text) is not None


def _find_aliases(match: IdMatch, rows: Iterable[RowIds]) -> dict[SchemeId, str]:
    """Return the other ids of the rows that match."""
    return {
        alias: match.own_ids[own_id]
        for row in rows
        for own_id in row
        if own_id in match.own_ids
        for alias in row
        if alias not in match.own_ids and alias not in match.shared_ids
    }


def _add_aliases(
    match: IdMatch,
    aliases: Mapping[SchemeId, str],
    rows: Iterable[RowIds],
    generation_by_scheme: Mapping[IdScheme, Sequence[IdScheme]],
) -> None:
    """Add each of `aliases` to `match`, as a shared id or as the user's own.

    An alias is shared if a row has it together with another id than the user's under some scheme.
    """
    known_schemes = {(scheme, user) for (scheme, _), user in match.own_ids.items()}
    match.shared_ids |= {
        alias: aliases[alias]
        for row in rows
        if not any(row_id in match.own_ids for row_id in row)
        for alias in row
        if alias in aliases and any((scheme, aliases[alias]) in known_schemes for scheme, _ in row)
    }
    for alias, user in aliases.items():
        if alias not in match.shared_ids:
            # The other sources may have only the id itself, and not the columns that it was computed from.
            ids = {SchemeId(scheme, alias.value) for scheme in generation_by_scheme[alias.scheme]}
            match.own_ids |= dict.fromkeys(ids - match.shared_ids.keys() - match.own_ids.keys(), user)


def _read_row_ids(schemes: IdSchemes, values: Collection[str]) -> set[RowIds]:
    """Return the distinct ids of the rows, in any version, that have one of `values` under any scheme."""
    tables = []
    for version in schemes.versions:
        id_columns = map(version.compute_id, schemes.by_source[version.scheme.source])
        ids = F.array(*(_NULL_ID if value is None else value for value in id_columns))
        source = F.lit(version.scheme.source).alias("source")
        tables.append(version.rows.select(source, ids.alias("ids"), F.explode(ids).alias("value")))
    if not tables:
        return set()
    matches = _select_by_value(tables, values)
    return {
        frozenset(
            SchemeId(scheme, value)
            for scheme, value in zip(schemes.by_source[source], ids, strict=True)
            if value
        )
        for source, ids in matches.select("source", "ids").distinct().collect()
    }


def _get_input_fields(schemes: IdSchemes, scheme: IdScheme) -> list[Field]:
    """Return the columns that the expression of `scheme` reads."""
    version = next((version for version in schemes.versions if version.compute_id(scheme) is not None), None)
    fields = version.rows.schema.fields if version else []
    return [field for field in fields if references_column(scheme.expression, field.name)]


def _look_up_composite_ids(schemes: IdSchemes, users: Collection[str]) -> dict[SchemeId, str]:
    """Return the ids that an expression of several columns gives to the rows that have one of `users` in one."""
    composite_ids: dict[SchemeId, str] = {}
    for scheme in (scheme for source_schemes in schemes.by_source.values() for scheme in source_schemes):
        names = [field.name for field in _get_input_fields(schemes, scheme)]
        if len(names) < 2 or not users:
            continue
        tables = [
            version.rows.select(
                value.alias("id"),
                F.explode(
                    F.array(*(EntityKey(quote_identifier(name)).compute_ids(version.rows) for name in names))
                ).alias("value"),
            )
            for version in schemes.versions
            if (value := version.compute_id(scheme)) is not None
        ]
        matches = _select_by_value(tables, users)
        ids_by_user = matches.aggregate(
            F.call("slice", F.call("sort_array", F.collect_set("id")), 1, 3), by=["value"]
        )
        for user, ids in ids_by_user.collect():
            if len(ids) > 1:
                raise InputError(
                    f"`{user}` is an input of `user` for several users of `{scheme.source}`, such as "
                    f"{', '.join(ids)}. Give the ids of those that you mean."
                )
            composite_ids |= {SchemeId(scheme, value): user for value in ids}
    return composite_ids


def _apply_expression(
    engine: Engine, schemes: IdSchemes, scheme: IdScheme, users: Sequence[str]
) -> dict[str, str]:
    """Return the id that `scheme` gives if its input is one of `users`, such as the hash of an email address."""
    expression, fields = scheme.expression or "", _get_input_fields(schemes, scheme)
    if len(fields) != 1 or expression.strip("`").lower() == fields[0].name.lower():
        return {}
    name, data_type = fields[0].name, fields[0].type
    # The expression may reject an id that is not one of its inputs.
    with suppress_invalid_expression():
        inputs = create_id_table(engine, "__input", users)
        inputs = inputs.select("__input", F.col("__input").try_cast(data_type).alias(name))
        ids = inputs.where(F.col(name).is_not_null()).select(
            "__input", EntityKey(expression).compute_ids_leniently(inputs)
        )
        return {user: value for user, value in ids.collect() if value}
    return {}


def _select_forgotten_ids(
    workspace: Workspace, schemes: Iterable[IdScheme], values: Collection[str]
) -> set[SchemeId]:
    """Return the ids that an earlier `forget` has erased, so that repeating it means the same users."""
    if not (recorded_ids := set(workspace.catalog.forgotten.list_ids())):
        return set()
    hashes = compute_hashes(workspace.engine, values)
    return {
        SchemeId(scheme, value)
        for scheme in schemes
        for value in values
        if (*scheme, hashes[value]) in recorded_ids
    }


def _select_by_value(tables: Iterable[Table], values: Iterable[str]) -> Table:
    """Return the rows of `tables` whose column `value` is one of `values`."""
    rows = union_by_name(tables)
    return rows.join(create_id_table(rows.engine, "value", values), ["value"], "semi", is_other_small=True)
