"""Loads a YAML file into a spec, and records each key's line number for use in error messages."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader, ReaderError

from stratagem.errors import (
    InputError,
    IssueCollector,
    KeyPath,
    ValidationIssue,
    prefix_issue_keys,
    transform_issues,
)
from stratagem.spec.keys import has_key_path, parse_key_path, set_nested_value, to_dotted_path
from stratagem.spec.validation import validate_spec

OVERRIDE_LOCATION = "--set"
"""The location that is reported for an issue in an overridden value."""

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
"""Maximum number of values in a file, after its aliases are expanded."""


class _YamlConstructor(SafeConstructor):
    """Keeps dates as strings, so that spec validation can report the line of one such as 2024-02-30."""


_YamlConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class SourceMap(BaseModel):
    """The location of each setting of a file.

    Attributes:
        file: The file name to show in messages.
        lines: One-based line numbers, by dotted key path.
        overridden: Dotted key paths whose values come from overrides instead of the file.
    """

    file: str
    lines: dict[str, int] = {}
    overridden: tuple[str, ...] = ()

    @contextmanager
    def locate_issues(self, *key: str | int) -> Iterator[None]:
        """Prepend `key` to each issue that the block raises, and add the issue's file and line."""
        with transform_issues(self._add_location), prefix_issue_keys(*key):
            yield

    def _add_location(self, issue: ValidationIssue) -> ValidationIssue:
        paths = [to_dotted_path(issue.key[:depth]) for depth in range(len(issue.key), 0, -1)]
        if any(path in self.overridden for path in paths):
            return replace(issue, place=OVERRIDE_LOCATION)
        line = next((self.lines[path] for path in paths if path in self.lines), 1)
        return replace(issue, place=f"{self.file}:{line}")


class Document[S: BaseModel](SourceMap):
    """A validated spec and the source map of its file."""

    spec: S
    variables: list[tuple[KeyPath, str]] = []
    """Key path and unexpanded text of each value that refers to an environment variable."""

    @classmethod
    def load(cls, path: Path, model: type[S], display_name: str | None = None) -> Document[S]:
        """Parse a YAML file, expand its environment variables and validate it.

        Args:
            path: The file to read.
            model: The spec class to validate against.
            display_name: The file name to show in messages. Defaults to `path`.

        Raises:
            InputError: The file is missing or invalid, or an environment variable is not set.
        """
        file = display_name or str(path)
        block, lines = _parse_yaml_file(path, file)
        with SourceMap(file=file, lines=lines).locate_issues():
            issues = IssueCollector()
            variables: list[tuple[KeyPath, str]] = []
            block = _expand_variables(block, (), issues, variables)
            issues.raise_if_any()
            spec = validate_spec(model, block)
        # Deployment settings may contain a literal password. The dump omits them, so `variables` does too.
        dumped = spec.model_dump(mode="json", exclude_unset=True) if variables else {}
        return cls(
            file=file,
            lines=lines,
            spec=spec,
            variables=[variable for variable in variables if has_key_path(dumped, variable[0])],
        )

    def dump_unexpanded(self, **options: Any) -> dict[str, Any]:
        """Return the spec as JSON data with `${NAME}` references unexpanded, since their values may be secret.

        Args:
            **options: Keyword arguments for `model_dump`.
        """
        block = self.spec.model_dump(mode="json", **options)
        for key, text in self.variables:
            if not any(
                f"{to_dotted_path(key)}.".startswith(f"{path}.") for path in self.overridden
            ) and has_key_path(block, key):
                set_nested_value(block, key, text)
        return block

    def with_overrides(self, values: Mapping[str, Any]) -> Self:
        """Return a revalidated copy with `values` set at paths such as `tune.trials` or `stratify.rules[0].share`."""
        if not values:
            return self
        values_by_key = {parse_key_path(path): value for path, value in values.items()}
        document = self.model_copy(
            update={"overridden": (*self.overridden, *map(to_dotted_path, values_by_key))}
        )
        block = self.spec.model_dump(mode="json", exclude_unset=True)
        with document.locate_issues():
            for key, value in values_by_key.items():
                # If the file omits the enclosing block, the override is merged into that block's default.
                if isinstance(default := getattr(self.spec, top_level_key := str(key[0]), None), BaseModel):
                    block.setdefault(top_level_key, default.model_dump(mode="json", exclude_unset=True))
                set_nested_value(block, key, value)
            return document.model_copy(update={"spec": validate_spec(type(self.spec), block)})


def parse_value(text: str) -> Any:
    """Return `text` parsed as YAML, or `text` itself if it is not valid YAML."""
    try:
        return _create_yaml_parser().load(text)
    except YAMLError, ValueError, TypeError:
        return text


