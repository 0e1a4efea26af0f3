"""Number formatting."""

from stratagem.reporting.numbers import format_percent


def test_only_exact_shares_are_shown_as_0_or_100_percent():
    formatted = [format_percent(share) for share in (0, 1e-5, 0.25, 0.99999, 1)]
    assert formatted == ["0.0%", "<0.1%", "25.0%", ">99.9%", "100.0%"]
