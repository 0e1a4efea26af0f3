import numpy as np
import pandas as pd
import pytest

from stratagem.datasets import segments
from stratagem.errors import InputError
from stratagem.spec.segments import SegmentsSpec
from stratagem.sql import functions as F
from stratagem.workflows.experiment.data_outputs import FeaturesOutput, StratifyOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workspace import Workspace

EXPERIMENT = """
label: {source: people, value: left}
split: {test: held_out}
segments:
  persona: {method: kmeans, k: 2, of: [age, plan]}
stratify:
  rules: [{each: persona, share: equal}]
slices: [persona]
"""


@pytest.fixture
def people(project_directory):
    """Three in four are young and free. The test rows are all far older, and would make a group of their own."""
    index = np.arange(500)
    is_old, held_out = index % 4 == 0, index >= 400
    table = {
        "age": 20 + 40 * is_old + index % 5 + 1000 * held_out,
        "plan": np.where(is_old, "paid", "free"),
        "left": index % 3 == 0,
        "held_out": held_out,
    }
    project_directory.write("people.csv", pd.DataFrame(table).to_csv(index=False))
    project_directory.write("stratagem.yaml", "name: club\nsources: {people: {path: people.csv}}")
    project_directory.write("experiments/e.yaml", EXPERIMENT)
    return project_directory


def test_groups_come_from_the_training_examples_and_serve_rules_and_slices(people):
    result = people.open().run("e", until="features")
    run = Run.open(Workspace(people.path), result["run_id"])
    young, old = run.get_output(StratifyOutput).segments["persona"].groups
    assert (young.rows, young.share, old.rows) == (300, 0.75, 100)
    assert old.means == {"age": 62, "plan = free": 0, "plan = paid": 1}
    assert old.description.startswith("high age")
    table = run.workspace.store.read_arrow(run.get_output(FeaturesOutput).table).to_pandas()
    assert table[table.split == "train"].plan.value_counts().to_dict() == {"free": 100, "paid": 100}
    assert set(table[table.split == "test"]._slice_0) == {"1"}
    assert "persona" not in result["features"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"persona": {"k": 2, "of": ["agee"]}}, r"segments.persona.of\[0\]: no column `agee`"),
        ({"persona": {"k": 2, "of": ["age", "int(left)"]}}, r"of\[1\]: segments cannot see `left`"),
        ({"persona": {"k": 2}}, "no attribute is a number"),
        ({"persona": {"k": 2, "of": "age"}, "Plan": {"k": 2, "of": "age"}}, "already have a column `Plan`"),
    ],
)
def test_an_invalid_segment_is_rejected_in_the_first_step(people, value, message):
    with pytest.raises(InputError, match=message):
        people.open().run("e", set={"segments": value}, until="labels")


def test_the_fit_follows_the_weights_and_not_the_row_order(local_engine, monkeypatch):
    monkeypatch.setattr(segments, "MAX_FIT_ROWS", 300)
    # High values are the majority by row count, and low values by weight.
    row_id = F.col("id")
    train = local_engine.create_range(1000).select(
        row_id.alias("_example"),
        (F.when(row_id < 200, 0).otherwise(50) + row_id % 7).alias("x"),
        F.when(row_id < 200, 20.0).otherwise(1.0).alias("sample_weight"),
    )
    original, reordered = (
        segments.SegmentModel.fit(table, ["x"], SegmentsSpec(k=2)).clusters
        for table in (train, train.order_by(F.col("x").desc()).persist())
    )
    assert (original.centroids == reordered.centroids).all()
    assert original.predict(np.array([[3.0], [53.0]])).tolist() == [0, 1]