def read_yaml_text(path: Path) -> str:
    """Return the text of a UTF-8 or UTF-16 file. Raise `ReaderError` for any other encoding."""
    return str(Reader(path.read_bytes()).buffer).strip("\ufeff\0")


def _create_yaml_parser() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _YamlConstructor
    return yaml


def _parse_yaml_file(path: Path, file: str) -> tuple[Any, dict[str, int]]:
    """Return the data in `path`, and line numbers by dotted key path. Messages call the file `file`."""

    def build_error(message: str, line: int = 1) -> InputError:
        return InputError(ValidationIssue(message, place=f"{file}:{line}"))

    if not path.is_file():
        raise InputError(f"There is no file {file}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise build_error(f"the file is larger than {MAX_BYTES:,} bytes. Check the path.")
    yaml, lines = _create_yaml_parser(), {}
    try:
        root = yaml.compose(text := read_yaml_text(path))
        if not isinstance(root, MappingNode):
            raise build_error("expected lines of `key: value`.")
        for count, (key, line, node) in enumerate(_walk_nodes(root, ())):
            if count > MAX_VALUES:
                raise build_error(f"the file holds over {MAX_VALUES:,} values once its aliases are expanded.")
            # An empty cohort selects all users. Any other empty value would silently mean the default.
            if str(node.tag).endswith(":null") and not node.value and key[:-1] != ("cohorts",):
                # Do not quote the key: it may be the part of a password that follows a comma.
                if "://" in "".join(text.splitlines()[line - 1 : line]):
                    raise build_error("a key has no value. If a URL holds a comma, put it in quotes.", line)
                raise build_error(
                    f"`{to_dotted_path(key)}` has no value. Give it one, or remove the line.", line
                )
            lines[to_dotted_path(key)] = line
        return yaml.constructor.construct_document(root), lines
    except MarkedYAMLError as error:
        raise build_error(_describe_syntax_error(error), error.problem_mark.line + 1) from None
    except ReaderError:
        raise build_error(
            "this is not plain UTF-8 text. Save the file as UTF-8, with no control characters."
        ) from None
    except (ValueError, TypeError) as error:
        raise build_error(f"a value cannot be read as YAML: {error}. Put quotes around it.") from None
    except RecursionError:
        raise build_error("the file nests too deeply, or an alias refers to itself.") from None


def _describe_syntax_error(error: MarkedYAMLError) -> str:
    if duplicate := re.match(r'found duplicate key "(.*?)"', error.problem):
        return f"the key `{duplicate[1]}` is given twice. Keep one."
    context = (
        f" (in the construct that starts on line {error.context_mark.line + 1})" if error.context_mark else ""
    )
    return (
        f"{error.problem}{context}. Indent with spaces, close every bracket, "
        "use no non-breaking spaces, and put quotes around text that holds any of : , # { } [ ] * !"
    )


def _walk_nodes(node: Node, key: KeyPath) -> Iterator[tuple[KeyPath, int, Node]]:
    """Yield the key path, one-based line number and node of each descendant of `node`."""
    if isinstance(node, MappingNode):
        children = [(str(name.value), name, child) for name, child in node.value]
    elif isinstance(node, SequenceNode):
        children = [(str(index), child, child) for index, child in enumerate(node.value)]
    else:
        return
    for part, start_node, child in children:
        yield (*key, part), start_node.start_mark.line + 1, child
        yield from _walk_nodes(child, (*key, part))


def _expand_variables(
    value: Any, key: KeyPath, issues: IssueCollector, variables: list[tuple[KeyPath, str]]
) -> Any:
    """Return `value` with `${NAME}` and `${NAME:-default}` expanded. `$${` is an escape for `${`.

    Args:
        value: Parsed YAML data.
        key: Key path of `value`.
        issues: Receives an issue for each unset variable that has no default.
        variables: Receives the key path and original text of each expanded string.
    """

    def substitute_variable(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if name not in os.environ and default is None:
            issues.add_issue(f"the environment variable {name} is not set. Set it: export {name}=...", *key)
        return os.environ.get(name, default or "")

    if isinstance(value, dict):
        return {
            name: _expand_variables(child, (*key, name), issues, variables) for name, child in value.items()
        }
    if isinstance(value, list):
        return [
            _expand_variables(child, (*key, index), issues, variables) for index, child in enumerate(value)
        ]
    if not (isinstance(value, str) and "${" in value):
        return value
    variables.append((key, value))
    return re.sub(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}", substitute_variable, value)
