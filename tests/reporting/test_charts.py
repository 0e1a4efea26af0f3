"""The text and style of rendered charts."""

from xml.etree import ElementTree

import matplotlib

from stratagem.reporting import model_charts, search_charts
from tests.reporting.sample_contents import NAMES, SCRIPT, TRIALS, make_minimal_contents


def list_texts(chart):
    return [element.text for element in ElementTree.fromstring(chart.svg).iterfind(".//{*}text")]


def test_names_are_rendered_literally_and_long_names_are_elided():
    charts = make_minimal_contents("multiclass").charts
    assert set(NAMES) - set(list_texts(charts["importance"])) == {"日本" * 40}
    assert f"{('日本' * 7)[:13]}…{('日本' * 7)[1:]}" in list_texts(charts["importance"])
    assert "_a *b* [c](d)" in list_texts(charts["roc"])
    assert SCRIPT in list_texts(charts["importances"])
    assert all(chart.png.startswith(b"\x89PNG") for chart in charts.values())


def test_control_characters_and_zero_importances_are_drawn():
    (chart,) = model_charts.draw_model_charts({}, {"a\x00b\nc": 0.0, r"$\nonsense$": 0.0}).values()
    assert list_texts(chart)[:4] == ["a b c", "0.0%", r"$\nonsense$", "0.0%"]


def test_single_trial_charts_ignore_the_callers_style():
    charts = search_charts.draw_search_charts(TRIALS[:1], "auc", 1, {})
    assert list(charts) == ["history", "timeline"]
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert search_charts.draw_search_charts(TRIALS[:1], "auc", 1, {}) == charts
