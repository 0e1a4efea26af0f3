"""`init` writes no experiment whose label a run would reject or misinterpret."""

import pandas as pd

from stratagem.spec.files import load_experiment, load_project


def create_table(**label):
    [values] = label.values()
    return pd.DataFrame({"size": [index * 7 % 11 for index in range(len(values))], **label})


def test_a_totals_row_is_shown(run_init, project_directory):
    result = run_init(create_table(churned=[0, 1, 0] * 50 + [50]), "--label", "churned")
    assert "where it is 50" in result["error"]
    assert not (project_directory.path / "stratagem.yaml").exists()


def test_an_id_label_is_multiclass(run_init, project_directory):
    result = run_init(create_table(product_id=[101, 205, 317] * 50), "--label", "product_id")
    experiment = load_experiment(
        project_directory.path, load_project(project_directory.path).spec, result["experiment"]
    )
    assert experiment.spec.task == "multiclass"


def test_id_label_with_too_many_classes_is_rejected(run_init):
    result = run_init(create_table(product_id=list(range(150)) * 2), "--label", "product_id")
    assert "named like an id" in result["error"]
