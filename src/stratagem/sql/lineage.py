"""Column lineage of a source's query: which columns are computed from which, and which select its rows."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from stratagem.sql.equivalence import normalize_sql, serialize_tree
from stratagem.sql.parser import parse_sql
from stratagem.sql.references import extract_words, iter_columns

if TYPE_CHECKING:
    from sqlglot import exp

WILDCARD = "*"
"""Matches any column name, as in `struct(*)` or in a query that cannot be parsed."""


@dataclass(frozen=True)
class QueryLineage:
    """The dependencies between a query's columns. Names are in lower case, without a table qualifier."""

    projections: list[tuple[str, set[str]]]
    """The name of each column that the query selects at any depth, and the columns that it is computed from."""
    filter_columns: set[str]
    """The columns that determine which rows the query returns."""

    @classmethod
    def from_sql(cls, sql: str) -> Self:
        """Analyse a query. If it cannot be parsed, every column and row depends on every word in it."""
        from sqlglot import exp

        if (tree := parse_sql(sql)) is None:
            return cls([(WILDCARD, set(extract_words(sql, include_functions=True)))], {WILDCARD})
        tables = {table.alias_or_name.lower() for table in tree.find_all(exp.Table, exp.Subquery)}
        projections = [
            (name.lower(), _find_input_columns(projection, tables))
            for name, projection in _iter_projections(tree)
            if name and not projection.is_star
        ]
        filter_columns = {
            name for clause in _iter_row_filters(tree) for name in _find_input_columns(clause, tables)
        }
        return cls(projections, filter_columns - {WILDCARD})


def find_upstream_columns(names: set[str], queries: Sequence[QueryLineage]) -> set[str]:
    """Return `names` and all columns that they are computed from, directly or not."""
    expanded = names.union(
        *(inputs for query in queries for name, inputs in query.projections if name in {*names, WILDCARD})
    )
    return names if expanded == names else find_upstream_columns(expanded, queries)


def find_downstream_columns(names: set[str], queries: Sequence[QueryLineage]) -> set[str]:
    """Return `names` and all columns that are computed from them, directly or not."""
    expanded = names | {
        name for query in queries for name, inputs in query.projections if {*names, WILDCARD} & inputs
    }
    return names if expanded == names else find_downstream_columns(expanded, queries)


def trace_column(column: str, queries: Collection[str]) -> set[tuple[str, str]]:
    """Return the alias and normalized expression of each projection that `column` depends on.

    Args:
        column: A column name in lower case.
        queries: The SQL of a source and of the sources that it reads. Every column depends on the whole text of a
            query that cannot be parsed.
    """
    from sqlglot import exp

    trees = {sql: parse_sql(sql, resolve_functions=True) for sql in queries}
    aliases = [alias for tree in trees.values() if tree for alias in tree.find_all(exp.Alias)]
    unparsed_queries = [sql for sql, tree in trees.items() if tree is None]
    projections = {(WILDCARD, normalize_sql(sql)) for sql in unparsed_queries}
    pending, visited = {column}.union(*map(extract_words, unparsed_queries)), set[str]()
    while pending:
        visited.add(name := pending.pop())
        for expression in (alias.this for alias in aliases if alias.alias.lower() == name):
            inputs = {reference.name.lower() for reference in expression.find_all(exp.Column)}
            pending |= inputs - visited
            # A table qualifier does not change the value, and `x AS x` is the same as `x`.
            unqualified = expression.transform(
                lambda node: exp.column(node.name) if isinstance(node, exp.Column) else node
            )
            if (key := serialize_tree(unqualified)) != serialize_tree(exp.column(name)):
                projections.add((name, key))
    return projections


def _find_input_columns(node: exp.Expr, tables: set[str]) -> set[str]:
    """Return the columns and struct fields that `node` reads, without qualifiers that are in `tables`."""
    from sqlglot import exp

    names: set[str] = set()
    for column in iter_columns(node):
        path = [part.name.lower() for part in column.parts]
        names.update(path[1:] if len(path) > 1 and path[0] in tables else path)
    for star in node.find_all(exp.Star):
        if not (isinstance(star.parent, exp.Anonymous) and star.parent.name.lower() == "count"):
            names.add(WILDCARD)
    return names


def _iter_projections(tree: exp.Expr) -> Iterator[tuple[str, exp.Expr]]:
    from sqlglot import exp

    for select in tree.find_all(exp.Select):
        yield from ((projection.output_name, projection) for projection in select.selects)
    # A union and a list of column aliases name their columns by position.
    for union in tree.find_all(exp.Union):
        names = (projection.output_name for projection in union.selects)
        yield from zip(names, union.right.selects, strict=False)
    for table in tree.find_all(exp.CTE, exp.Subquery):
        yield from zip(table.alias_column_names, table.selects, strict=False)


def _iter_row_filters(tree: exp.Expr) -> Iterator[exp.Expr]:
    from sqlglot import exp

    yield from tree.find_all(
        exp.Where, exp.Having, exp.Qualify, exp.Group, exp.Lateral, exp.Except, exp.Intersect
    )
    for condition in filter(None, (join.args.get("on") for join in tree.find_all(exp.Join))):
        for term in condition.flatten() if isinstance(condition, exp.And) else [condition]:
            # An equality of two key columns does not filter by the key's value.
            if not (isinstance(term, exp.EQ) and {type(term.left), type(term.right)} == {exp.Column}):
                yield term
