"""The report, rendered in a browser."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

from stratagem.evaluation import gate
from stratagem.evaluation.scoring import evaluate_examples
from stratagem.reporting.contents import RunResult
from stratagem.reporting.page import render_report
from tests.models.tables import make_examples, make_problem
from tests.reporting.sample_contents import (
    LONG_NAME,
    NAMES,
    SCRIPT,
    make_full_contents,
    make_minimal_contents,
)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a report offline. Any subresource request or console message fails the test."""
    with browser.new_context(offline=True) as context:
        page, events = context.new_page(), []
        page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
        page.on("console", lambda message: events.append(message.text))

        def open_page(contents):
            (tmp_path / "report.html").write_text(render_report(contents), encoding="utf-8")
            page.goto((tmp_path / "report.html").as_uri())
            return page

        yield open_page
    assert events == []


def get_text(page, selector):
    return " ".join(page.locator(selector).first.inner_text().split())


def list_section_ids(page):
    return page.eval_on_selector_all("section", "elements => elements.map(element => element.id)")


def list_chart_titles(page):
    """Return the titles of the charts that the browser decoded."""
    alt_texts = page.eval_on_selector_all(
        "img", "elements => elements.filter(element => element.naturalWidth).map(element => element.alt)"
    )
    return [alt.removeprefix("Chart: ") for alt in alt_texts]


def test_the_verdict_comes_first_and_the_replay_last(open_report):
    page = open_report(make_full_contents())
    assert (
        " ".join(list_section_ids(page))
        == "verdict funnel mix segments search slices calibration importances replay"
    )
    assert get_text(page, "h2") == "The model did not pass the gate, and is not registered."
    assert "clearly better than the same model on a random sample" in get_text(page, ".verdict p")
    assert "Clearly worse than the champion in country: Norway" in get_text(page, ".checks")
    assert page.locator(".checks li").first.get_attribute("class") == "failed"
    assert shlex.split(page.locator("#replay pre").inner_text()) == make_full_contents().replay_command


def test_names_are_escaped(open_report):
    page = open_report(make_full_contents())
    assert page.locator("script, [onerror]").count() == 0
    assert page.title() == "churn · shop · 01234567"
    for section in ("#mix", "#slices", "#importances"):
        section_text = page.locator(section).text_content()
        assert [name for name in [*NAMES, LONG_NAME] if name not in section_text] == []
    for section in ("header", ".warning", "#segments", "#search"):
        assert SCRIPT in get_text(page, section)
    assert page.locator("#replay a").get_attribute("href") == make_full_contents().airflow_url


def test_funnel_and_rule_tables_show_their_counts(open_report):
    page = open_report(make_full_contents())
    assert get_text(page, "#funnel table") == (
        "Examples 6,000 Unlabelled their label is null \N{MINUS SIGN}300 Test 1,200 Train 4,500 "
        "Train, stratified 50.0% positive 1,500"
    )
    assert get_text(page, "#mix tbody tr").endswith("min_share 40%; limits the size 13.3% 600 40.0% 600")
    assert get_text(page, "#mix tbody tr:last-child") == "3 more 20.0% 900 20.0% 300"
    assert "No weight stands for 12 examples" in get_text(page, "#mix p")


def test_excess_slices_are_collapsed_except_regressions_and_all_are_printed(open_report):
    page, slices = open_report(make_full_contents()), make_full_contents().result.evaluation.slices
    rows = page.locator("#slices tbody tr:visible")
    assert rows.count() < 60 < 200 < len(slices)
    regressed_scale = rows.filter(has_text="Norway").locator(".scale").last
    assert regressed_scale.get_attribute("class") == "scale worse"
    scale, interval = regressed_scale.bounding_box(), regressed_scale.locator("i").bounding_box()
    assert scale["x"] <= interval["x"] < interval["x"] + interval["width"] < scale["x"] + scale["width"] / 2
    page.emulate_media(media="print")
    count_visible_script = "elements => elements.filter(element => element.checkVisibility()).length"
    assert page.eval_on_selector_all("#slices tbody tr", count_visible_script) == 1 + len(slices)


@pytest.mark.parametrize("width", [320, 700, 1280])
def test_nothing_is_wider_than_the_screen(open_report, width):
    page = open_report(make_full_contents())
    page.set_viewport_size({"width": width, "height": 800})
    page.eval_on_selector_all("details", "elements => elements.forEach(element => element.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize(
    ("task", "metric", "curves", "calibration"),
    [
        ("binary", "log loss", ["Calibration", "ROC", "Precision and recall"], "to be positive"),
        ("multiclass", "log loss", ["Calibration", "ROC", "Precision and recall"], "against the rest"),
        ("regression", "RMSE", ["Calibration"], "The mean prediction is"),
    ],
)
def test_report_without_rules_or_slices_is_complete(open_report, task, metric, curves, calibration):
    page = open_report(make_minimal_contents(task))
    assert get_text(page, "h2") == "The model passed the gate, and version 1 became the champion."
    assert get_text(page, ".verdict p").startswith(f"On 1,200 test examples, its {metric} is ")
    assert get_text(page, ".metrics thead") == "On the test set This model Gain over the baseline"
    assert "There are no rules" in get_text(page, "#mix")
    assert "names no slices" in get_text(page, "#slices")
    assert calibration in get_text(page, "#calibration")
    assert list_chart_titles(page)[3:] == [*curves, "Importance of the features"]


def test_undefined_metrics_and_incomparable_champion_are_reported(open_report):
    evaluation = evaluate_examples(
        make_problem(), make_examples([1] * 5), np.full(5, 0.8), {"baseline": np.full(5, 0.5)}, {}
    )
    checks = [gate.check_against_baseline(evaluation, "auc")]
    result = RunResult(
        metric="auc", evaluation=evaluation, checks=checks, champion="2", not_comparable=SCRIPT
    )
    page = open_report(replace(make_minimal_contents("binary"), result=result))
    assert get_text(page, ".verdict p") == (
        "On 5 test examples, its AUC is undefined. It cannot be compared with the champion (version 2)."
    )
    assert get_text(page, ".metrics tbody tr") == "AUC undefined undefined"
    assert get_text(page, "#verdict .note").endswith(f"The champion is not comparable. {SCRIPT}")


def test_single_user_slice_from_an_earlier_release_is_omitted():
    contents = make_full_contents()
    evaluation = contents.result.evaluation
    first_slice = evaluation.slices[0]
    single_user_slice = first_slice.model_copy(
        update={"name": f"{first_slice.name} ann@example.com", "users": 1}
    )
    result = replace(
        contents.result, evaluation=evaluation.model_copy(update={"slices": [single_user_slice, first_slice]})
    )
    assert "ann@example.com" not in render_report(replace(contents, result=result))
