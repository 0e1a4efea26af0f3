"""A correction of a given label's row changes the label, and no other column of the example."""

import pandas as pd
import pytest

from stratagem.datasets.row_versions import RowVersion, match_first_versions

HEADER = "user,time,order,card,amount,sample_weight,is_fraud\n"
UNCHANGED = "c,2024-03-01,1,x,5,1,false\nc,2024-03-09,9,x,500,1,false\n"
EXPERIMENT = """
label: {source: payments, value: is_fraud, where: amount > 0, horizon: 2d}
context: [order, amount]
split: {test: "card = 'stolen' OR `order` = 9"}
stratify: {rules: [{where: amount = 0, max_count: 0}]}
features:
  card_payments: {source: payments, agg: count, key: card}
"""


def test_only_the_label_uses_corrections(project_directory):
    project_directory.write(
        "stratagem.yaml", "name: shop\nsources: {payments: {path: p.csv, user: user, time: time, quiet: 30d}}"
    )
    project_directory.write("experiments/e.yaml", EXPERIMENT)
    captures = {
        "2024-03-10": ["2,x,80,1,false", "3,x,30,1,false", "4,x,40,1,false"],
        "2024-03-11": ["3,x,31,1,false", "2,x,0,1,true", "4,x,40,1,false"],
        "2024-03-12": ["3,x,31,1,false", "2,stolen,0,9,true", "4,x,40,1,false"],
    }
    for day, rows in captures.items():
        project_directory.write(
            "p.csv", HEADER + UNCHANGED + "".join(f"a,2024-03-02,{row}\n" for row in rows)
        )
        project_directory.open().snapshot(end=day)
    dataset = pd.read_parquet(project_directory.open().run("e", until="features")["dataset"]).query(
        "user == 'a'"
    )
    columns = ["order", "amount", "card_payments", "sample_weight", "split", "label"]
    assert dataset.sort_values("order")[columns].to_numpy().tolist() == [
        [2, 80, 1, 1, "train", True],
        [3, 30, 1, 1, "train", False],
        [4, 40, 1, 1, "train", False],
    ]


def create_version(row_id, values, arrived=None, retracted=None, known=0):
    return RowVersion(row_id, arrived or known, arrived is not None, retracted, values)


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        pytest.param(
            [create_version(1, [80], retracted=10), create_version(2, [0], arrived=20)],
            {2: 1},
            id="withdrawn and added again later",
        ),
        pytest.param(
            [
                create_version(1, [80], retracted=20),
                create_version(2, [30]),
                create_version(3, [5], arrived=10),
            ],
            {},
            id="rows from before a withdrawal are not its corrections",
        ),
        pytest.param(
            [
                create_version(1, [80], retracted=10),
                create_version(2, [30], retracted=10),
                create_version(3, [0], arrived=10),
                create_version(4, [30], arrived=10),
            ],
            {3: 1, 4: 2},
            id="one of two changes only its label",
        ),
        pytest.param(
            [
                create_version(1, [7, 80], retracted=10),
                create_version(2, [8, 30], arrived=10),
                create_version(3, [7, 0], arrived=10),
            ],
            {3: 1},
            id="a late row beside a correction",
        ),
        pytest.param(
            [
                create_version(1, [80], retracted=10),
                create_version(2, [30], arrived=10),
                create_version(3, [0], arrived=10),
            ],
            {2: 1, 3: 1},
            id="either row may be the correction",
        ),
        pytest.param(
            [
                create_version(1, [80], retracted=10),
                create_version(2, [40], known=8, retracted=20),
                create_version(3, [0], known=18),
            ],
            {3: 1},
            id="each correction has a later known_at",
        ),
    ],
)
def test_a_current_row_is_matched_to_its_first_version(versions, expected):
    assert match_first_versions(versions) == match_first_versions(versions[::-1]) == expected


@pytest.mark.slow
def test_a_correction_with_a_later_known_at_reaches_only_the_label(project_directory):
    source = "{path: p.csv, user: user, time: time, known_at: updated, quiet: 30d}"
    project_directory.write("stratagem.yaml", f"name: shop\nsources: {{payments: {source}}}")
    project_directory.write(
        "experiments/e.yaml",
        "label: {source: payments, value: is_fraud, horizon: 2d}\ncontext: amount\nsplit: {test: 2024-03-08}",
    )
    unchanged = "user,time,updated,amount,is_fraud\nc,2024-03-01,2024-03-01,5,false\nc,2024-03-09,2024-03-09,5,false\n"
    for day, row in {"2024-03-10": "2024-03-02,80,false", "2024-03-12": "2024-03-11,0,true"}.items():
        project_directory.write("p.csv", f"{unchanged}a,2024-03-02,{row}\n")
        project_directory.open().snapshot(end=day)
    dataset = pd.read_parquet(project_directory.open().run("e", until="features")["dataset"]).query(
        "user == 'a'"
    )
    assert dataset[["amount", "label"]].to_numpy().tolist() == [[80, True]]
