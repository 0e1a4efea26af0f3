"""The options that a user gives to `init`, and the error that requests a missing one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from stratagem.errors import InputError, transform_issues
from stratagem.spec.source import FormatSpec

type HintName = Literal["user", "time", "time_format", "label", "horizon"]
NO_USER = "none"
"""The `--user` value which declares that the labelled rows are independent and have no user."""


@dataclass(frozen=True)
class InitHints:
    """The options of `init`."""

    user: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    """Candidate column names. As with `user`, each source uses the first one that it has."""
    time_format: str | None = None
    label: str | None = None
    horizon: str | None = None
    timezone: str = "UTC"
    format_spec: FormatSpec = field(default_factory=FormatSpec)

    def with_answer(self, hint_name: HintName, answer: str) -> Self:
        """Return a copy with `answer` appended to the hint if it is a tuple, or else assigned to it."""
        current_value = getattr(self, hint_name)
        new_value: Any = (*current_value, answer) if isinstance(current_value, tuple) else answer
        return replace(self, **{str(hint_name): new_value})


class MissingHintError(InputError):
    """A setting cannot be inferred. A terminal prompts for it; otherwise the message names its option.

    Attributes:
        hint_name: The missing field of `InitHints`.
        finding: A sentence that explains why it cannot be inferred.
        question: The prompt.
        choices: Suggested answers, most likely first.
    """

    def __init__(self, hint_name: HintName, finding: str, question: str, choices: Sequence[str] = ()) -> None:
        self.hint_name = hint_name
        self.finding = finding
        self.question = question
        self.choices = list(choices)
        choice_list = f": {', '.join(f'`{choice}`' for choice in choices)}" if choices else ""
        super().__init__(f"{finding} {question} Say it with {to_cli_flag(hint_name)}{choice_list}.")


def to_cli_flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


@contextmanager
def rewrite_errors_for_cli() -> Iterator[None]:
    """Make the block's errors name command-line options, since the YAML file does not exist yet."""
    with transform_issues(lambda issue: replace(issue.with_cli_options(), key=())):
        yield
