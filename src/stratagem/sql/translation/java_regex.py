"""Converts the Java regular expressions that mean the same in RE2, which DuckDB uses, and refuses the others."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from stratagem.sql.translation.values import UnsupportedSqlError

type Ranges = list[tuple[int, int]]
"""A set of characters, as pairs of a first and a last code point."""

LINE_TERMINATORS = "\n\r\x85\u2028\u2029"
MAX_GROUP_NUMBER = 9
"""The last group that DuckDB can extract, or insert in a replacement."""

_MAX_PATTERN_SIZE = 1000
"""RE2's limit on the product of nested repetition counts."""
_MAX_PATTERN_LENGTH = 5000
_MAX_GROUP_DEPTH = 50
_END_MARKER = "$"
_JAVA_END = rf"(?=(?:\r\n|[{LINE_TERMINATORS}])?\z)(?!(?<=\r)\n)"
_SURROGATES = range(0xD800, 0xE000)
_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
# Each pair of characters is the first and the last of a range.
_CLASS_ESCAPES = {"d": "09", "w": "09AZ__az", "s": "\t\r  "}
_POSIX_CLASSES = {
    "Alpha": "AZaz",
    "Alnum": "09AZaz",
    "ASCII": "\0\x7f",
    "Blank": "\t\t  ",
    "Cntrl": "\0\x1f\x7f\x7f",
    "Digit": "09",
    "Graph": "!~",
    "Lower": "az",
    "Print": " ~",
    "Punct": "!/:@[`{~",
    "Space": "\t\r  ",
    "Upper": "AZ",
    "XDigit": "09AFaf",
}


@dataclass(frozen=True)
class Regex:
    """A converted pattern.

    Attributes:
        re2: Means the same as the original, except that its `$` does not match before a final line terminator.
        python: Means the same as the original on any text.
        has_end_anchor: Whether the original has a `$`.
        is_start_anchored: Whether it can match only at the start of the text.
    """

    re2: str
    python: str
    group_count: int
    has_end_anchor: bool
    is_start_anchored: bool
    can_match_empty: bool


@dataclass(frozen=True)
class _Fragment:
    pattern: str
    can_match_empty: bool = False
    is_start_anchored: bool = False
    repetition_count: int = 1


@lru_cache(maxsize=1024)
def convert_pattern(pattern: str) -> Regex:
    """Return the conversion of the Java regular expression `pattern`.

    Raises:
        UnsupportedSqlError: It is invalid, RE2 has no equivalent, or its meaning depends on the Java version,
            as that of a word boundary or a Unicode category does.
    """
    parser = _PatternParser(pattern)
    fragment = parser.parse()
    return Regex(
        re2=fragment.pattern.replace(_END_MARKER, r"\z"),
        python=fragment.pattern.replace(_END_MARKER, _JAVA_END),
        group_count=parser.group_count,
        has_end_anchor=_END_MARKER in fragment.pattern,
        is_start_anchored=fragment.is_start_anchored,
        can_match_empty=fragment.can_match_empty,
    )


def convert_replacement(replacement: str, group_count: int) -> str:
    """Return Java's `replacement` for a pattern with `group_count` groups, in RE2's syntax.

    Raises:
        UnsupportedSqlError: It is invalid, or refers to a group by name or after `MAX_GROUP_NUMBER`.
    """

    def convert_token(token: re.Match[str]) -> str:
        if token["escaped"]:
            return token["escaped"].replace("\\", "\\\\")
        if token["group"] and int(token["group"]) <= group_count <= MAX_GROUP_NUMBER:
            return f"\\{token['group']}"
        raise UnsupportedSqlError(f"the replacement `{replacement}`")

    # Java reads further digits for as long as they give the number of a group, as those of `$01` do.
    return re.sub(r"(?s)\\(?P<escaped>.)|\$(?P<group>[1-9]|0(?![0-9]))|[\\$]", convert_token, replacement)


