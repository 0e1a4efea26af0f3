"""Window functions, and the clauses that may follow a call: `FILTER`, `IGNORE NULLS` and `OVER`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from stratagem.sql.translation.coercion import find_common_type
from stratagem.sql.translation.intervals import evaluate_interval_literal, is_day_time_interval
from stratagem.sql.translation.ordering import format_sort_key
from stratagem.sql.translation.registry import FUNCTIONS, Call, Translator, register, register_special_form
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import BOOLEAN, DATE, DOUBLE, INTEGER, LONG, TIMESTAMP, VOID

_VALUE_FUNCTIONS = ("first", "first_value", "last", "last_value")
_OFFSET_FUNCTIONS = ("lag", "lead")
_FRAME_FUNCTIONS = (*_VALUE_FUNCTIONS, "nth_value")
"""The window functions that depend on the frame, as aggregates do."""
_DAY_US = 86_400 * 10**6


@dataclass(frozen=True)
class _ModifiedCall(Call):
    ignores_nulls: bool = False


@register("row_number", "rank", "dense_rank", kind="window")
def translate_ranking(call: Call) -> TypedSql:
    call.coerce_arguments()
    return TypedSql(f"CAST({call.name}(){call.over} AS INTEGER)", INTEGER)


@register("percent_rank", "cume_dist", kind="window")
def translate_relative_rank(call: Call) -> TypedSql:
    call.coerce_arguments()
    return TypedSql(f"{call.name}(){call.over}", DOUBLE)


@register("ntile", kind="window")
def translate_ntile(call: Call) -> TypedSql:
    call.coerce_arguments(None)
    return TypedSql(f"CAST(ntile({_get_positive_integer(call, 0)}){call.over} AS INTEGER)", INTEGER)


@register(*_OFFSET_FUNCTIONS, kind="window")
def translate_offset(call: Call) -> TypedSql:
    value, *options = call.coerce_arguments(None, None, None, optional_count=2)
    offset = call.get_constant(1, int) if options else 1
    if options and options[0].type != INTEGER:
        raise call.reject()
    name = call.name if offset >= 0 else "lead" if call.name == "lag" else "lag"
    arguments = [value.sql, str(abs(offset))]
    for default in options[1:]:
        are_numbers = default.type.is_numeric and value.type.is_numeric
        if not are_numbers and find_common_type([value.type, default.type]) != value.type:
            raise call.reject()
        arguments.append(call.cast(default, value.type).sql)
    return TypedSql(f"{name}({', '.join(arguments)}{_format_null_option(call)}){call.over}", value.type)


@register(*_VALUE_FUNCTIONS, kind="window")
def translate_first_or_last(call: Call) -> TypedSql:
    """Without a window the result depends on the order in which rows are read, so only Spark evaluates that."""
    value, *options = call.coerce_arguments(None, None, optional_count=1)
    ignores_nulls = call.get_constant(1, bool) if options else False
    null_option = " IGNORE NULLS" if ignores_nulls else _format_null_option(call)
    return TypedSql(f"{call.name.removesuffix('_value')}_value({value}{null_option}){call.over}", value.type)


@register("nth_value", kind="window")
def translate_nth_value(call: Call) -> TypedSql:
    value, _ = call.coerce_arguments(None, None)
    position = _get_positive_integer(call, 1)
    return TypedSql(f"nth_value({value}, {position}{_format_null_option(call)}){call.over}", value.type)


@register_special_form(exp.Window)
def translate_window(translator: Translator, node: exp.Window) -> TypedSql:
    translator.require_kind("window", node)
    if node.args.get("alias") or str(node.args.get("over")).upper() != "OVER":
        raise UnsupportedSqlError(f"the window of `{format_fragment(node)}`")
    return _translate_modified_call(translator, node.this, node)


@register_special_form(exp.Filter)
def translate_filtered_aggregate(translator: Translator, node: exp.Filter) -> TypedSql:
    translator.require_kind("aggregate", node)
    return _translate_modified_call(translator, node, None)


def _translate_modified_call(translator: Translator, node: exp.Expr, window: exp.Window | None) -> TypedSql:
    translator = replace(translator, allowed_kinds=())  # type: ignore[type-var]
    condition, null_option = None, None
    if isinstance(node, exp.IgnoreNulls | exp.RespectNulls):
        node, null_option = node.this, node
    elif isinstance(node, exp.Filter):
        node, condition = node.this, translator.translate(node.expression.this)
    if not isinstance(node, exp.Anonymous):
        raise UnsupportedSqlError(f"`{format_fragment(node)}` with a window or a filter")
    name, operands = node.name.lower(), node.expressions
    if name not in FUNCTIONS:
        raise UnsupportedSqlError(f"the function `{name}`")
    is_aggregate = FUNCTIONS[name].kind == "aggregate"
    if not is_aggregate and (FUNCTIONS[name].kind != "window" or condition or not window):
        raise UnsupportedSqlError(f"`{name}` with {'a filter' if condition else 'a window'}")
    if null_option and name not in (*_OFFSET_FUNCTIONS, *_FRAME_FUNCTIONS):
        raise UnsupportedSqlError(f"`{format_fragment(null_option)}`")
    is_distinct = False
    match operands:
        case [exp.Distinct() as distinct] if not window:
            operands, is_distinct = distinct.expressions, True
        case [exp.Star()] if name == "count":
            operands = [exp.true()] if condition else []
    arguments = [translator.translate(operand) for operand in operands]
    if condition:
        if condition.type != BOOLEAN:
            raise UnsupportedSqlError(f"a filter of type {condition.type}")
        # Aggregates skip nulls. DuckDB's own FILTER would evaluate the arguments, and fail, on the other rows too.
        arguments = [TypedSql(f"CASE WHEN {condition} THEN {value} END", value.type) for value in arguments]
    over = _format_window(translator, window, name) if window else ""
    call = _ModifiedCall(
        name,
        arguments,
        node,
        translator.timezone,
        is_distinct=is_distinct,
        over=over,
        ignores_nulls=isinstance(null_option, exp.IgnoreNulls),
    )
    return FUNCTIONS[name].translate(call)


def _format_window(translator: Translator, window: exp.Window, name: str) -> str:
    """Return the DuckDB `OVER` clause for a call of the function `name`, with a leading space."""
    sort_nodes = order.expressions if (order := window.args.get("order")) else []
    partition_keys = [translator.translate(key) for key in window.args.get("partition_by") or ()]
    sort_values = [translator.translate(key.this) for key in sort_nodes]
    frame, is_aggregate = window.args.get("spec"), FUNCTIONS[name].kind == "aggregate"
    if not sort_nodes and not is_aggregate:
        raise UnsupportedSqlError(f"`{name}` over a window without ORDER BY")
    if name == "median" and (frame or sort_nodes):
        raise UnsupportedSqlError("`median` over a window with ORDER BY or a frame")
    if frame and not is_aggregate and name not in _FRAME_FUNCTIONS:
        raise UnsupportedSqlError(f"`{name}` with a window frame")
    if not all(key.type.is_comparable for key in partition_keys):
        raise UnsupportedSqlError("a window that is partitioned by a map")
    clauses = [f"PARTITION BY {', '.join(map(str, partition_keys))}"] if partition_keys else []
    frame_sql = ""
    if frame:
        frame_sql, sort_values = _translate_frame(frame, sort_values, translator.timezone)
    if sort_nodes:
        clauses.append(f"ORDER BY {', '.join(map(format_sort_key, sort_values, sort_nodes, strict=True))}")
    return f" OVER ({' '.join(clauses)}{frame_sql})"


def _translate_frame(
    frame: exp.WindowSpec, sort_values: Sequence[TypedSql], timezone: str
) -> tuple[str, list[TypedSql]]:
    """Return the DuckDB frame clause, and the values to sort by, which are integers if offsets apply to them."""
    error = UnsupportedSqlError(f"the window frame `{format_fragment(frame)}`")
    kind = frame.text("kind").upper()
    bounds = [
        (frame.args.get(key) or "CURRENT ROW", frame.text(f"{key}_side").upper()) for key in ("start", "end")
    ]
    offset_nodes = [bound for bound, _ in bounds if isinstance(bound, exp.Expr)]
    key = sort_values[0] if kind == "RANGE" and offset_nodes and len(sort_values) == 1 else None
    if kind not in ("ROWS", "RANGE") or frame.args.get("exclude"):
        raise error
    if kind == "RANGE" and not (key if offset_nodes else sort_values):
        raise error
    texts, positions = [], []
    for bound, side in bounds:
        offset = _parse_offset(bound, key, timezone) if isinstance(bound, exp.Expr) else None
        if offset is None and bound not in ("UNBOUNDED", "CURRENT ROW"):
            raise error
        texts.append(f"{bound if offset is None else offset} {side}")
        distance = float("inf") if bound == "UNBOUNDED" else offset or 0
        positions.append(-distance if side == "PRECEDING" else distance)
    start, end = positions
    if start > end or start == float("inf") or end == -float("inf"):
        raise error
    if key:
        number = f"epoch_us({key})" if key.type.is_temporal else f"CAST({key} AS HUGEINT)"
        sort_values = [TypedSql(number, LONG)]
    return f" {kind} BETWEEN {texts[0]} AND {texts[1]}", list(sort_values)


def _parse_offset(node: exp.Expr, key: TypedSql | None, timezone: str) -> int | None:
    """Return a frame offset in rows, or in units of the `RANGE` frame's `key`; or None if it is not supported.

    The unit of a date or a timestamp is the microsecond.
    """
    if isinstance(node, exp.Literal) and node.is_int and (offset := int(node.name)) < 2**31:
        if key is None or key.type.is_integral:
            return offset
        return offset * _DAY_US if key.type == DATE else None
    if not (isinstance(node, exp.Interval) and key and key.type.is_temporal):
        return None
    offset, interval_type = evaluate_interval_literal(node) or (-1, VOID)
    if offset < 0 or not is_day_time_interval(interval_type):
        return None
    if key.type == DATE:
        return offset if interval_type.name == "interval day" else None
    # Spark adds days in local time, so near a clock change the bounds do not rise with the rows.
    return None if key.type == TIMESTAMP and offset >= _DAY_US and timezone != "UTC" else offset


def _get_positive_integer(call: Call, index: int) -> int:
    if (value := call.get_constant(index, int)) < 1 or call.arguments[index].type != INTEGER:
        raise call.reject()
    return value


def _format_null_option(call: Call) -> str:
    return " IGNORE NULLS" if isinstance(call, _ModifiedCall) and call.ignores_nulls else ""
