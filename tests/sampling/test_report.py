import json

import numpy as np
import pytest

from stratagem.sampling import Report
from stratagem.sampling.allocation import allocate_rows
from stratagem.sampling.constraints import CellRule, ConstraintSet


@pytest.fixture
def report():
    values = {"<script>\x1b[2J": np.array([0]), "US": np.array([1])}
    rules = [
        CellRule("each country", {"share": "equal"}, np.array([0, 1]), values),
        CellRule("age < 18", {"max_count": 0}, np.array([2])),
    ]
    constraints = ConstraintSet.from_rules(np.array([100, 300, 7]), rules)
    return Report.from_allocation(constraints, allocate_rows(constraints))


def test_report_round_trips_through_json(report):
    assert Report.from_dict(json.loads(json.dumps(report.to_dict()))) == report


def test_report_prints_as_a_table(report):
    assert str(report).splitlines() == [
        "rule            wanted       available         got          if dropped",
        "each country    share equal        400  98.3%  200  100.0%        +200",
        "  US                               300  73.7%  100   50.0%",
        "  <script> [2J                     100  24.6%  100   50.0%",
        "age < 18        max_count 0          7   1.7%    0    0.0%          +7",
        "Kept 200 of 407 rows. Effective size: 160.",
        "The size is limited by `each country` and `age < 18`.",
        "Unrepresented: 7 rows, in cells from which none was kept.",
    ]


def test_notebook_chart_shows_both_shares_and_escapes_html(report):
    html = report._repr_html_()
    assert "width:73.7%" in html
    assert "width:50.0%" in html
    assert "<script>" not in html
    assert "age &lt; 18" in html
