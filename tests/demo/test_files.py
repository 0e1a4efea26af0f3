"""Tests of the demo's generated events and project directory."""

from datetime import date, timedelta
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from stratagem.demo import files
from stratagem.demo.files import DEMO_SOURCES, TEMPLATE_DIRECTORY, ensure_demo_directory, write_events
from stratagem.demo.simulation import SMALL_COUNTRIES, simulate_events
from stratagem.errors import InputError

ROOT = Path(__file__).resolve().parents[2]
TODAY = date(2024, 3, 10)


def read_events(directory, source):
    return pd.read_parquet(directory / "data" / source)


def test_a_later_day_adds_files_that_continue_the_same_history(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "HISTORY_DURATION", timedelta(5))
    write_events(tmp_path / "twice", TODAY)
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.parquet")}
    write_events(tmp_path / "twice", TODAY)
    assert set(tmp_path.rglob("*.parquet")) == set(modification_times)
    write_events(tmp_path / "twice", TODAY + timedelta(3))
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times

    monkeypatch.setattr(files, "HISTORY_DURATION", timedelta(8))
    write_events(tmp_path / "once", TODAY + timedelta(3))
    for source in DEMO_SOURCES:
        assert read_events(tmp_path / "twice", source).equals(read_events(tmp_path / "once", source))
        assert read_events(tmp_path / "twice", source)["time"].max().date() == TODAY + timedelta(2)


def test_churn_correlations_are_reversed_for_small_countries_and_new_members():
    days = list(islice(simulate_events(TODAY), 84))
    events_by_source = {
        name: pa.concat_tables(day[name] for day in days).to_pandas() for name in DEMO_SOURCES
    }
    now = pd.Timestamp(TODAY + timedelta(70), tz="UTC")

    def group_recent_events(name):
        return events_by_source[name][
            events_by_source[name]["time"].between(now - timedelta(14), now)
        ].groupby("user")

    members = (
        events_by_source["signups"]
        .set_index("user")
        .join(group_recent_events("plays")["minutes"].mean(), how="inner")
    )
    members["searches"] = group_recent_events("searches").size().reindex(members.index, fill_value=0)
    members["left"] = ~members.index.isin(
        events_by_source["plays"].loc[events_by_source["plays"]["time"] > now, "user"]
    )
    in_small_country, is_new = members["country"].isin(SMALL_COUNTRIES), members["time"] > now - timedelta(30)

    def correlate_with_churn(mask, trait):
        return members.loc[mask, trait].corr(members.loc[mask, "left"])

    assert max(in_small_country.mean(), is_new.mean()) < 0.2
    assert (
        correlate_with_churn(~in_small_country, "searches")
        < -0.03
        < 0.03
        < correlate_with_churn(in_small_country, "searches")
    )
    assert correlate_with_churn(~is_new, "minutes") < -0.03 < 0.03 < correlate_with_churn(is_new, "minutes")


def test_packaged_project_links_to_the_dags_directory():
    packaged = {path.resolve() for path in TEMPLATE_DIRECTORY.rglob("*") if path.suffix in (".py", ".yaml")}
    assert packaged == {*ROOT.glob("dags/*.py"), *ROOT.glob("dags/*.yaml"), *ROOT.glob("dags/experiments/*")}


def test_default_directory_is_dags_in_a_checkout_and_otherwise_new(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert ensure_demo_directory(None) == ROOT / "dags"
    monkeypatch.chdir(tmp_path)
    experiment = ensure_demo_directory(None) / "experiments/churn.yaml"
    assert experiment.is_relative_to(tmp_path / "stratagem-demo")
    assert not experiment.is_symlink()
    experiment.write_text("# edited")
    ensure_demo_directory(None)
    assert experiment.read_text() == "# edited"


@pytest.mark.parametrize(
    ("file", "text"),
    [("notes.txt", ""), ("stratagem.yaml", "name: streaming\nsources: {plays: {path: data/plays}}")],
)
def test_demo_rejects_a_directory_with_other_files(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match="something other than the demo"):
        ensure_demo_directory(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [file]
