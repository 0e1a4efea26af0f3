"""The rules that a sample must satisfy. These models also validate rules that are written in Python."""

from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stratagem.spec.base import OneOrMany, Spec, Sql, with_yaml_types
from stratagem.spec.source import FormatSpec

MAX_RULES = 1000


def _parse_share(value: Any) -> float:
    text = str(value).strip()
    try:
        share = float(Decimal(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except InvalidOperation:
        raise ValueError(f"`{text}` is not a share. Write it like `0.3` or `30%`.") from None
    if 0 <= share <= 1:
        return share
    if 1 < share <= 100 and not text.endswith("%"):
        raise ValueError(f"a share is at most 1. Write `{text}%` or `{share / 100:g}`.")
    raise ValueError(f"a share lies between 0% and 100%, and `{text}` does not.")


def _parse_share_or_keyword(value: Any) -> Any:
    if value in ("equal", "reference"):
        return value
    if isinstance(value, str) and value.isalpha():
        raise ValueError(f"`{value}` is not a share. Write `0.3`, `30%`, `equal` or `reference`.")
    return _parse_share(value)


def _parse_count(value: Any) -> int:
    if (digits := str(value).removesuffix(".0")).isdecimal():
        return int(digits)
    raise ValueError(f"`{value}` is not a number of rows. Write a whole number, 0 or more.")


def _parse_size(value: Any) -> int:
    if size := _parse_count(value):
        return size
    raise ValueError("a sample has at least 1 row. Omit `size` for the largest that the rules allow.")


_SHARE_SCHEMA = with_yaml_types("share", "number", "string")

Share = Annotated[float, BeforeValidator(_parse_share), _SHARE_SCHEMA]
"""A fraction, written as `0.3` or `30%`."""

Count = Annotated[int, BeforeValidator(_parse_count)]


class TargetSpec(Spec):
    """The required size of a segment in the sample."""

    share: (
        Annotated[
            float | Literal["equal", "reference"], BeforeValidator(_parse_share_or_keyword), _SHARE_SCHEMA
        ]
        | None
    ) = None
    """The segment's share of the sample: `0.3` or `30%`, `equal` for all values of `each`, or `reference`."""
    min_share: Share | None = None
    """The minimum share of the sample."""
    max_share: Share | None = None
    """The maximum share of the sample."""
    count: Count | None = None
    """The segment's number of rows."""
    min_count: Count | None = None
    """The minimum number of rows. With `each`, a segment that has fewer keeps all of its rows."""
    max_count: Count | None = None
    """The maximum number of rows."""

    @property
    def targets(self) -> dict[str, Any]:
        """The targets that are set, by name."""
        return {name: value for name in TargetSpec.model_fields if (value := getattr(self, name)) is not None}


class RuleSpec(TargetSpec):
    name: str | None = None
    """The rule's name in reports."""
    where: Sql | None = None
    """The condition that selects the segment's rows. Null counts as false."""
    each: OneOrMany[str] = ()
    """Creates one segment for each distinct value of these columns, including null."""

    @model_validator(mode="after")
    def _validate_rule(self) -> Self:
        if self.where is None and not self.each:
            raise ValueError("a rule needs `where` or `each`. To limit the whole sample, use `size`.")
        if not self.targets:
            target_names = ", ".join(f"`{name}`" for name in TargetSpec.model_fields)
            raise ValueError(f"a rule needs a target. Add one of {target_names}.")
        if self.share == "equal" and not self.each:
            raise ValueError("`share: equal` compares the values of a column. Name it with `each`.")
        return self


class StratifySpec(Spec):
    rules: tuple[RuleSpec, ...] = Field(default=(), max_length=MAX_RULES)
    """The rules to satisfy. The result is the largest sample that satisfies all of them."""
    size: Annotated[int, BeforeValidator(_parse_size)] | None = None
    """The maximum number of rows in the sample."""
    margin: Share = 0.0
    """The relative tolerance of every rule's target. It is used only to increase the sample size."""
    reference: str | None = None
    """The source that `share: reference` copies from."""
    seed: int = 0
    """The random seed. A different seed gives a different sample with the same counts."""

    @property
    def is_sampled(self) -> bool:
        """Whether a rule or a size is set, so that rows may be dropped."""
        return bool(self.rules) or self.size is not None

    @model_validator(mode="after")
    def _validate_reference(self) -> Self:
        if self.reference is None and any(rule.share == "reference" for rule in self.rules):
            raise ValueError("`share: reference` needs a table to copy from. Name it with `reference`.")
        return self


class FileBlock(StratifySpec, FormatSpec):
    """A `stratify` block, with the format options of the files that it is applied to."""


class RulesFile(FileBlock):
    """A `stratify` block, either at the top level or under `stratify` as in an experiment."""

    stratify: FileBlock | None = None
    """The same keys may be nested here instead, as in an experiment."""

    @property
    def block(self) -> FileBlock:
        """The effective block. Top-level format options override nested ones."""
        format_options = {
            key: getattr(self, key) for key in self.model_fields_set & FormatSpec.model_fields.keys()
        }
        return self.stratify.model_copy(update=format_options) if self.stratify else self

    @model_validator(mode="after")
    def _validate_single_block(self) -> Self:
        if self.stratify and (top_level_keys := self.model_fields_set & StratifySpec.model_fields.keys()):
            raise ValueError(f"`{min(top_level_keys)}` is outside `stratify`. Indent it under that key.")
        if not self.block.is_sampled:
            raise ValueError("no setting restricts the sample. Add `rules` or a `size`.")
        return self
