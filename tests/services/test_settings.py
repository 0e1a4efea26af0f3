"""Tests that passwords in database and MLflow URLs are parsed correctly and never displayed."""

import os
import traceback
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import quote

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from psycopg2.extensions import parse_dsn

from stratagem.catalog import database
from stratagem.demo.files import ensure_demo_directory
from stratagem.errors import InputError
from stratagem.services.addresses import LOOPBACK, find_free_port
from stratagem.spec.settings import Settings
from stratagem.spec.url import Url
from stratagem.tracking.connection import set_login_environment
from stratagem.workspace import Workspace
from tests.services.leaks import find_leaks, make_special_password

PASSWORD = make_special_password("word")


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, "own")
    default_settings = Settings(tmp_path, str(tmp_path), None, None, {})
    yield default_settings
    set_login_environment(default_settings)


@given(
    password=st.text("xyz1@%/{}$?#:[],&= é", min_size=1).filter(lambda text: "%11" not in text),
    encode=st.booleans(),
    location=st.sampled_from(["db.example/shop", "db.example:5433/shop", "[::1]:5433/shop"]),
    query=st.sampled_from(["", "?sslmode=require", "?application_name=me@work"]),
)
def test_both_drivers_receive_the_full_password_whether_or_not_it_is_encoded(
    password, encode, location, query
):
    url = Url.parse(
        f"postgresql://me@team:{quote(password, safe='') if encode else password}@{location}{query}"
    )
    assert (url.user, url.password, url.location) == ("me@team", password, location)
    assert (
        sa.make_url(url.to_encoded_string().format()).password
        == parse_dsn(url.to_encoded_string())["password"]
        == password
    )


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://me:{PASSWORD}@db.example/shop",
        f"postgresql://db.example/shop?user=me&password={PASSWORD}",
        f"postgresql://me@db.example/shop?sslpassword={PASSWORD}&sslmode=require",
    ],
)
@pytest.mark.parametrize("key", ["database", "mlflow"])
def test_redacted_uri_has_the_location_and_no_password(settings, key, url):
    redacted_uri = replace(settings, **{key: url}).redacted_tracking_uri
    assert "db.example/shop" in redacted_uri
    assert find_leaks([PASSWORD], {"shown": redacted_uri.encode()}) == []


def test_at_sign_in_a_file_path_is_not_redacted(settings):
    for uri in ("sqlite:////home/a:b@c/mlflow.db", "file:///home/me@work/runs"):
        assert replace(settings, mlflow=uri).redacted_tracking_uri == uri


def test_one_projects_login_is_not_sent_to_anothers_server(settings):
    set_login_environment(replace(settings, mlflow=f"https://me:{PASSWORD}@one.example"))
    assert os.environ["MLFLOW_TRACKING_PASSWORD"] == PASSWORD
    set_login_environment(replace(settings, mlflow="https://two.example"))
    assert os.environ["MLFLOW_TRACKING_PASSWORD"] == "own"


@pytest.fixture
def unauthorized_server():
    class UnauthorizedHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

    with HTTPServer((LOOPBACK, 0), UnauthorizedHandler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"{LOOPBACK}:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("key", "url", "message"),
    [
        ("database", "postgresql://tests:{password}@{postgres}", "password authentication failed"),
        ("database", "postgresql://{postgres}?user=tests&password={password}", "authentication failed"),
        ("database", "postgresql://tests:{password}@{closed}/shop", "Connection refused"),
        ("database", "postgresql://tests:wordKq7x", "must be a URL like"),
        ("database", "tests:{password}@{postgres}", "must be a URL like"),
        ("mlflow", "http://me:{password}@{refusing}", "refused the login"),
        ("mlflow", "http://me:{password}@{closed}", "Connection refused"),
        ("mlflow", "http://me:{password}@{closed}x", "must be a URL like"),
        ("store", "s3://me:wordKq7x@bucket/store", "cannot hold a password"),
    ],
)
def test_connection_error_has_the_cause_and_no_password(
    project_directory, settings, postgres, unauthorized_server, monkeypatch, caplog, key, url, message
):
    locations = {
        "postgres": Url.parse(postgres).location,
        "closed": f"{LOOPBACK}:{find_free_port()}",
        "refusing": unauthorized_server,
    }
    monkeypatch.setenv("SERVER_URL", url.format(password=PASSWORD, **locations))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    project = ensure_demo_directory(project_directory.path / "project")
    with (project / "stratagem.yaml").open("a") as file:
        file.write(f"{key}: ${{SERVER_URL}}\n")
    with pytest.raises(Exception, match=message) as exc_info:
        Workspace(project).tracker.open_experiment("churn")
    output = "".join(traceback.format_exception(exc_info.value)) + caplog.text
    assert find_leaks([PASSWORD], {"error": output.encode()}) == []


def test_a_database_serves_one_project(settings, postgres):
    with sa.create_engine(postgres, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool).connect() as server:
        server.exec_driver_sql("CREATE DATABASE claimed")
    shop = replace(settings, database=f"{postgres.rpartition('/')[0]}/claimed", project="shop")
    renamed = replace(shop, project="store")
    database.connect_database(shop, "catalog").dispose()
    engine = database.connect_database(shop, "catalog")
    with pytest.raises(InputError, match="belongs to the project `shop`") as exc_info:
        database.connect_database(renamed, "catalog")
    with engine.begin() as connection:
        connection.exec_driver_sql(str(exc_info.value).rpartition("run: ")[2])
    engine.dispose()
    database.connect_database(renamed, "catalog").dispose()
