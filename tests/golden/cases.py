"""Everything that a hash decides, computed on fixed inputs.

`expected.json` holds the results of release 0.2.0, and never changes. Stores, samples and running A/B tests
depend on them. To record a new case, add it here and run `python -m tests.golden.cases` on a released version.
"""

import json
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa

from stratagem import Project, Segment, each, stratify
from stratagem.engine.local.engine import LocalEngine
from stratagem.engine.partitions import PartitionedDataset
from stratagem.facts.batches import compute_slot
from stratagem.models.examples import Examples
from stratagem.sources.entity_key import EntityKey
from stratagem.tuning.folds import make_folds
from stratagem.workflows.experiment.data_outputs import FeaturesOutput
from stratagem.workflows.experiment.run import Run
from stratagem.workflows.experiment.shuffle import partition_by_user
from stratagem.workflows.score import assign_arm
from stratagem.workspace import Workspace

EXPECTED_PATH = Path(__file__).with_name("expected.json")

# The lengths of the text ids cover each branch of xxHash64: under 4, 8 and 32 bytes, and more.
IDS = {
    "text": ["007", "07", "A", "a", "a b", "o'neil", *(f"u{index}{'x' * index}" for index in range(54))],
    "integer": [0, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), *range(17850, 17904)],
    "non_ascii": [
        f"{stem}{index}"
        for stem in ("Zo\u00eb", "Zoe\u0308", "顧客", "клиент", "🙂", "عميل")
        for index in range(10)
    ],
}

EVENTS_PROJECT = """
name: shop
timezone: Europe/London
sources:
  orders: {path: orders.parquet, user: customer, time: at}
attributes:
  country: {source: orders, agg: last, of: country}
cohorts:
  even: {rules: [{where: country = 'UK', max_share: 50%}]}
  small: {size: 15, seed: 3}
"""
EVENTS_EXPERIMENT = """
examples: {from: 2024-01-08, to: 2024-01-22, every: 7d}
label: {source: orders, agg: any, horizon: 7d}
split: {test: 25%, seed: 1}
stratify: {rules: [{where: label, share: 50%}, {where: country = 'FR', min_share: 45%}]}
features:
  spend: {source: orders, agg: sum, of: amount, window: 7d}
"""
TABLE_PROJECT = """
name: shop
sources:
  rows: {path: rows.parquet}
"""
TABLE_EXPERIMENT = """
label: {source: rows, value: churned}
context: [amount, country, customer]
stratify: {rules: [{where: label, share: 50%}]}
"""


def get_country(index):
    return "FR" if index % 3 == 0 else "UK"


def encode_digits(values):
    """Return one digit for each value, in the order of the ids."""
    return "".join(str(int(value)) for value in values)


def compute_user_hashes(engine, ids, _directory):
    table = engine.create_table(pa.table({"index": range(len(ids)), "id": ids}))
    user = EntityKey("id").compute_ids(table)
    rows = (
        table.order_by("index")
        .select(
            user.alias("user"),
            compute_slot(user).alias("slot"),
            EntityKey.hash_ids(user).alias("forgotten"),
            *((assign_arm(user, "shop_churn", share) == "challenger") for share in (0.1, 0.5)),
        )
        .collect()
    )
    return {
        "users": [row.user for row in rows],
        "slots": [row.slot for row in rows],
        "forgotten": [row.forgotten for row in rows],
        "challenger_10_percent": encode_digits(row[3] for row in rows),
        "challenger_50_percent": encode_digits(row[4] for row in rows),
    }


def compute_samples(engine, ids, _directory):
    table = pa.table({"id": ids, "country": [get_country(index) for index in range(len(ids))]})
    equal = [each("country").share("equal")]
    samples = {
        "by_key": stratify(engine.create_table(table), equal, key="id").rows.to_arrow(),
        "by_all_columns": stratify(table, [Segment("country = 'UK'").max_share(0.4)]).rows,
        "seeded_and_salted": stratify(table, key="id", size=20, seed=7, salt="survey").rows,
    }
    return {
        name: encode_digits(value in rows["id"].to_pylist() for value in ids)
        for name, rows in samples.items()
    }


