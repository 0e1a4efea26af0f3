"""Connections to PostgreSQL."""

from dataclasses import replace

import pytest
import sqlalchemy as sa

from stratagem.catalog import database
from stratagem.errors import InputError
from stratagem.spec.settings import Settings


@pytest.fixture
def settings(tmp_path, postgres):
    return Settings(tmp_path, str(tmp_path), postgres, None, {})


def test_a_url_keeps_its_options_when_the_component_schema_is_added(settings):
    custom_settings = replace(settings, database=f"{settings.database}?options=-cwork_mem%3D7MB")
    with database.connect_database(custom_settings, "optuna").connect() as connection:
        row = connection.exec_driver_sql("SELECT current_schema(), current_setting('work_mem')").one()
    assert row == ("stratagem_optuna", "7MB")


def test_a_password_may_contain_any_character(tmp_path):
    url = Settings(tmp_path, "", "postgres://me:a{b}@c?%2F@localhost/db", None, {}).get_database_url("optuna")
    assert sa.make_url(url.format()).password == "a{b}@c?/"


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [("s3cret", "s3cret2", "password authentication failed"), ("postgresql", "mysql", "must be a URL like")],
)
def test_a_database_that_cannot_be_used_is_rejected_without_its_password(
    settings, original, replacement, message
):
    with pytest.raises(InputError, match=message) as error_info:
        database.connect_database(
            replace(settings, database=settings.database.replace(original, replacement)), "catalog"
        )
    assert "s3cret" not in str(error_info.value)
