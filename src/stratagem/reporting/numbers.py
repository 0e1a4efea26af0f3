"""Formats counts, shares and metric names for display. It imports no slow library."""

_METRIC_DISPLAY_NAMES = {"auc": "AUC", "brier": "Brier score", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def format_metric_name(name: str) -> str:
    return _METRIC_DISPLAY_NAMES.get(name, name.replace("_", " "))


def format_percent(share: float) -> str:
    """Return `share` as a percentage. Only exactly 0 and 1 are shown as 0.0% and 100.0%."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
