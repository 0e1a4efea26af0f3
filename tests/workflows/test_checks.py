"""Validation of the definitions against the sources' schemas."""

import pytest

from stratagem.errors import InputError
from stratagem.workflows.validate import validate_project


def test_an_invalid_label_does_not_hide_an_invalid_feature(project_directory):
    project_directory.write("orders.csv", "user,time,amount\na,2024-03-01,1\n")
    project_directory.write(
        "stratagem.yaml", "name: shop\nsources: {orders: {path: orders.csv, user: user, time: time}}"
    )
    project_directory.write(
        "experiments/churn.yaml",
        """
        label: {source: orders, agg: any, where: amont > 0, horizon: 1d}
        features: {total: {source: orders, agg: sum, of: price}}
        """,
    )
    with pytest.raises(InputError) as error:
        validate_project(project_directory.path)
    assert {issue.key[0] for issue in error.value.mistakes} == {"label", "features"}
