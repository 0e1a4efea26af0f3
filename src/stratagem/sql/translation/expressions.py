"""Walks an expression's syntax tree, and translates each node through the allowlist."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation import functions  # noqa: F401  (fills the allowlist)
from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.evaluation import mark_aggregate
from stratagem.sql.translation.literals import translate_literal
from stratagem.sql.translation.registry import FUNCTIONS, SPECIAL_FORMS, Call, FunctionKind
from stratagem.sql.translation.scope import Scope, extract_field
from stratagem.sql.translation.syntax import format_fragment, parse_verbatim, resolve_type
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import BOOLEAN

# A translation that repeats its operands grows exponentially when it is nested.
_MAX_SQL_LENGTH = 10_000_000
_OPERATOR_NAMES: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.IntDiv: "div",
    exp.Neg: "negative",
    exp.BitwiseNot: "~",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseXor: "^",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.NullSafeEQ: "<=>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Not: "not",
    exp.DPipe: "concat",
    exp.Like: "like",
    exp.ILike: "ilike",
    exp.RegexpLike: "rlike",
}


@dataclass(frozen=True)
class ExpressionTranslator:
    """Translates expressions over the columns in `scope`.

    Attributes:
        timezone: The session's zone.
        allowed_kinds: The kinds of function, other than scalar ones, that the expression may call.
    """

    scope: Scope
    timezone: str
    allowed_kinds: Collection[FunctionKind] = ()

    def translate_text(self, sql: str) -> TypedSql:
        """Return the translation of the Spark SQL expression `sql`.

        Raises:
            InputError: Spark would refuse it too, as for an unknown column.
            UnsupportedSqlError: It is not on the allowlist, whether or not Spark accepts it.
        """
        try:
            value = self.translate(parse_verbatim(sql))
        except RecursionError:
            raise UnsupportedSqlError("such deeply nested SQL") from None
        # No table can hold an interval, so it is only an intermediate value.
        if any(part.name.startswith("interval") for part in value.type.walk()):
            raise UnsupportedSqlError(f"a result of the type {value.type}")
        return value

    def translate_filter(self, node: exp.Expr) -> TypedSql:
        """Return a condition for a `WHERE` clause. As in Spark, a null conjunct also skips the later ones."""
        if not isinstance(node := node.unnest(), exp.And):
            return self.translate(node)
        call = Call(
            "and", [self.translate_filter(operand) for operand in node.flatten()], node, self.timezone
        )
        *leading, last = call.coerce_arguments(*[BOOLEAN] * len(call.arguments))
        if not any(value.can_fail for value in (*leading, last)):
            return FUNCTIONS["and"].translate(call)
        branches = " ".join(f"WHEN {value} IS NOT TRUE THEN false" for value in leading)
        return TypedSql(f"CASE {branches} ELSE {last} END", BOOLEAN)

    def translate(self, node: exp.Expr) -> TypedSql:
        if literal := translate_literal(node):
            return literal
        if special_form := SPECIAL_FORMS.get(
            node.name.lower() if isinstance(node, exp.Anonymous) else type(node)
        ):
            value = special_form(self, node)
            return mark_aggregate(value) if isinstance(node, exp.Window | exp.Filter) else value
        if name := _OPERATOR_NAMES.get(type(node)):
            operands = [node.args[key] for key in ("this", "expression") if key in node.args]
            return self._negate_if_marked(self._translate_call(name, operands, node), node)
        match node:
            case exp.Paren():
                return self.translate(node.this)
            case exp.Column(this=exp.Identifier()):
                return self.scope.resolve([part.name for part in node.parts])
            case exp.Dot(expression=exp.Identifier()):
                return extract_field(self.translate(node.this), node.expression.name)
            case exp.Bracket():
                return self._translate_call("[]", [node.this, *node.expressions], node)
            case exp.Cast():
                return self._translate_cast(node)
            case exp.And() | exp.Or():
                return self._translate_call(node.key, list(node.flatten(unnest=False)), node)
            case exp.Is(this=exp.Is() | exp.In() | exp.Between() | exp.Like()):
                raise UnsupportedSqlError("a sequence of predicates without parentheses")
            case exp.Is(expression=exp.Null()):
                return self._negate_if_marked(self._translate_call("isnull", [node.this], node), node)
            case exp.Is(expression=exp.Boolean()):
                return self._translate_call("is", [node.this, node.expression], node)
            case exp.NullSafeNEQ():
                is_equal = self._translate_call("<=>", [node.this, node.expression], node)
                return TypedSql(f"(NOT {is_equal})", BOOLEAN)
            case exp.In() if node.expressions:
                return self._translate_call("in", [node.this, *node.expressions], node)
            case exp.Between() if not node.args.get("symmetric"):
                return self._translate_call("between", [node.this, node.args["low"], node.args["high"]], node)
            case exp.Case():
                return self._translate_case(node)
            case exp.Anonymous():
                return self._translate_function(node)
        raise UnsupportedSqlError(f"`{format_fragment(node)}`")

    def with_scope(self, scope: Scope) -> ExpressionTranslator:
        return replace(self, scope=scope)

    def _translate_call(
        self, name: str, operands: Sequence[exp.Expr | None], node: exp.Expr, **options: Any
    ) -> TypedSql:
        if name not in FUNCTIONS:
            similar_names = get_close_matches(name, FUNCTIONS, n=1, cutoff=0.8)
            hint = f" (did you mean `{similar_names[0]}`?)" if similar_names else ""
            raise UnsupportedSqlError(f"the function `{name}`{hint}")
        arguments = [self.translate(operand) for operand in operands if operand is not None]
        value = FUNCTIONS[name].translate(Call(name, arguments, node, self.timezone, **options))
        if len(value.sql) > _MAX_SQL_LENGTH:
            raise UnsupportedSqlError("such a long or deeply nested expression")
        return value

    def _translate_function(self, node: exp.Anonymous) -> TypedSql:
        name, operands = node.name.lower(), node.expressions
        kind = FUNCTIONS[name].kind if name in FUNCTIONS else "scalar"
        if kind == "window":
            raise UnsupportedSqlError(f"`{name}` without a window")
        if kind != "scalar":
            self.require_kind(kind, node)
            self = replace(self, allowed_kinds=())
        is_distinct = False
        match operands:
            case [exp.Distinct() as distinct] if kind == "aggregate":
                operands, is_distinct = distinct.expressions, True
            case [exp.Star()] if name == "count":
                operands = []
        value = self._translate_call(name, operands, node, is_distinct=is_distinct)
        return mark_aggregate(value) if kind == "aggregate" else value

    def _translate_cast(self, node: exp.Cast) -> TypedSql:
        target = resolve_type(node.to)
        # sqlglot also reads a type before a literal, such as `DATE '2024-01-31'`, as a plain `Cast`.
        is_literal = not isinstance(node, exp.TryCast)
        has_options = any(node.args.get(key) for key in ("format", "action", "default"))
        if has_options or (is_literal and not (target.is_temporal and node.this.is_string)):
            raise UnsupportedSqlError(f"`{format_fragment(node)}`")
        fragment = None if node.args.get("safe") else format_fragment(node)
        return cast_value(self.translate(node.this), target, self.timezone, fragment)

    def _translate_case(self, node: exp.Case) -> TypedSql:
        operands = []
        for branch in node.args["ifs"]:
            condition = branch.this
            if node.this:
                condition = exp.EQ(this=node.this.copy(), expression=condition.copy())
            operands += [condition, branch.args["true"]]
        return self._translate_call("case", [*operands, node.args.get("default")], node)

    def require_kind(self, kind: FunctionKind, node: exp.Expr) -> None:
        if kind not in self.allowed_kinds:
            raise InputError(
                f"Spark SQL cannot use `{format_fragment(node)}` here: {kind} functions do not give a value for "
                "one row. Use a measure's `agg`, or a `sql` source."
            )

    def _negate_if_marked(self, value: TypedSql, node: exp.Expr) -> TypedSql:
        return TypedSql(f"(NOT {value})", value.type) if node.args.get("negate") else value
