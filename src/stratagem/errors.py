"""The package's exceptions, and the structured messages that describe invalid input.

A message is a string or a template string. A template string may interpolate `PrivateText` and
`SettingText`, which render differently for each audience:

    raise InputError(t"a binary label has two values, not {PrivateText(values)}.", key=("task",))
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from string.templatelib import Template, convert
from typing import Any, Self

type KeyPath = tuple[str | int, ...]


def format_key_path(key: KeyPath) -> str:
    """Return `key` in dotted notation, such as `stratify.rules[0].share`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).removeprefix(".")


@dataclass(frozen=True)
class PrivateText:
    """A message part that quotes user ids or values, and is redacted in stored records."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class SettingText:
    """A message part that names a setting, in YAML syntax and as the equivalent command-line option."""

    yaml: str
    cli: str

    def __str__(self) -> str:
        return self.yaml


type MessagePart = str | PrivateText | SettingText


def _split_message(message: str | Template) -> Iterator[MessagePart]:
    """Yield the parts of `message`, flattening nested templates and formatting other values as an f-string does."""
    for item in [message] if isinstance(message, str) else message:
        if isinstance(item, str):
            yield item
        elif isinstance(item.value, Template):
            yield from _split_message(item.value)
        elif isinstance(item.value, PrivateText | SettingText):
            yield item.value
        else:
            yield format(convert(item.value, item.conversion), item.format_spec)


@dataclass(frozen=True, init=False)
class ValidationIssue:
    """One problem in the input.

    Attributes:
        parts: The parts of the message. The constructor also accepts a string or a template string.
        key: Path of the invalid setting, such as `("rules", 1, "where")`.
        place: File and line of the setting, or None until they are known.
    """

    parts: tuple[MessagePart, ...]
    key: KeyPath
    place: str | None

    def __init__(
        self, parts: str | Template | tuple[MessagePart, ...], key: KeyPath = (), place: str | None = None
    ) -> None:
        object.__setattr__(self, "parts", parts if isinstance(parts, tuple) else tuple(_split_message(parts)))
        object.__setattr__(self, "key", key)
        object.__setattr__(self, "place", place)

    def __str__(self) -> str:
        return self.format_location() + self.message

    @property
    def message(self) -> str:
        """The message, with settings in YAML syntax and private text included."""
        return "".join(map(str, self.parts))

    def format_location(self) -> str:
        """Return the prefix that precedes the message, such as `a.yaml:9  label: `, or an empty string."""
        location = "  ".join(filter(None, [self.place, format_key_path(self.key)]))
        return f"{location}: " if location else ""

    def to_dict(self) -> dict[str, Any]:
        """Return the representation that `--json` prints."""
        return {"message": self.message, "key": self.key, "place": self.place}

    def with_cli_options(self) -> Self:
        """Return a copy whose message names command-line options instead of YAML settings."""
        parts = (part.cli if isinstance(part, SettingText) else part for part in self.parts)
        return replace(self, parts=tuple(parts))

    def without_private_text(self) -> Self:
        """Return a copy in which each `PrivateText` is redacted."""
        parts = ("(redacted)" if isinstance(part, PrivateText) else part for part in self.parts)
        return replace(self, parts=tuple(parts))


class InputError(Exception):
    """The input is invalid, so a retry cannot succeed until it changes.

    Args:
        *issues: The problems, each a message or a `ValidationIssue`.
        key: Path of the invalid setting, for the issues that are given as messages.

    Attributes:
        mistakes: One `ValidationIssue` for each problem.
    """

    def __init__(self, *issues: str | Template | ValidationIssue, key: KeyPath = ()) -> None:
        self.mistakes = [
            issue if isinstance(issue, ValidationIssue) else ValidationIssue(issue, key) for issue in issues
        ]
        super().__init__(*self.mistakes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))

    def format_redacted(self) -> str:
        """Return the message without its `PrivateText` parts, for records that `forget` does not erase."""
        return "\n".join(str(issue.without_private_text()) for issue in self.mistakes)


class ConflictError(InputError):
    """No sample satisfies all the rules."""


class ExecutorError(InputError):
    """Spark's executors lack a dependency or access to a file. The definitions may be valid."""


class NotComparableError(InputError):
    """Two models cannot be evaluated on the same examples without bias."""


class EngineError(Exception):
    """Spark or the store failed, independently of the model and its parameters. A retry may succeed."""


