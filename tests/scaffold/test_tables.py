"""How `init` groups files into sources and samples them."""

from pathlib import Path

import pytest

from stratagem.scaffold import tables
from stratagem.sources.listing import list_files
from stratagem.spec.files import load_experiment, load_project
from tests.scaffold.inputs import INPUT_CASES, make_orders

ORDERS = make_orders()


def write_orders(*names):
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        ORDERS[index :: len(names)].to_csv(name, index=False)


@pytest.mark.parametrize(
    ("files", "arguments", "name", "path"),
    [
        (["in/2023-01.csv", "in/2023-02.csv"], None, "in", ["in/*.csv"]),
        (["orders_1.csv", "orders_2.csv"], None, "orders", ["orders_*.csv"]),
        (["orders_1.csv", "orders_2.csv"], ["."], "orders", ["orders_*.csv"]),
        (["in/a.csv", "in/b.csv.gz"], ["in"], "in", ["in"]),
        (["in/a.csv", "in/b.csv"], ["in/?.csv"], "in", ["in/?.csv"]),
        (["sales [1]/a1.csv", "sales [1]/a2.csv"], None, "sales_1", ["sales [[]1]/a*.csv"]),
        (["2023 ${X} [a]*#.csv"], None, None, ["2023 ${X} [a]*#.csv"]),
        (["north.csv", "south.csv"], ["*th.csv"], None, ["*th.csv"]),
        (["orders_jan.csv", "orders_june.csv"], None, "orders", ["orders_*.csv"]),
        (["2022/a.csv", "2023/a.csv"], ["2022", "2023"], None, ["2022/a.csv", "2023/a.csv"]),
    ],
)
def test_files_with_the_same_columns_form_one_source_whose_path_matches_only_them(
    run_cli, project_directory, files, arguments, name, path
):
    write_orders(*files)
    [source] = run_cli("init", *(arguments or files))["sources"]
    [spec] = load_project(project_directory.path).spec.sources.values()
    assert list(spec.path) == path
    assert [file.uri for file in list_files(spec.path, project_directory.path)] == [
        str(project_directory.path / relative_path) for relative_path in files
    ]
    assert source["name"] == (name or source["name"])


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        (["orders.csv", "refunds.csv"], None),
        (["orders.csv", "refunds.csv"], ["."]),
        (["in/orders.csv", "in/refunds.csv"], None),
        (["orders/1.csv", "refunds/1.csv"], ["orders", "refunds"]),
        (["in/orders/1.csv", "in/refunds/1.csv"], ["in"]),
    ],
)
def test_equal_columns_alone_do_not_make_one_source(run_cli, files, arguments):
    write_orders(*files)
    sources = run_cli("init", *(arguments or files))["sources"]
    assert {source["name"]: source["files"] for source in sources} == {"orders": 1, "refunds": 1}
    assert "If they are one table" in sources[1]["note"]


def test_glob_never_matches_a_file_that_was_not_given(run_cli):
    write_orders("in/1.csv", "in/2.csv", "in/3.csv")
    result = run_cli("--project", "new", "init", "in/1.csv", "in/2.csv")
    assert result["sources"][0]["path"] == ["../in/1.csv", "../in/2.csv"]


def test_other_tables_become_events_states_or_lookups(run_cli, project_directory):
    INPUT_CASES["several tables"][0](project_directory.path)
    run_cli("init", ".")
    sources = load_project(project_directory.path).spec.sources
    assert {name: (source.path, source.user, source.time) for name, source in sources.items()} == {
        "orders": (("orders",), "customer_id", "ordered_at"),
        "tickets": (("tickets.jsonl",), "userId", "ts"),
        "customers": (("customers.xlsx",), "customer_id", None),
        "products": (("products.csv",), None, None),
    }
    assert sources["tickets"].quiet.days > 140
    assert "tickets" in load_experiment(project_directory.path, None, "retention").spec.features.auto.exclude
    assert not sources["customers"].static


@pytest.mark.parametrize("name", ["orders.csv", "orders.parquet", "orders.jsonl"])
def test_the_first_rows_of_a_large_file_are_enough(run_cli, monkeypatch, name):
    monkeypatch.setattr(tables, "_MAX_SAMPLE_BYTES", 1000)
    monkeypatch.setattr(tables, "_MAX_SAMPLE_ROWS", 600)
    table = make_orders(rate=0.4)
    table.loc[300, "ordered_at"] = table["ordered_at"][0]
    table.to_csv("orders.csv", index=False)
    table.to_parquet("orders.parquet")
    table.to_json("orders.jsonl", orient="records", lines=True, date_format="iso")
    result = run_cli("init", name)
    [source] = result["sources"]
    assert (source["user"], source["read_whole"]) == ("customer_id", False)
    assert source["rows_read"] <= 600
    assert result["split"] == "time"
    assert result["label"]["horizon"] in ("3d", "7d", "14d", "30d")