def compute_folds(_engine, ids, _directory):
    users = pa.table({"user": [str(value) for value in ids] * 2})
    row_count = len(users)
    no_time = np.full(row_count, np.datetime64("NaT", "us"))
    examples = Examples(
        features=pd.DataFrame(index=range(row_count)),
        label=(np.arange(row_count) % 7 == 0).astype(float),
        user=users["user"].to_numpy(),
        sample_weight=np.ones(row_count),
        fit_weight=np.ones(row_count),
        time=no_time,
        label_known_at=no_time,
    )
    result = {}
    for name, classes, seed in (("binary", [False, True], 0), ("regression", [], 5)):
        folds = make_folds(
            PartitionedDataset.from_partitions(examples), 3, classes, ordered=False, seed=seed
        ).single_partition
        result[name] = encode_digits(np.argmax([fold.held_out for fold in folds], axis=0))
    shards = {
        user: index
        for index, rows in enumerate(partition_by_user(4, None, users))
        for user in rows["user"].to_pylist()
    }
    return result | {"spark_shards": encode_digits(shards[str(value)] for value in ids)}


def create_project(directory, project_yaml, experiment_yaml):
    (directory / "experiments").mkdir()
    (directory / "stratagem.yaml").write_text(project_yaml)
    (directory / "experiments/churn.yaml").write_text(experiment_yaml)
    return Project.open(directory)


def read_examples(project):
    """Return the rows of the run's working table, whose `split` is `train`, `control` or `test`."""
    result, workspace = project.run("churn", until="features"), Workspace(project.folder)
    return workspace.store.read_arrow(
        Run.open(workspace, result["run_id"]).get_output(FeaturesOutput).table
    ).to_pylist()


def compute_cohorts_and_splits(_engine, ids, directory):
    pd.DataFrame(
        {
            "customer": value,
            "at": date(2024, 1, 1) + timedelta(day),
            "amount": 1 + day,
            "country": get_country(index),
        }
        for index, value in enumerate(ids)
        for day in range(0, 32, 1 + index % 23)
    ).to_parquet(directory / "orders.parquet")
    project = create_project(directory, EVENTS_PROJECT, EVENTS_EXPERIMENT)
    users = [str(value) for value in ids]
    project.snapshot()
    result = {}
    for cohort in ("even", "small"):
        members = set(project.cohort(cohort, "2024-02-02", output="arrow")["user"].to_pylist())
        result[f"cohort_{cohort}"] = encode_digits(user in members for user in users)
    examples = {(row["split"], row["time"].day, row["user"]) for row in read_examples(project)}
    for split in ("train", "control", "test"):
        result[split] = [
            encode_digits((split, day, user) in examples for user in users) for day in (8, 15, 22)
        ]
    return result


def compute_table_split(_engine, ids, directory):
    """Return the splits of a plain table that has no `user` column and no duplicate rows."""
    pd.DataFrame(
        {"customer": value, "amount": index / 4, "country": get_country(index), "churned": index % 4 == 0}
        for index, value in enumerate(ids)
    ).to_parquet(directory / "rows.parquet")
    project = create_project(directory, TABLE_PROJECT, TABLE_EXPERIMENT)
    examples = {(row["split"], row["amount"]) for row in read_examples(project)}
    return {
        split: encode_digits((split, index / 4) in examples for index in range(len(ids)))
        for split in ("train", "control", "test")
    }


CASES = {
    "user_hashes": compute_user_hashes,
    "samples": compute_samples,
    "folds": compute_folds,
    "cohorts_and_splits": compute_cohorts_and_splits,
    "table_split": compute_table_split,
}


def record_new_cases():
    expected = json.loads(EXPECTED_PATH.read_text()) if EXPECTED_PATH.exists() else {}
    for name in [name for name in CASES if name not in expected]:
        for id_type, ids in IDS.items():
            with TemporaryDirectory() as directory:
                engine = LocalEngine("UTC", Path(directory))
                expected.setdefault(name, {})[id_type] = CASES[name](engine, ids, Path(directory))
    EXPECTED_PATH.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    record_new_cases()
