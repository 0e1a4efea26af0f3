"""Array functions that take a lambda."""

from collections.abc import Sequence

from sqlglot import exp

from stratagem.sql.translation.registry import Translator, register_special_form
from stratagem.sql.translation.scope import Binding, Scope
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import TypedSql, UnsupportedSqlError
from stratagem.sql.types import BOOLEAN, INTEGER, ArrayType, DataType


class _LambdaScope(Scope):
    """A lambda's parameters, which hide the names of the enclosing scope."""

    def __init__(self, parameters: Sequence[Binding], parent: Scope) -> None:
        super().__init__(parameters)
        self._parent = parent
        self.depth: int = _get_depth(parent) + 1

    def resolve(self, parts: Sequence[str]) -> TypedSql:
        is_parameter = any(binding.name.lower() == parts[0].lower() for binding in self.bindings)
        return super().resolve(parts) if is_parameter else self._parent.resolve(parts)


@register_special_form(exp.Identifier)
def translate_parameter(translator: Translator, node: exp.Identifier) -> TypedSql:
    """sqlglot parses a reference to a lambda's parameter as a bare identifier."""
    return translator.scope.resolve([node.name])


@register_special_form("transform", "filter")
def translate_mapping(translator: Translator, node: exp.Anonymous) -> TypedSql:
    array, element_type = _translate_array(translator, node, argument_count=2)
    element, number = _name_variables(translator)
    # DuckDB numbers elements from 1.
    parameters = [TypedSql(element, element_type), TypedSql(f"CAST({number} - 1 AS INTEGER)", INTEGER)]
    function = node.expressions[1]
    body = _translate_lambda(translator, function, parameters[: max(len(function.expressions), 1)])
    if node.name.lower() == "transform":
        return TypedSql(f"list_transform({array}, lambda {element}, {number}: {body})", ArrayType(body.type))
    if body.type != BOOLEAN:
        raise _build_error(node)
    return TypedSql(f"list_filter({array}, lambda {element}, {number}: {body})", array.type)


@register_special_form("exists", "forall")
def translate_quantifier(translator: Translator, node: exp.Anonymous) -> TypedSql:
    array, element_type = _translate_array(translator, node, argument_count=2)
    element, result = _name_variables(translator)
    body = _translate_lambda(translator, node.expressions[1], [TypedSql(element, element_type)])
    if body.type != BOOLEAN:
        raise _build_error(node)
    operator, initial = ("OR", "false") if node.name.lower() == "exists" else ("AND", "true")
    # Spark does not evaluate the elements after the one that decides the result, so they cannot fail.
    step = f"CASE WHEN {result} <> {initial} THEN {result} ELSE {result} {operator} {body} END"
    return TypedSql(f"list_reduce({array}, lambda {result}, {element}: {step}, {initial})", BOOLEAN)


@register_special_form("aggregate", "reduce")
def translate_aggregate(translator: Translator, node: exp.Anonymous) -> TypedSql:
    array, element_type = _translate_array(translator, node, argument_count=3)
    initial = translator.translate(node.expressions[1])
    element, result = _name_variables(translator)
    parameters = [TypedSql(result, initial.type), TypedSql(element, element_type)]
    body = _translate_lambda(translator, node.expressions[2], parameters)
    if body.type != initial.type:
        raise _build_error(node)
    return TypedSql(f"list_reduce({array}, lambda {result}, {element}: {body}, {initial})", body.type)


def _translate_array(
    translator: Translator, node: exp.Anonymous, argument_count: int
) -> tuple[TypedSql, DataType]:
    """Return the first argument of the call `node`, and its element type."""
    if len(node.expressions) != argument_count:
        raise _build_error(node)
    array = translator.translate(node.expressions[0])
    if not isinstance(array.type, ArrayType):
        raise _build_error(node)
    return array, array.type.element_type


def _translate_lambda(translator: Translator, function: exp.Expr, arguments: Sequence[TypedSql]) -> TypedSql:
    """Return the body of the lambda `function`, with `arguments` for its parameters."""
    names = [parameter.name for parameter in function.expressions]
    if not isinstance(function, exp.Lambda) or not len({*map(str.lower, names)}) == len(names) == len(
        arguments
    ):
        raise _build_error(function)
    scope = _LambdaScope(list(map(Binding, names, arguments, strict=True)), translator.scope)
    return translator.with_scope(scope).translate(function.this)


def _name_variables(translator: Translator) -> tuple[str, str]:
    """Return two DuckDB variable names that no enclosing lambda uses."""
    depth = _get_depth(translator.scope)
    return f"first{depth}", f"second{depth}"


def _get_depth(scope: Scope) -> int:
    return scope.depth if isinstance(scope, _LambdaScope) else 0


def _build_error(node: exp.Expr) -> UnsupportedSqlError:
    return UnsupportedSqlError(f"`{format_fragment(node)}`")