class _PatternParser:
    """A recursive descent parser. Its output has no flags, and escapes all punctuation that is literal."""

    def __init__(self, pattern: str) -> None:
        self.group_count = 0
        self._pattern, self._index, self._depth = pattern, 0, 0
        self._flags: set[str] = set()

    def parse(self) -> _Fragment:
        self._require(len(self._pattern) <= _MAX_PATTERN_LENGTH)
        fragment = self._parse_alternatives()
        self._require(self._index == len(self._pattern))
        return fragment

    def _parse_alternatives(self) -> _Fragment:
        branches = [self._parse_sequence()]
        while self._accept(r"\|"):
            branches.append(self._parse_sequence())
        return _Fragment(
            "|".join(branch.pattern for branch in branches),
            any(branch.can_match_empty for branch in branches),
            all(branch.is_start_anchored for branch in branches),
            max(branch.repetition_count for branch in branches),
        )

    def _parse_sequence(self) -> _Fragment:
        items = []
        while self._pattern[self._index : self._index + 1] not in ("", "|", ")"):
            if flags := self._accept(r"\(\?([is]+)\)"):
                self._flags = self._flags | set(flags[1])
            elif anchor := self._accept(r"\^|\\A|\$|\\Z|\\z"):
                is_start = anchor[0] in ("^", r"\A")
                pattern = r"\A" if is_start else r"\z" if anchor[0] == r"\z" else _END_MARKER
                items.append(_Fragment(pattern, can_match_empty=True, is_start_anchored=is_start))
            elif quoted := self._accept(r"\\Q(.+?)\\E"):
                self._require("\\" not in quoted[1])
                items += [self._build_class(_to_ranges(character)) for character in quoted[1]]
            else:
                items.append(self._parse_repetition())
        return _Fragment(
            "".join(item.pattern for item in items),
            all(item.can_match_empty for item in items),
            any(item.is_start_anchored for item in items[:1]),
            max((item.repetition_count for item in items), default=1),
        )

    def _parse_repetition(self) -> _Fragment:
        first_inner_group = self.group_count + (2 if self._peek(r"\((?!\?:|\?[is])") else 1)
        atom = self._parse_atom()
        if not (
            quantifier := self._accept(r"(?:([?*+])|\{(0|[1-9][0-9]{0,3})(?:,([1-9][0-9]{0,3})?)?\})\??")
        ):
            return atom
        symbol, minimum, maximum = quantifier.groups()
        if symbol != "?":
            # The libraries disagree on iterations that match nothing, and on groups that an abandoned one has set.
            self._require(not atom.can_match_empty and self.group_count < first_inner_group)
        self._require(not maximum or int(minimum) <= int(maximum))
        repetition_count = atom.repetition_count * max(int(maximum or minimum or 1), 1)
        self._require(repetition_count <= _MAX_PATTERN_SIZE)
        can_match_empty = atom.can_match_empty or symbol in ("?", "*") or minimum == "0"
        return _Fragment(atom.pattern + quantifier[0], can_match_empty, repetition_count=repetition_count)

    def _parse_atom(self) -> _Fragment:
        if opening := self._accept(r"\((?:\?([is]*):)?"):
            self._require(self._depth < _MAX_GROUP_DEPTH)
            is_capturing, outer_flags = opening[0] == "(", self._flags
            self.group_count += is_capturing
            self._flags, self._depth = outer_flags | set(opening[1] or ""), self._depth + 1
            body = self._parse_alternatives()
            self._flags, self._depth = outer_flags, self._depth - 1
            self._require(self._accept(r"\)"))
            pattern = f"({'' if is_capturing else '?:'}{body.pattern})"
            return _Fragment(pattern, body.can_match_empty, body.is_start_anchored, body.repetition_count)
        if self._accept(r"\."):
            terminators = "" if "s" in self._flags else LINE_TERMINATORS
            return self._build_class(_to_ranges(terminators), is_negated=True)
        if opening := self._accept(r"\[(\^?)"):
            return self._build_class(self._parse_class_items(), is_negated=bool(opening[1]))
        self._require(not self._peek(r"[?*+{]"))
        return self._build_class(self._parse_named_class() or _to_ranges(chr(self._parse_character())))

    def _parse_class_items(self) -> Ranges:
        ranges: Ranges = []
        while not (ranges and self._accept(r"\]")):
            self._require(not self._peek(r"[\[\]]|&&"))
            if named_ranges := self._parse_named_class():
                ranges += named_ranges
                continue
            first = last = self._parse_character()
            if self._accept(r"-(?![\[\]])"):
                last = self._parse_character()
            # Java can match half of a surrogate pair with a range that includes it.
            self._require(first <= last and not first < _SURROGATES.start < last)
            ranges.append((first, last))
        return ranges

    def _parse_named_class(self) -> Ranges | None:
        if escape := self._accept(r"\\([dwsDWS])"):
            bounds = _CLASS_ESCAPES[escape[1].lower()]
        elif escape := self._accept(rf"\\([pP])\{{({'|'.join(_POSIX_CLASSES)})\}}"):
            self._require("i" not in self._flags)
            bounds = _POSIX_CLASSES[escape[2]]
        else:
            return None
        ranges = [(ord(first), ord(last)) for first, last in zip(bounds[::2], bounds[1::2], strict=True)]
        return _complement(ranges) if escape[1].isupper() else ranges

    def _parse_character(self) -> int:
        if escape := self._accept(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|x\{([0-9a-fA-F]{1,5})\})"):
            code_point = int(escape[1] or escape[2] or escape[3], 16)
        elif escape := self._accept(r"\\([tnrfae])"):
            code_point = ord(_CONTROL_ESCAPES[escape[1]])
        elif literal := self._accept(r"\\[^0-9A-Za-z]|[^\\]"):
            code_point = ord(literal[0][-1])
        else:
            raise self._build_error()
        self._require(code_point not in _SURROGATES)
        return code_point

    def _build_class(self, ranges: Ranges, *, is_negated: bool = False) -> _Fragment:
        if "i" in self._flags:
            # Java ignores the case of ASCII letters only. RE2's own flag would equate `k` and the Kelvin sign.
            letters = (chr(code) for first, last in ranges for code in range(first, min(last, ord("z")) + 1))
            ranges = ranges + _to_ranges(letter.swapcase() for letter in letters if letter.isalpha())
        items = [
            _escape(first) if first == last else f"{_escape(first)}-{_escape(last)}"
            for first, last in (_complement(ranges) if is_negated else ranges)
        ]
        self._require(items)
        is_character = not is_negated and len(ranges) == 1 and ranges[0][0] == ranges[0][1]
        return _Fragment(items[0] if is_character else f"[{''.join(items)}]")

    def _peek(self, token_pattern: str) -> re.Match[str] | None:
        return re.compile(token_pattern, re.DOTALL).match(self._pattern, self._index)

    def _accept(self, token_pattern: str) -> re.Match[str] | None:
        if token := self._peek(token_pattern):
            self._index = token.end()
        return token

    def _require(self, condition: object) -> None:
        if not condition:
            raise self._build_error()

    def _build_error(self) -> UnsupportedSqlError:
        return UnsupportedSqlError(f"the regular expression `{self._pattern}`")


def _to_ranges(characters: Iterable[str]) -> Ranges:
    return [(ord(character), ord(character)) for character in characters]


def _complement(ranges: Ranges) -> Ranges:
    gaps, start = [], 0
    for first, last in [*sorted(ranges), (sys.maxunicode + 1, sys.maxunicode + 1)]:
        if start < first:
            gaps.append((start, first - 1))
        start = max(start, last + 1)
    # SQL text cannot hold a surrogate, so no range may start or end with one.
    bounds = (
        (
            _SURROGATES.stop if first in _SURROGATES else first,
            _SURROGATES.start - 1 if last in _SURROGATES else last,
        )
        for first, last in gaps
    )
    return [(first, last) for first, last in bounds if first <= last]


def _escape(code_point: int) -> str:
    character = chr(code_point)
    return character if code_point > 0xFF or character.isalnum() else f"\\x{code_point:02x}"
