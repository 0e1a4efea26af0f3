import pytest

from stratagem.spec.experiment import LabelSpec
from stratagem.spec.measure import MeasureSpec
from stratagem.spec.project import ProjectSpec
from stratagem.workflows.source_changes import find_scoring_conflict

LABEL = LabelSpec(source="orders", agg="any", horizon="7d")
MEASURES = {"minutes": MeasureSpec(source="calls", agg="sum", of="minutes")}
QUERY = "SELECT customer AS id, at, seconds / 60 AS minutes FROM log"


def create_project(timezone="UTC", **source_edits):
    sources = {
        "orders": {"path": "orders.csv", "user": "customer", "time": "at"},
        "log": {"path": "log.csv"},
        "calls": {"sql": QUERY, "user": "id", "time": "at"},
        "unused": {"path": "unused.csv", "user": "customer", "time": "at"},
    }
    sources = {name: source | source_edits.get(name, {}) for name, source in sources.items()}
    return ProjectSpec.model_validate({"name": "shop", "timezone": timezone, "sources": sources})


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"orders": {"user": "account"}}, "`sources.orders.user`"),
        ({"calls": {"time": "ended"}}, "`sources.calls.time`"),
        ({"orders": {"known_at": "loaded"}}, "`sources.orders.known_at`"),
        ({"timezone": "Asia/Tokyo"}, "`timezone`"),
        ({"calls": {"sql": QUERY.replace("customer", "account")}}, "the column `id` of `calls`"),
        ({"calls": {"sql": QUERY.replace("60", "3600")}}, "the column `minutes` of `calls`"),
    ],
)
def test_an_edit_of_a_sources_meaning_is_named(edits, expected):
    assert expected in find_scoring_conflict(create_project(), create_project(**edits), LABEL, MEASURES)


@pytest.mark.parametrize(
    "edits",
    [
        {"orders": {"user": "`Customer`", "path": "moved/*.csv", "late": "30d"}},
        {"unused": {"user": "account"}},
        {"calls": {"sql": "select l.customer id, l.at as at, seconds/60 minutes, 1 AS added from log l"}},
    ],
)
def test_other_edits_do_not_stop_scoring(edits):
    assert find_scoring_conflict(create_project(), create_project(**edits), LABEL, MEASURES) is None


def test_a_plain_tables_model_does_not_depend_on_its_user():
    label = LabelSpec(source="log", value="outcome")
    assert find_scoring_conflict(create_project(), create_project(log={"user": "id"}), label, {}) is None


def test_any_edit_of_a_query_that_cannot_be_parsed_stops_scoring():
    query = QUERY.replace("seconds", "(interval - 1)")
    trained, current = (create_project(calls={"sql": sql}) for sql in (query, query.replace("60", "3600")))
    assert find_scoring_conflict(trained, trained, LABEL, MEASURES) is None
    assert "of `calls` has changed" in find_scoring_conflict(trained, current, LABEL, MEASURES)
