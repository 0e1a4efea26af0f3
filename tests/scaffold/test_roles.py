"""How `init` infers the user and time columns."""

import pandas as pd
import pytest

from tests.scaffold.inputs import make_customer_dates, make_customers, make_orders

ORDERS = make_orders()
LATER_TIMES = ORDERS["ordered_at"] + pd.to_timedelta(ORDERS["order_id"] % 5, "D")
USER_IDS, SEVEN_CATEGORIES = ORDERS["customer_id"].astype(str), "v" + (ORDERS["order_id"] % 7).astype(str)
ORDERS_WITHOUT_USER = ORDERS.drop(columns="customer_id")


def get_chosen_columns(result):
    assert result["status"] == 0, result["error"]
    return result["sources"][0]["user"], result["sources"][0]["time"]


@pytest.mark.parametrize("name", ["CustomerID", "uid", "Kundennummer", "fullVisitorId", "Member No.", "user"])
def test_user_column_is_recognized_by_many_names(run_init, name):
    assert get_chosen_columns(run_init(ORDERS.rename(columns={"customer_id": name}))) == (name, "ordered_at")


@pytest.mark.parametrize(
    "extra_columns",
    [
        {"user_id": ORDERS["order_id"]},
        {"user": ORDERS["country"]},
        {"user_agent": "v" + ORDERS["product_id"].astype(str), "customer_age": ORDERS["customer_id"] % 60},
        {"customer_name": "Name " + (ORDERS["customer_id"] % 290).astype(str)},
        {"seller_id": ORDERS["product_id"]},
        {"birth_date": make_customer_dates(ORDERS)},
        {"date": make_customer_dates(ORDERS)},
        {"shipped_at": LATER_TIMES, "updated_at": LATER_TIMES},
        {"order_date": ORDERS["ordered_at"].dt.date},
        {"phone": 1_600_000_000 + ORDERS["order_id"]},
    ],
    ids=lambda extra_columns: next(iter(extra_columns)),
)
def test_column_with_a_misleading_name_is_not_chosen(run_init, extra_columns):
    assert get_chosen_columns(run_init(pd.concat([pd.DataFrame(extra_columns), ORDERS], axis=1))) == (
        "customer_id",
        "ordered_at",
    )


@pytest.mark.parametrize(
    ("table", "flag", "answer"),
    [
        (ORDERS.rename(columns={"customer_id": "k7"}), "--user", "k7"),
        (ORDERS.rename(columns={"customer_id": "buyer_id", "product_id": "seller_id"}), "--user", "buyer_id"),
        (ORDERS.rename(columns={"customer_id": "owner_id", "product_id": "id"}), "--user", "owner_id"),
        (
            ORDERS.assign(customer_id=range(len(ORDERS)), seller_id=ORDERS["customer_id"]),
            "--user",
            "seller_id",
        ),
        (ORDERS_WITHOUT_USER.assign(client=SEVEN_CATEGORIES, shopper_id=USER_IDS), "--user", "shopper_id"),
        (ORDERS_WITHOUT_USER.assign(client_id=SEVEN_CATEGORIES, shopper_id=USER_IDS), "--user", "shopper_id"),
        (ORDERS_WITHOUT_USER.assign(client=SEVEN_CATEGORIES, company="c" + USER_IDS), "--user", "company"),
        (
            ORDERS_WITHOUT_USER.assign(customer_name="n" + USER_IDS.str[-2:], account_id=USER_IDS),
            "--user",
            "account_id",
        ),
        (
            ORDERS_WITHOUT_USER.assign(employee_id=SEVEN_CATEGORIES, company="c" + USER_IDS),
            "--user",
            "company",
        ),
        (
            ORDERS_WITHOUT_USER.assign(seller_id=SEVEN_CATEGORIES, billing_email=USER_IDS + "@a.example"),
            "--user",
            "billing_email",
        ),
        (ORDERS.assign(created_at=LATER_TIMES), "--time", "created_at"),
        (ORDERS.assign(ordered_at=make_customer_dates(ORDERS), due=LATER_TIMES), "--time", "due"),
        (ORDERS.drop(columns="ordered_at").assign(dob=make_customer_dates(ORDERS)), "--label", "country"),
        (make_customers(), "--label", "churned"),
    ],
)
def test_ambiguous_column_is_rejected_with_the_option_that_resolves_it(
    run_init, project_directory, table, flag, answer
):
    failure = run_init(table)
    assert failure["status"] == 2
    assert f"Say it with {flag}" in failure["error"]
    assert [path.name for path in project_directory.path.iterdir()] == ["orders.csv"]
    result = run_init(table, flag, answer)
    assert answer in (*get_chosen_columns(result), result["label"].get("value"))


