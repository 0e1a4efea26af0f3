"""A real `mlflow models serve`, in which Stratagem, Spark and Airflow cannot be imported."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from stratagem.services.addresses import find_free_port
from stratagem.workflows.experiment.learning import load_model
from stratagem.workflows.experiment.model_outputs import RegisterOutput, TrainOutput
from tests.workflows.experiment.prepared import FEATURES, finish_run, make_working_table, prepare_run

BLOCK_IMPORTS_SCRIPT = (
    'import sys; sys.modules.update(dict.fromkeys(["stratagem", "pyspark", "airflow", "optuna"]))'
)

ROWS = make_working_table()[[*FEATURES[::-1], "user"]][:40]
RECORDS = ROWS.astype(object).where(ROWS.notna(), None).to_dict("records")


@pytest.fixture(scope="module")
def run(workspace):
    return finish_run(prepare_run(workspace))


@pytest.fixture(scope="module")
def predict_directly(run):
    return load_model(run.workspace.store, run.get_output(TrainOutput).model).estimate


@pytest.fixture(scope="module")
def post_request(run, tmp_path_factory):
    directory, bin_directory = tmp_path_factory.mktemp("server"), Path(sys.executable).parent
    (directory / "sitecustomize.py").write_text(BLOCK_IMPORTS_SCRIPT)
    port = find_free_port()
    command = [bin_directory / "mlflow", "models", "serve", "-m", run.get_output(RegisterOutput).model_uri]
    command += ["--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {
        "PYTHONPATH": str(directory),
        "PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}",
    }
    with (
        subprocess.Popen(command, cwd=directory, env=environment, start_new_session=True) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            deadline = time.monotonic() + 180
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    client.get("/ping")
                    break
                time.sleep(0.2)
            yield lambda **request: client.post("/invocations", **request)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    "request_options",
    [
        {"json": {"dataframe_records": RECORDS}},
        {"json": {"dataframe_split": {"columns": list(ROWS), "data": [[*row.values()] for row in RECORDS]}}},
        {"json": {"inputs": RECORDS}},
        {"json": {"instances": RECORDS}},
        {"json": {"inputs": {name: [row[name] for row in RECORDS] for name in ROWS}}},
        {"content": ROWS.to_csv(index=False), "headers": {"content-type": "text/csv"}},
    ],
    ids=["records", "split", "inputs", "instances", "columns", "csv"],
)
def test_every_form_of_request_gives_the_models_own_predictions(
    post_request, predict_directly, request_options
):
    response = post_request(**request_options)
    assert response.status_code == 200, response.text
    assert_allclose(response.json()["predictions"], predict_directly(ROWS), rtol=1e-12)


@pytest.mark.parametrize(
    "record",
    [
        {"spend": 2, "visits": 3, "member": True, "country": "007"},
        {"spend": 0.5, "visits": 3.5, "member": 0, "country": "Atlantis"},
        {"spend": 0.5, "visits": 3.5, "member": "0", "country": "NO"},
        dict.fromkeys(FEATURES),
    ],
)
def test_one_row_may_hold_integers_unseen_values_or_only_nulls(post_request, predict_directly, record):
    response = post_request(json={"dataframe_records": [record]})
    assert_allclose(response.json()["predictions"], predict_directly(pd.DataFrame([record])), rtol=1e-12)


@pytest.mark.parametrize("key", ["instances", "inputs", "dataframe_records"])
@pytest.mark.parametrize("code", ["007", 7])
def test_a_text_code_keeps_its_leading_zeros(post_request, predict_directly, key, code):
    record = {"spend": 2, "visits": 3, "member": True, "country": "007"}
    response = post_request(json={key: [record | {"country": code}]})
    assert_allclose(response.json()["predictions"], predict_directly(pd.DataFrame([record])), rtol=1e-12)


def test_a_trailing_comma_in_csv_shifts_no_column(post_request, predict_directly):
    record = {"spend": 2, "visits": 3, "member": True, "country": "NA"}
    response = post_request(
        content="spend,visits,member,country\n2,3,true,NA,\n", headers={"content-type": "text/csv"}
    )
    assert_allclose(response.json()["predictions"], predict_directly(pd.DataFrame([record])), rtol=1e-12)


def test_a_missing_column_is_named_in_the_response(post_request):
    response = post_request(json={"dataframe_records": [{"spend": 1.5, "member": True, "country": "NO"}]})
    assert response.status_code == 400
    assert "The input lacks `visits`" in response.json()["message"]
