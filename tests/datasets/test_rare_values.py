"""A value that fewer than five users hold reaches no feature definition, report or MLflow artifact."""

import json
from pathlib import Path

import pytest
from mlflow import MlflowClient

from stratagem.errors import InputError

EXPERIMENT = """
label: {source: orders, value: returned, horizon: 1d}
segments:
  spenders: {method: kmeans, k: 2, of: [amount]}
stratify:
  rules: [{each: [contact, label], max_share: 90%}]
features:
  auto: true
  orders_by: {source: orders, agg: count, each: contact}
"""


def test_rare_values_are_not_logged(project_directory):
    """Four users hold `secret`, in many rows. One of them has all the large amounts."""
    rows = [
        f"u{user},2024-03-{day:02},{'secret' if user < 4 else ['mail', 'phone'][(user + day) % 2]},"
        f"{987654 if user == 0 else 1},{day % 3 == 0}\n"
        for user in range(14)
        for day in range(1, 21)
    ]
    rows += [f"u{user},2024-03-02,mail,1,false\n" for user in range(1, 4)]
    project_directory.write("orders.csv", "user,time,contact,amount,returned\n" + "".join(rows))
    project_directory.write(
        "stratagem.yaml", "name: shop\nsources: {orders: {path: orders.csv, user: user, time: time}}"
    )
    project_directory.write("experiments/e.yaml", EXPERIMENT)
    project = project_directory.open()
    result = project.run("e", until="features")

    assert {"orders_by_mail", "orders_by_phone"} <= set(result["features"])
    assert any(name.startswith("orders_contact_mail_share") for name in result["features"])
    values = result["stratification"]["rules"][0]["values"]
    assert [value["value"] for value in values[4:]] == ["(2 rare values)"]
    assert sum(value["available"] for value in values) == result["funnel"]["train"]
    artifacts = Path(
        MlflowClient(result["tracking_uri"]).download_artifacts(result["run_id"], "", project_directory.path)
    )
    names = [
        "definitions/features.yaml",
        "stratification/report.json",
        "stratification/report.txt",
        "segments.json",
    ]
    for text in [json.dumps(result, default=str), *((artifacts / name).read_text() for name in names)]:
        assert "secret" not in text
        assert "987654" not in text

    with pytest.raises(InputError, match="`user` has no value that 5 or more users hold"):
        project.run("e", until="features", set={"features.orders_by.each": "user"})
