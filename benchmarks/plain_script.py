"""What an engineer would write instead of `stratagem run`: DuckDB features, LightGBM and an Optuna search.

Usage: python plain_script.py ORDERS_DIRECTORY. It prints the test log loss. The task is that of `benchmarks.embedded`.
"""

import sys

import duckdb
import lightgbm
import numpy as np
import optuna

TRIAL_COUNT, FOLD_COUNT = 60, 3
HORIZON, TEST_START = np.timedelta64(14, "D"), np.datetime64("2024-10-14")

EXAMPLES_QUERY = """
WITH days AS (SELECT unnest(generate_series(TIMESTAMP '2024-04-01', '2024-12-09', INTERVAL 28 DAY)) AS day),
features AS (
    SELECT customer_id, day,
        count(*) FILTER (ordered_at >= day - INTERVAL 7 DAY) AS orders_7d,
        count(*) FILTER (ordered_at >= day - INTERVAL 30 DAY) AS orders_30d,
        count(*) FILTER (ordered_at >= day - INTERVAL 90 DAY) AS orders_90d,
        count(*) AS orders_ever,
        coalesce(sum(amount) FILTER (ordered_at >= day - INTERVAL 30 DAY), 0) AS spend_30d,
        coalesce(sum(amount) FILTER (ordered_at >= day - INTERVAL 90 DAY), 0) AS spend_90d,
        avg(amount) FILTER (ordered_at >= day - INTERVAL 90 DAY) AS mean_amount,
        max(amount) FILTER (ordered_at >= day - INTERVAL 90 DAY) AS max_amount,
        count(*) FILTER (amount > 50 AND ordered_at >= day - INTERVAL 90 DAY) AS large_orders,
        epoch(day - max(ordered_at)) / 86400 AS recency,
        epoch(day - min(ordered_at)) / 86400 AS tenure,
        arg_max(amount, ordered_at) AS last_amount
    FROM orders JOIN days ON ordered_at < day
    GROUP BY customer_id, day
),
buyers AS (
    SELECT DISTINCT customer_id, day FROM orders JOIN days ON ordered_at >= day AND ordered_at < day + INTERVAL 14 DAY
)
SELECT features.* EXCLUDE (customer_id), buyers.day IS NOT NULL AS label
FROM features LEFT JOIN buyers USING (customer_id, day)
"""


def main(orders_directory: str) -> None:
    duckdb.execute("CREATE TABLE orders AS FROM read_csv(?)", [f"{orders_directory}/*.csv"])
    examples = duckdb.sql(EXAMPLES_QUERY).df()
    days, labels = examples.pop("day").to_numpy(), examples.pop("label").to_numpy(float)
    matrix = examples.to_numpy(np.float32, na_value=np.nan)
    is_train, is_test = days + HORIZON <= TEST_START, days >= TEST_START
    fixed_params = {"objective": "binary", "verbosity": -1, "feature_pre_filter": False, "bagging_freq": 1}

    # Each fold validates on one of the last training days, and is binned once for all trials.
    folds = []
    for day in np.unique(days[is_train])[: -FOLD_COUNT - 1 : -1]:
        is_earlier = days + HORIZON <= day
        train_set = lightgbm.Dataset(matrix[is_earlier], labels[is_earlier], params=fixed_params)
        folds.append((train_set, train_set.create_valid(matrix[days == day], labels[days == day])))

    def evaluate_trial(trial: optuna.Trial) -> float:
        params = fixed_params | {
            "num_leaves": trial.suggest_int("num_leaves", 4, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 400, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.5, 1),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.001, 100, log=True),
        }
        losses, rounds = [], []
        for index, (train_set, valid_set) in enumerate(folds):
            stopping = lightgbm.early_stopping(20, verbose=False)
            booster = lightgbm.train(params, train_set, 2000, [valid_set], callbacks=[stopping])
            losses.append(booster.best_score["valid_0"]["binary_logloss"])
            rounds.append(booster.best_iteration)
            trial.report(np.mean(losses), index)
            if trial.should_prune():
                raise optuna.TrialPruned
        trial.set_user_attr("rounds", max(rounds))
        return float(np.mean(losses))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(evaluate_trial, TRIAL_COUNT)
    train_set = lightgbm.Dataset(matrix[is_train], labels[is_train])
    model = lightgbm.train(fixed_params | study.best_params, train_set, study.best_trial.user_attrs["rounds"])
    predictions = model.predict(matrix[is_test])
    print(-np.log(np.where(labels[is_test], predictions, 1 - predictions)).mean())


if __name__ == "__main__":
    main(sys.argv[1])
