"""Fixtures for the tests of `stratagem.tracking`."""

from tests.workflows.experiment.conftest import workspace

__all__ = ["workspace"]
