"""Hyperparameter search: asynchronous workers that share one Optuna study."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stratagem.tuning.metropolis import MetropolisSampler

__all__ = ["MetropolisSampler"]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that code that only reads a search's results does not import Optuna.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from stratagem.tuning.metropolis import MetropolisSampler

    return MetropolisSampler
