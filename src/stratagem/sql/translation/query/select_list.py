"""Expands the stars of a `SELECT` list, and names its columns as Spark does."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp

from stratagem.sql.translation.query.calls import get_function_name
from stratagem.sql.translation.query.expressions import QueryTranslator
from stratagem.sql.translation.query.generators import GENERATOR_NAMES
from stratagem.sql.translation.query.relations import UNNAMED, require_only
from stratagem.sql.translation.scope import Binding, extract_field
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import UnsupportedSqlError
from stratagem.sql.types import StructType

_AGGREGATES_NAMED_AS_WRITTEN = ("avg", "count", "max", "min", "sum")


@dataclass(frozen=True)
class SelectItem:
    """An expression of a `SELECT` list, with the names that `AS` gives to it. Only a generator has several."""

    node: exp.Expr
    aliases: list[str]

    @property
    def is_generator(self) -> bool:
        return get_function_name(self.node) in GENERATOR_NAMES

    def get_name(self) -> str:
        if len(self.aliases) > 1:
            raise UnsupportedSqlError(f"several aliases for `{format_fragment(self.node)}`")
        return self.aliases[0] if self.aliases else _get_default_name(self.node)


def expand_select_list(translator: QueryTranslator, select: exp.Select) -> Iterator[SelectItem | Binding]:
    """Yield the items of `select`, with each star replaced by the columns that it stands for."""
    for node in select.expressions:
        match node:
            case exp.Star():
                yield from _exclude_columns(translator, list(translator.source.bindings), node)
            case exp.Column(this=exp.Star() as star) if not node.db:
                yield from _exclude_columns(translator, _expand_qualified_star(translator, node.table), star)
            case exp.Alias() if node.alias:
                yield SelectItem(node.this, [node.alias])
            case exp.Aliases():
                yield SelectItem(node.this, [alias.name for alias in node.expressions])
            case _:
                yield SelectItem(node, [])


def _expand_qualified_star(translator: QueryTranslator, name: str) -> list[Binding]:
    """Return the columns of the table `name`, or else the fields of the struct `name`."""
    bindings = [*translator.source.hidden_bindings, *translator.source.bindings]
    if columns := [binding for binding in bindings if (binding.qualifier or "").lower() == name.lower()]:
        return columns
    value = translator.translate(exp.column(name))
    if not isinstance(value.type, StructType):
        raise UnsupportedSqlError(f"`{name}.*` of {value.type}")
    return [Binding(field_name, extract_field(value, field_name)) for field_name in value.type.names]


def _exclude_columns(translator: QueryTranslator, bindings: list[Binding], star: exp.Star) -> list[Binding]:
    require_only(star, "except_")
    for node in star.args.get("except_") or ():
        value = translator.translate(node)
        remaining = [
            binding
            for binding in bindings
            if (binding.value.sql, binding.name.lower()) != (value.sql, node.name.lower())
        ]
        if len(remaining) != len(bindings) - 1:
            raise UnsupportedSqlError(f"`{format_fragment(node)}` in EXCEPT")
        bindings = remaining
    return bindings


def _get_default_name(node: exp.Expr) -> str:
    match node:
        case exp.Column():
            return node.name
        case exp.Paren() | exp.Cast() if isinstance(node.this, exp.Column) and not node.this.table:
            return node.this.name
        case exp.Anonymous(expressions=[exp.Star()]) if get_function_name(node) == "count":
            return "count(1)"
        case exp.Anonymous(expressions=[exp.Column(table="") as column]) if (
            get_function_name(node) in _AGGREGATES_NAMED_AS_WRITTEN
        ):
            return f"{get_function_name(node)}({column.name})"
    return UNNAMED
