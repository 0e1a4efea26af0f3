"""The allowlist: each function and operator, with the code that translates a call of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from sqlglot import exp

from stratagem.errors import InputError
from stratagem.sql.translation.casts import cast_value
from stratagem.sql.translation.coercion import can_cast_implicitly, find_common_type
from stratagem.sql.translation.scope import Scope
from stratagem.sql.translation.syntax import format_fragment
from stratagem.sql.translation.values import NOT_CONSTANT, TypedSql, UnsupportedSqlError, build_error
from stratagem.sql.types import DataType

type FunctionKind = Literal["scalar", "aggregate", "window", "generator"]


@dataclass(frozen=True)
class Call:
    """One call of a function or an operator, with its arguments already translated.

    Attributes:
        node: The call's syntax.
        is_distinct: Whether an aggregate's arguments follow `DISTINCT`.
        over: The DuckDB window clause to put after an aggregate, with a leading space, or an empty string.
    """

    name: str
    arguments: Sequence[TypedSql]
    node: exp.Expr
    timezone: str
    is_distinct: bool = False
    over: str = ""

    def cast(self, value: TypedSql, target: DataType) -> TypedSql:
        """Return `value` as `target`. A value that cannot be converted fails the query."""
        return value if value.type == target else cast_value(value, target, self.timezone, self.fragment)

    def coerce_arguments(self, *types: DataType | None, optional_count: int = 0) -> list[TypedSql]:
        """Return the arguments, cast implicitly to `types`. None accepts any type.

        Args:
            optional_count: How many of the last arguments may be omitted.

        Raises:
            UnsupportedSqlError: The count or the types of the arguments do not fit.
        """
        pairs = list(zip(self.arguments, types, strict=False))
        if not len(types) - optional_count <= len(self.arguments) <= len(types) or not all(
            target is None or can_cast_implicitly(value.type, target) for value, target in pairs
        ):
            raise self.reject()
        return [self.cast(value, target or value.type) for value, target in pairs]

    def unify(self, values: Sequence[TypedSql]) -> list[TypedSql]:
        """Return `values` cast to their common type."""
        common_type = find_common_type(value.type for value in values)
        return [self.cast(value, common_type) for value in values]

    def get_constant[Value](self, index: int, python_type: type[Value]) -> Value:
        """Return the literal argument at `index`.

        Raises:
            UnsupportedSqlError: It is absent, or is not a literal of `python_type`.
        """
        value: Any = self.arguments[index].constant if index < len(self.arguments) else NOT_CONSTANT
        if type(value) is not python_type:
            raise UnsupportedSqlError(f"`{self.name}` unless argument {index + 1} is a literal")
        return value

    def build_error(self, *message: str | TypedSql) -> str:
        return build_error(self.fragment, *message)

    def reject(self) -> UnsupportedSqlError:
        """Return the error for arguments that are not on the allowlist."""
        return UnsupportedSqlError(
            f"`{self.name}` of ({', '.join(str(value.type) for value in self.arguments)})"
        )

    def build_type_error(self, explanation: str) -> InputError:
        """Return the error for arguments that Spark certainly refuses too."""
        return InputError(f"Spark SQL cannot use `{self.fragment}`. {explanation}")

    @property
    def fragment(self) -> str:
        return format_fragment(self.node)


class Translator(Protocol):
    """What a special form needs from the `ExpressionTranslator` that calls it."""

    @property
    def scope(self) -> Scope: ...

    @property
    def timezone(self) -> str: ...

    def translate(self, node: exp.Expr) -> TypedSql: ...

    def with_scope(self, scope: Scope) -> Translator: ...

    def require_kind(self, kind: FunctionKind, node: exp.Expr) -> None: ...


type SpecialForm = Callable[[Translator, Any], TypedSql]
type Translate = Callable[[Call], TypedSql]


@dataclass(frozen=True)
class Function:
    translate: Translate
    kind: FunctionKind


FUNCTIONS: dict[str, Function] = {}
"""By name in lower case. The modules in `functions` fill it when they are imported."""

SPECIAL_FORMS: dict[str | type[exp.Expr], SpecialForm] = {}
"""Functions, by name, and other syntax, by node class, whose arguments are not all ordinary expressions."""


def register_special_form(*keys: str | type[exp.Expr]) -> Callable[[SpecialForm], SpecialForm]:
    """Return a decorator for a function that receives the translator and the untranslated node."""

    def add_special_form(translate: SpecialForm) -> SpecialForm:
        SPECIAL_FORMS.update(dict.fromkeys(keys, translate))
        return translate

    return add_special_form


def register(*names: str, kind: FunctionKind = "scalar") -> Callable[[Translate], Translate]:
    """Return a decorator that puts `names` on the allowlist."""

    def add_function(translate: Translate) -> Translate:
        FUNCTIONS.update(dict.fromkeys(names, Function(translate, kind)))
        return translate

    return add_function


def register_template(
    names: str, parameters: Sequence[DataType | None], result: DataType, template: str
) -> None:
    """Put a scalar function on the allowlist whose translation is one format string.

    Args:
        names: Its names, separated by spaces.
        template: DuckDB SQL, in which `{0}` is the first argument.
    """

    @register(*names.split())
    def translate_template(call: Call) -> TypedSql:
        return TypedSql(template.format(*call.coerce_arguments(*parameters)), result)
