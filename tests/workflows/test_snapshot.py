"""Cohort snapshots, and the profiles and reports that are stored with them."""

import random
from collections import Counter
from datetime import date, timedelta

import pytest

from stratagem.workflows import capture, snapshot
from stratagem.workflows.overview import get_cohort_history
from stratagem.workspace import Workspace

PROJECT = """
name: shop
sources:
  visits: {path: visits.csv, user: id, time: at}
  plans: {path: plans.csv, user: id, static: true}
attributes:
  visits_2d: {source: visits, agg: count, window: 2d}
  town: {source: visits, agg: last, of: town}
cohorts:
  active: {where: visits_2d > 0}
"""
FIRST_DAY = date(2024, 3, 1)
DAYS = [FIRST_DAY + timedelta(step) for step in range(13)]


def get_town(user):
    return "Oslo" if user % 3 else "Rome" if user % 20 else "Rare"


@pytest.fixture
def visits(project_directory):
    generator = random.Random(0)
    visits = [(user, day) for day in DAYS[:-1] for user in range(60) if generator.random() < 0.4]
    project_directory.write("stratagem.yaml", PROJECT)
    project_directory.write("plans.csv", "id,plan\n1,free\n")
    project_directory.write(
        "visits.csv",
        "id,at,town\n" + "".join(f"{user},{day} 12:00:00,{get_town(user)}\n" for user, day in visits),
    )
    return visits


def test_one_pass_serves_a_backfill_in_any_order_and_counts_its_mix_and_turnover(project_directory, visits):
    workspace = Workspace(project_directory.path)
    assert capture.capture_source(workspace, "visits", DAYS[2], include_later_days=True).frontier == DAYS[-1]
    capture.capture_source(workspace, "plans", DAYS[2], include_later_days=True)
    # The second pass puts a day between two that are stored, and one before them all.
    for days in ([DAYS[4], DAYS[9], DAYS[10]], [DAYS[6], DAYS[2]]):
        snapshot.create_snapshots(workspace, "active", days)

    def get_members(day):
        return {user for user, visit_day in visits if day - timedelta(2) <= visit_day < day}

    days = [DAYS[index] for index in (2, 4, 6, 9, 10)]
    cohort_days = get_cohort_history(workspace, "active").days
    assert [(cohort_day.day, cohort_day.member_count) for cohort_day in cohort_days] == [
        (day, len(get_members(day))) for day in days
    ]
    for cohort_day, previous_day in zip(cohort_days, [None, *days], strict=False):
        current_members, previous_members = (
            get_members(cohort_day.day),
            get_members(previous_day or cohort_day.day),
        )
        assert cohort_day.profile.model_dump() == {
            "mix": {
                "town": {
                    name: count
                    for name, count in Counter(map(get_town, current_members)).items()
                    if count >= 5
                }
            },
            "since": previous_day,
            "joined": len(current_members - previous_members),
            "left": len(previous_members - current_members),
        }

    reopened_workspace = Workspace(project_directory.path)
    for day in days:
        for source in ("visits", "plans"):
            capture.capture_source(reopened_workspace, source, day, include_later_days=True)
        for cohort in (None, "active"):
            snapshot.create_snapshots(reopened_workspace, cohort, [day])
    assert capture.get_frontier(reopened_workspace) == DAYS[-1]
    assert "database" not in vars(reopened_workspace.engine)
    workspace.engine.close()


def test_a_cohort_report_holds_no_value_of_each(project_directory, visits):
    project_directory.write("stratagem.yaml", PROJECT + "  mixed: {rules: [{each: town, max_share: 60%}]}\n")
    project_directory.open().snapshot()
    report = get_cohort_history(Workspace(project_directory.path), "mixed").latest.report
    assert report["rules"][0]["available"] == 60
    assert "Rare" not in str(report)


def test_cohorts_that_are_profiled_together_keep_their_own_counts(project_directory, visits):
    project_directory.write("stratagem.yaml", PROJECT + "  busy: {where: visits_2d > 1}\n")
    project_directory.open().snapshot(DAYS[5], DAYS[6])
    for cohort, min_visit_count in (("active", 1), ("busy", 2)):
        previous_members, members = (
            {
                user
                for user, count in Counter(
                    user for user, day in visits if end - timedelta(2) <= day < end
                ).items()
                if count >= min_visit_count
            }
            for end in DAYS[5:7]
        )
        profile = get_cohort_history(Workspace(project_directory.path), cohort).latest.profile
        assert (profile.joined, profile.left) == (
            len(members - previous_members),
            len(previous_members - members),
        )
        assert profile.mix["town"]["Oslo"] == Counter(map(get_town, members))["Oslo"]
