"""The Airflow DAGs of the project in this directory."""

from pathlib import Path

from stratagem.airflow import build_dags

build_dags(Path(__file__).parent)
