"""The data sets for the tuning benchmarks, each built by a project's own steps."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from stratagem.arrays import FloatArray
from stratagem.engine.partitions import PartitionedDataset
from stratagem.models.examples import Examples
from stratagem.tasks.metrics import ScoredRows
from stratagem.tuning.folds import Fold, make_folds
from stratagem.workflows.experiment import runner
from stratagem.workflows.experiment.data_outputs import TEST, TRAIN, FeaturesOutput
from stratagem.workflows.experiment.learning import build_problem
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.training_engine import TrainingEngine
from stratagem.workspace import Workspace


@dataclass
class TuningDataset:
    workspace: Workspace

    def start_run(self, **tune: Any) -> Run:
        """Return a run that has built its features. Its experiment is new, so it has no previous best trial."""
        experiments, name = self.workspace.directory / "experiments", f"search_{uuid4().hex}"
        original = min(path for path in experiments.glob("*.yaml") if not path.stem.startswith("search_"))
        shutil.copy(original, experiments / f"{name}.yaml")
        run = runner.start_run(self.workspace, name, {"tune": tune})
        for step in ("labels", "stratify", "features"):
            runner.run_step(run, step)
        return run

    @cached_property
    def train(self) -> Examples:
        return TrainingEngine(self._first_run, TRAIN).load_examples().single_partition

    @cached_property
    def test(self) -> Examples:
        return TrainingEngine(self._first_run, TEST).load_examples().single_partition

    @property
    def ordered(self) -> bool:
        return self._first_run.get_output(FeaturesOutput).test_from is not None

    def build_folds(self, seed: int) -> list[Fold]:
        return make_folds(
            PartitionedDataset.from_partitions(self.train), 3, [False, True], ordered=self.ordered, seed=seed
        ).single_partition

    def compute_loss(self, rows: Examples, prediction: FloatArray) -> float:
        return build_problem(self._first_run).metric.compute(
            PartitionedDataset.from_partitions(ScoredRows(rows.label, prediction, rows.sample_weight))
        )

    @cached_property
    def _first_run(self) -> Run:
        return self.start_run()


@contextmanager
def prepare_dataset(name: str) -> Iterator[TuningDataset]:
    """Yield the data set of the example project `name`, or a synthetic one if `name` is `generated`."""
    with TemporaryDirectory() as directory:
        yield TuningDataset(write_project(name, Path(directory, name)))


def write_project(name: str, project_directory: Path, row_count: int = 1_200_000) -> Workspace:
    if name == "generated":
        (project_directory / "experiments").mkdir(parents=True)
        _generate_rows(row_count).to_parquet(project_directory / "rows.parquet")
        (project_directory / "stratagem.yaml").write_text(
            "name: generated\nsources: {rows: {path: rows.parquet}}"
        )
        (project_directory / "experiments/outcome.yaml").write_text(
            "label: {source: rows, value: outcome}\ncontext: [a, b, c, d, e, f, visits, country]\n"
            "split: {test: row >= 1000000}"
        )
    else:
        example = Path(__file__).parents[1] / "examples" / name
        shutil.copytree(example, project_directory, ignore=shutil.ignore_patterns(".*"))
    return Workspace(project_directory)


def _generate_rows(row_count: int) -> pd.DataFrame:
    """Return rows with nonlinear effects, thresholds, three-way interactions and one pure noise feature."""
    rng = np.random.default_rng(0)
    a, b, c, d, e, f = rng.normal(size=(6, row_count))
    visits, country = rng.poisson(4, row_count), np.minimum(rng.geometric(0.12, row_count), 30) - 1
    level, slope = rng.normal(0, 0.5, (2, 30))[:, country]
    log_odds = (
        np.sin(2 * a) + 0.6 * b * c + (d > 0.5) * (a < 0) * e + level + slope * b + np.log1p(visits) - 2.7
    )
    columns = {"a": a, "b": b, "c": c, "d": d, "e": e, "f": f, "visits": visits, "row": np.arange(row_count)}
    return pd.DataFrame(
        columns
        | {
            "country": np.char.add("c", country.astype(str)),
            "outcome": rng.logistic(size=row_count) < log_odds,
        }
    )
