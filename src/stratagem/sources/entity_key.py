"""The key by which rows are grouped into entities, with the one normalisation and the one hash of its ids."""

from dataclasses import dataclass

from stratagem.engine.expressions import infer_expression_type, parse_expression
from stratagem.engine.table import Table
from stratagem.sql import functions as F
from stratagem.sql.column import Column
from stratagem.sql.rewriting import replace_casts_with_try_cast
from stratagem.sql.types import (
    BINARY,
    STRING,
    DecimalType,
)


@dataclass(frozen=True)
class EntityKey:
    """Identifies the entity that a row belongs to. A source's `user` and a measure's `key` are both instances.

    An id is one text column, whatever it is computed from, so no other code depends on the key's columns or types.
    Ids and their hashes are stored, and determine splits and A/B arms, so neither may change between releases.
    """

    expression: str
    """A column name or a Spark SQL expression."""

    def compute_ids(self, table: Table) -> Column:
        """Return each row's id as text, or null if it has none: `007` stays `007`, and `17850.0` becomes `17850`.

        Raises:
            InputError: The expression is invalid for `table`.
        """
        data_type = infer_expression_type(table, self.expression)
        value = parse_expression(self.expression, table.columns)
        if data_type.is_integral:
            return value.cast(STRING)
        if data_type.is_floating:
            integer = value.try_cast(DecimalType(38, 0))
            return F.when(integer == value, integer.cast(STRING)).when(
                ~F.call("isnan", value), value.cast(STRING)
            )
        text = F.call("hex", value) if data_type == BINARY else F.call("trim", value.cast(STRING))
        return F.when(
            F.call("endswith", text, F.lit("0")) & F.call("contains", text, F.lit(".")),
            F.call("regexp_replace", text, F.lit(r"^(-?\d+)\.0+$"), F.lit("$1")),
        ).when(text != "", text)

    def compute_ids_leniently(self, table: Table) -> Column:
        """Return each row's id, or null where a conversion fails, as `int(customer)` does on `A12`.

        Use it on rows that the key was not written for, such as those of a later version of the source.

        Raises:
            InputError: `table` lacks a column that the expression reads.
        """
        column_types = {field.name: str(field.type) for field in table.schema}
        return EntityKey(replace_casts_with_try_cast(self.expression, column_types)).compute_ids(table)

    def has_id(self, table: Table) -> Column:
        """Return whether each row has an id. Integers are tested without the cost of converting them to text."""
        if infer_expression_type(table, self.expression).is_integral:
            return parse_expression(self.expression, table.columns).is_not_null()
        return self.compute_ids(table).is_not_null()

    @staticmethod
    def hash_ids(ids: Column, salt: str | None = None) -> Column:
        """Return a signed 64-bit hash of each of the normalised `ids`. Different salts give independent hashes."""
        return F.xxhash64(ids) if salt is None else F.xxhash64(F.lit(salt), ids)

    @classmethod
    def hash_to_unit_interval(cls, ids: Column, salt: str) -> Column:
        """Return a hash of each of the normalised `ids` that is uniformly distributed in [0, 1)."""
        return F.call("pmod", cls.hash_ids(ids, salt), 2**32) / 2**32


USER_KEY = EntityKey("user")
"""The default entity: the `user` column of examples, cohorts and scores."""
