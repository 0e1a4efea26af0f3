"""Tests of structured error messages."""

import pickle

import pytest

from stratagem.errors import InputError, IssueCollector, PrivateText, SettingText, ValidationIssue

ENCODING = SettingText("`csv: {encoding: cp1252}`", "`--encoding cp1252`")


def test_template_values_are_formatted_as_in_an_f_string():
    detail = t"{0.25:.0%} of {1234:,} rows"
    assert ValidationIssue(t"{'plan'!r} is null in {detail}").message == "'plan' is null in 25% of 1,234 rows"


def test_only_private_parts_are_redacted():
    error = InputError(t"2 of the ids are {PrivateText('2')}.", key=("user",))
    assert str(error) == "user: 2 of the ids are 2."
    assert error.format_redacted() == "user: 2 of the ids are (redacted)."


def test_collected_issues_are_still_redacted():
    collector = IssueCollector()
    with collector.collect_issues("label"):
        raise InputError(t"has {PrivateText('ann')}")
    with pytest.raises(InputError) as exc_info:
        collector.raise_if_any()
    assert exc_info.value.format_redacted() == "label: has (redacted)"


def test_only_setting_parts_are_rendered_as_cli_options():
    issue = ValidationIssue(t"The file contains {ENCODING.yaml}. Add {ENCODING}.")
    assert issue.message == "The file contains `csv: {encoding: cp1252}`. Add `csv: {encoding: cp1252}`."
    assert (
        issue.with_cli_options().message
        == "The file contains `csv: {encoding: cp1252}`. Add `--encoding cp1252`."
    )


def test_pickled_error_keeps_its_parts_key_and_place():
    error = InputError(ValidationIssue(t"{PrivateText('ann')}: add {ENCODING}", ("path",), "a.yaml:3"))
    assert pickle.loads(pickle.dumps(error)).mistakes == error.mistakes