@pytest.mark.parametrize(
    ("columns", "user"),
    [
        ({"user": USER_IDS, "product_id": ORDERS.index % 900}, "user"),
        ({"user": USER_IDS, "device_id": USER_IDS + SEVEN_CATEGORIES}, "user"),
        ({"customer_name": "n" + USER_IDS, "account_id": USER_IDS}, "account_id"),
        ({"employee_id": USER_IDS, "team_id": USER_IDS.str[-1], "task": SEVEN_CATEGORIES}, "employee_id"),
    ],
)
def test_unambiguous_user_needs_no_option(run_init, columns, user):
    assert get_chosen_columns(run_init(ORDERS_WITHOUT_USER.assign(**columns))) == (user, "ordered_at")


PAYMENTS = ORDERS_WITHOUT_USER.assign(
    card_id=USER_IDS, merchant_id=ORDERS.index % 90, fraud=ORDERS["amount"] > 30
)


@pytest.mark.parametrize(
    ("horizon", "answer", "split"), [([], "none", "rows"), (["--horizon", "7d"], "card_id", "time")]
)
def test_labelled_events_become_a_plain_table_only_on_request(run_init, horizon, answer, split):
    error = run_init(PAYMENTS, "--label", "fraud", *horizon)["error"]
    assert "Say it with --user" in error
    assert f"`{answer}`" in error
    assert run_init(PAYMENTS, "--label", "fraud", *horizon, "--user", answer)["split"] == split


@pytest.mark.parametrize("dropped_columns", [[], ["signup_date"], ["signup_date", "customer_id"]])
def test_unused_horizon_is_rejected(run_init, dropped_columns):
    table = make_customers().drop(columns=dropped_columns)
    assert "would not be used" in run_init(table, "--label", "churned", "--horizon", "7d")["error"]
    assert run_init(table, "--label", "churned")["context"] == ["age", "plan"]


def test_misspelt_column_suggests_the_closest_name(run_init):
    assert (
        run_init(ORDERS, "--user", "customer")["error"]
        == "--user: there is no column `customer`. Did you mean `customer_id`?"
    )


@pytest.mark.parametrize("unit", ["s", "ms", "us"])
def test_an_epoch_is_read_in_its_own_unit(run_init, unit):
    result = run_init(
        ORDERS.assign(ordered_at=ORDERS["ordered_at"].astype(f"datetime64[{unit}]").astype("int64"))
    )
    assert result["sources"][0]["why"]["time"].endswith("2023-01-01 to 2023-09-07")


def test_day_and_month_are_never_guessed(run_init, project_directory):
    ambiguous_rows = ORDERS[ORDERS["ordered_at"].dt.day <= 12]
    table = ambiguous_rows.assign(ordered_at=ambiguous_rows["ordered_at"].dt.strftime("%d/%m/%Y"))
    assert "Say it with --time-format: `d/M/yyyy`, `M/d/yyyy`" in run_init(table)["error"]
    result = run_init(table, "--time-format", "d/M/yyyy")
    assert result["sources"][0]["why"]["time"].endswith("2023-01-01 to 2023-09-07")
    assert "time_format: d/M/yyyy" in (project_directory.path / "stratagem.yaml").read_text()


def test_reader_error_names_an_option_that_is_written_to_the_project(run_cli, project_directory):
    ORDERS.assign(country="Côte").to_csv("orders.csv", index=False, encoding="cp1252")
    assert "`--encoding cp1252`" in run_cli("init", "orders.csv")["error"]
    assert run_cli("init", "orders.csv", "--encoding", "klingon")["error"].startswith(
        "--encoding: no encoding"
    )
    assert run_cli("init", "orders.csv", "--encoding", "cp1252")["status"] == 0
    assert "csv: {encoding: cp1252}" in (project_directory.path / "stratagem.yaml").read_text()
