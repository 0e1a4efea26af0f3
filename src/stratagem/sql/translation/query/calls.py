"""Classifies the function calls in a query's syntax tree, without translating them."""

from collections.abc import Iterator

from sqlglot import exp

from stratagem.sql.translation.query.relations import require_only
from stratagem.sql.translation.registry import FUNCTIONS
from stratagem.sql.translation.values import UnsupportedSqlError

_COLLECTING_FUNCTIONS = ("array_agg", "collect_list", "collect_set")
_ORDER_INDEPENDENT_FUNCTIONS = frozenset(
    [
        "array_contains",
        "array_max",
        "array_min",
        "array_size",
        "array_sort",
        "cardinality",
        "size",
        "sort_array",
    ]
)
_WINDOW_KEYS = ("partition_by", "order", "spec")


def get_function_name(node: exp.Expr | None) -> str | None:
    return node.name.lower() if isinstance(node, exp.Anonymous) else None


def iter_nodes(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield `node` and its descendants, except those inside a nested query."""
    return node.walk(prune=lambda child: isinstance(child, exp.Query))


def is_aggregate(node: exp.Expr) -> bool:
    """Return whether `node` aggregates a group's rows, and not a window's."""
    function = FUNCTIONS.get(get_function_name(node) or "")
    if not isinstance(node, exp.Filter) and not (function and function.kind == "aggregate"):
        return False
    return not (node.arg_key == "this" and isinstance(node.parent, exp.Window | exp.Filter))


def has_aggregate(node: exp.Expr) -> bool:
    return any(map(is_aggregate, iter_nodes(node)))


def has_window(node: exp.Expr) -> bool:
    return any(isinstance(child, exp.Window) for child in iter_nodes(node))


def depends_on_row_order(query: exp.Expr) -> bool:
    """Return whether two evaluations of `query` may differ, by a tie or in the last digits of a sum."""
    return any(
        isinstance(node, exp.Window | exp.Limit | exp.Offset) or is_aggregate(node) for node in query.walk()
    )


def require_defined_element_order(query: exp.Expr) -> None:
    """Raise `UnsupportedSqlError` if `query` exposes the order in which an engine happens to collect values."""
    for node in query.find_all(exp.Anonymous):
        if (name := get_function_name(node)) not in _COLLECTING_FUNCTIONS:
            continue
        consumer, is_ordered = node.parent, False
        while isinstance(consumer, exp.Filter | exp.Window | exp.Paren):
            is_ordered |= bool(consumer.args.get("order")) and name != "collect_set"
            consumer = consumer.parent
        if not is_ordered and get_function_name(consumer) not in _ORDER_INDEPENDENT_FUNCTIONS:
            raise UnsupportedSqlError(f"`{name}` outside `sort_array`, where its order is undefined")


def inline_named_windows(query: exp.Expr) -> None:
    """Replace each `OVER name` in `query` by the definition in the `WINDOW` clause of its `SELECT`."""
    for select in query.find_all(exp.Select):
        windows = select.args.get("windows") or ()
        if len(definitions := {window.name.lower(): window for window in windows}) < len(windows):
            raise UnsupportedSqlError("two windows with the same name")
        for window in windows:
            require_only(window, "this", *_WINDOW_KEYS)
        clauses = [*select.expressions, *filter(None, [select.args.get("qualify")])]
        for node in [node for clause in clauses for node in iter_nodes(clause)]:
            if isinstance(node, exp.Window) and (definition := definitions.get(node.text("alias").lower())):
                require_only(node, "this", "alias", "over")
                node.set("alias", None)
                for key, value in definition.copy().args.items():
                    if key in _WINDOW_KEYS:
                        node.set(key, value)