class SparkRequiredError(Exception):
    """The local engine cannot do some work, which `engine: auto` then repeats on Spark. The message says why."""


class UnsupportedByEngineError(InputError):
    """Some work needs Spark, which `engine: local` rules out. The definition itself may be valid."""


class SourceBehindError(InputError):
    """A source's rows for a day have not arrived. Unlike other input errors, a later retry may succeed."""


class UnreachableError(InputError):
    """A server does not respond. Its address may be wrong, or it may be restarting."""


@contextmanager
def transform_issues(transform: Callable[[ValidationIssue], ValidationIssue]) -> Iterator[None]:
    """Apply `transform` to each issue that the block raises and whose `place` is not yet set."""
    try:
        yield
    except InputError as error:
        error.mistakes = [issue if issue.place else transform(issue) for issue in error.mistakes]
        raise


def prefix_issue_keys(*key: str | int) -> AbstractContextManager[None]:
    """Prepend `key` to the key path of each issue that the block raises."""
    return transform_issues(lambda issue: replace(issue, key=(*key, *issue.key)))


class IssueCollector:
    """Collects the issues of several checks, so that one error reports all of them."""

    def __init__(self) -> None:
        self.issues: list[ValidationIssue] = []

    def add_issue(self, message: str | Template, *key: str | int) -> None:
        """Record `message` as an issue of the setting at `key`."""
        self.issues.append(ValidationIssue(message, key))

    @contextmanager
    def collect_issues(self, *key: str | int) -> Iterator[None]:
        """Suppress an `InputError` from the block and record its issues, with `key` prepended to their keys."""
        try:
            with prefix_issue_keys(*key):
                yield
        except InputError as error:
            self.issues += error.mistakes

    def raise_if_any(self) -> None:
        """Raise an `InputError` with the distinct issues, if there are any."""
        if self.issues:
            raise InputError(*dict.fromkeys(self.issues))


def format_unknown_name(
    kind: str, name: str, known_names: Iterable[str], *, list_choices: bool = True
) -> str:
    """Return the message for an undefined name, such as: no column `contry`. Did you mean `country`?

    Args:
        kind: Noun for what `name` refers to, such as "column".
        name: The undefined name.
        known_names: The defined names. The closest is suggested.
        list_choices: Whether to list `known_names` if none is close.
    """
    names_by_lowercase = {known_name.lower(): known_name for known_name in known_names}
    if matches := get_close_matches(name.lower(), names_by_lowercase, n=1):
        return f"no {kind} `{name}`. Did you mean `{names_by_lowercase[matches[0]]}`?"
    if not list_choices:
        return f"no {kind} `{name}`."
    choices = ", ".join(f"`{known_name}`" for known_name in names_by_lowercase.values())
    return f"no {kind} `{name}`. " + (f"Choose from {choices}." if choices else "Define one first.")


# Most of these errors arrive as text inside another library's exception, some from a JVM, so only their
# text identifies them.
_REMEDY_BY_PATTERN = {
    r"No space left on device|database or disk is full|Disk quota exceeded": (
        "A disk is full. Free some space, as with `stratagem prune`"
    ),
    r"Out of Memory Error": (
        "The local engine ran out of memory. Raise STRATAGEM_MEMORY_LIMIT, or set `engine: spark`"
    ),
    r"psycopg2?\.(OperationalError|InterfaceError|errors\.(\w+Shutdown|CannotConnectNow))": (
        "The database was lost. Wait until it is back"
    ),
    r"API request to \S+ failed with (timeout )?exception": (
        "The MLflow server does not answer. Wait until it is back"
    ),
    r"StatusCode\.UNAVAILABLE|RETRIES_EXCEEDED": "The Spark server does not answer. Wait until it is back",
}


def describe_transient_error(error: BaseException) -> str | None:
    """Return the cause and remedy of a known infrastructure failure, or None for any other `error`."""
    chain_text = "\n".join(
        f"{type(cause).__module__}.{type(cause).__name__}: {cause}" for cause in _iter_error_chain(error)
    )
    for pattern, remedy in _REMEDY_BY_PATTERN.items():
        if re.search(pattern, chain_text):
            return f"{remedy}, then try again. What had finished is kept."
    return None


def is_interruption(error: BaseException) -> bool:
    """Return whether Ctrl-C caused `error`. Libraries often raise their own exception while handling it."""
    return any(isinstance(cause, KeyboardInterrupt) for cause in _iter_error_chain(error))


def _iter_error_chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__
