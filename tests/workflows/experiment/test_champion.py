"""Compares two models end to end from events, each with its own features."""

import numpy as np
import pandas as pd
import pytest

from stratagem.workflows.experiment.runner import run_experiment
from stratagem.workspace import Workspace

PROJECT = """
name: shop
sources:
  orders: {path: orders.csv, user: customer, time: at}
"""

EXPERIMENT = """
examples: {from: 2024-02-05, to: 2024-03-18, every: 7d}
label: {source: orders, agg: any, horizon: 7d}
split: {test: 2024-03-11}
features:
  orders: {source: orders, agg: count, window: 28d}
tune: {trials: 2, workers: 1, folds: 2}
"""


def test_the_champion_keeps_its_own_definition_of_a_feature(workspace):
    generator = np.random.default_rng(0)
    customer = np.repeat(np.arange(200), generator.poisson(np.resize([2, 30], 200)))
    event_times = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        generator.integers(90 * 24, size=len(customer)), "h"
    )
    pd.DataFrame({"customer": customer, "at": event_times}).to_csv(
        workspace.directory / "orders.csv", index=False
    )
    (workspace.directory / "stratagem.yaml").write_text(PROJECT)
    (workspace.directory / "experiments" / "again.yaml").write_text(EXPERIMENT)
    workspace = Workspace(workspace.directory)

    first = run_experiment(workspace, "again")
    second = run_experiment(workspace, "again", {"features.orders.window": "1d"})

    champion = second["evaluation"]["champion"]["evaluation"]["overall"]["rivals"]["champion"]
    assert champion["metrics"]["log_loss"]["value"] == pytest.approx(first["metrics"]["log_loss"], abs=1e-12)
    assert (first["registered"]["alias"], second["registered"]["passed"]) == ("champion", False)
    assert second["registered"]["checks"][1]["reason"].startswith("Clearly worse than the champion overall")
