"""Input tables and file layouts for the `init` tests."""

import numpy as np
import pandas as pd


def make_orders(days=250, users=300, rate=0.04, seed=0):
    """Return one row per order line. Customers order at different rates, and some churn."""
    rng = np.random.default_rng(seed)
    user_index = np.repeat(np.arange(users), rng.poisson(days * rate * rng.lognormal(0, 0.6, users)))
    second = rng.integers(days * 86_400, size=len(user_index))
    is_before_churn = second < rng.uniform(0.3, 2, users)[user_index] * days * 86_400
    table = pd.DataFrame({"user_index": user_index, "second": second})[is_before_churn].sort_values("second")
    table["order"] = 10_000 + np.arange(len(table))
    table = table.loc[table.index.repeat(rng.integers(1, 4, len(table)))].reset_index(drop=True)
    return pd.DataFrame(
        {
            "order_id": table["order"],
            "product_id": rng.integers(1, 200, len(table)),
            "customer_id": table["user_index"] + 1,
            "ordered_at": pd.Timestamp("2023-01-01") + pd.to_timedelta(table["second"], "s"),
            "amount": rng.lognormal(3, 1, len(table)).round(2),
            "country": np.array(["NO", "FR", "NA"])[table["user_index"] % 3],
        }
    )


def make_customer_dates(table, start="1950-01-01", step=40):
    """Return a date column that is constant for each customer."""
    return (pd.Timestamp(start) + pd.to_timedelta(table["customer_id"] * step, "D")).dt.date


def make_daily_panel(days=90, users=60):
    """Return one row for each user and day."""
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [range(1, users + 1), pd.date_range("2023-01-01", periods=days)], names=["user", "day"]
    ).to_frame(index=False)
    return table.assign(minutes=rng.poisson(10 + table["user"]))


def make_customers(count=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"customer_id": np.arange(1, count + 1), "age": rng.integers(18, 80, count)})
    return table.assign(
        signup_date=make_customer_dates(table, "2020-01-01", 1),
        plan=rng.choice(["basic", "plus"], count),
        churned=np.where(rng.random(count) < table["age"] / 100, "yes", "NO"),
    )


SPECIAL_FILE_NAME = "it's [all] ${X}*.csv"
SPECIAL_COLUMN_NAMES = {
    "customer_id": "Customer `ID` ${HOME} #1",
    "ordered_at": 'when: "it\'s" {ordered}',
    "amount": "NO",
    "country": "${X} 'land'\\ #",
}


def _make_csv_writer(table, name="orders.csv"):
    return lambda path: table().to_csv(path / name, index=False)


def _write_multiple_tables(path):
    table = make_orders()
    for month, rows in table.groupby(table["ordered_at"].dt.strftime("%Y-%m")):
        (path / "orders" / f"month={month}").mkdir(parents=True)
        rows.to_parquet(path / "orders" / f"month={month}" / "part-0.parquet")
    tickets = make_orders(days=100, seed=1)[["customer_id", "ordered_at", "amount"]]
    tickets.set_axis(["userId", "ts", "wait"], axis=1).to_json(
        path / "tickets.jsonl", orient="records", lines=True, date_format="epoch", date_unit="ms"
    )
    make_customers().to_excel(path / "customers.xlsx", index=False)
    pd.DataFrame({"id": range(1, 200), "colour": "red"}).to_csv(path / "products.csv", index=False)


def _write_nested_json(path):
    table = make_orders()
    table["user"] = [{"id": f"u{customer_id}"} for customer_id in table.pop("customer_id")]
    table.to_json(path / "events.jsonl.gz", orient="records", lines=True, date_format="iso")


def _make_messy_orders():
    table = make_orders()
    return table.assign(
        ordered_at=table["ordered_at"].dt.strftime("%d/%m/%Y %H:%M"),
        birth_date=make_customer_dates(table),
        shipped=table["ordered_at"] + pd.Timedelta(days=3),
        amount="$" + table["amount"].astype(str),
    )


INPUT_CASES = {
    "a week": (_make_csv_writer(lambda: make_orders(days=8, rate=0.5)), []),
    "three days": (_make_csv_writer(lambda: make_orders(days=3, rate=0.8)), []),
    "four years": (_make_csv_writer(lambda: make_orders(days=1400, rate=0.003, users=600)), []),
    "few users": (_make_csv_writer(lambda: make_orders(users=25)), []),
    "busy users": (
        _make_csv_writer(lambda: make_orders(days=60, users=40, rate=12).query("ordered_at < '2023-01-18'")),
        [],
    ),
    "a daily panel": (_make_csv_writer(make_daily_panel), []),
    "odd names": (
        _make_csv_writer(lambda: make_orders().rename(columns=SPECIAL_COLUMN_NAMES), SPECIAL_FILE_NAME),
        ["--user", SPECIAL_COLUMN_NAMES["customer_id"]],
    ),
    "messy": (_make_csv_writer(_make_messy_orders), []),
    "several tables": (_write_multiple_tables, []),
    "nested JSON": (_write_nested_json, []),
    "a plain table": (_make_csv_writer(make_customers), ["--label", "churned"]),
    "given labels": (
        _make_csv_writer(lambda: make_orders().assign(large=lambda table: table["amount"] > 30)),
        ["--label", "large", "--horizon", "7d"],
    ),
}
"""For each case, a function that writes its files to a directory, and the `init` options that it needs."""
