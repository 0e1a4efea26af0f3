"""The Stratagem page in Airflow's UI. Only the API server imports it."""
