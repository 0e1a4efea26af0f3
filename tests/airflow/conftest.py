"""Points Airflow at a temporary home before any test imports it."""

import os
import secrets
import tempfile

# Importing Airflow writes to AIRFLOW_HOME, which defaults to the user's home directory.
_home = tempfile.TemporaryDirectory(prefix="airflow-")
os.environ["AIRFLOW_HOME"] = _home.name
os.environ["AIRFLOW__CORE__LOAD_EXAMPLES"] = "False"
os.environ["AIRFLOW__API_AUTH__JWT_SECRET"] = secrets.token_hex(64)
