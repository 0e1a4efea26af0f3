"""`forget` finds a user in every version, whichever `user` expression gave the ids."""

import hashlib

import pandas as pd
import pytest

from stratagem.catalog.captures import Capture
from stratagem.catalog.forgotten import ForgottenId
from stratagem.errors import InputError
from stratagem.facts.forgotten import ForgottenUsers
from stratagem.facts.semantics import require_same_semantics
from stratagem.sql import functions as F
from stratagem.workflows.capture import capture_all_sources
from stratagem.workflows.maintenance.forget import forget_users
from stratagem.workflows.maintenance.id_matching import SchemeId, _interpret_id, compute_hashes
from stratagem.workflows.maintenance.id_schemes import IdScheme
from stratagem.workflows.sources import ensure_source_copy
from stratagem.workspace import Workspace
from tests.workflows.maintenance.helpers import (
    find_prefixes_with_user,
    publish_scores,
    run_command,
    write_scores,
)

ORDERS = pd.DataFrame(
    {
        "email": ["ann@x.org", "bob@x.org", "cy@x.org"],
        "customer": [1, 2, 3],
        # Ann and Bob share account 3, which is also Cy's customer number.
        "account": [3, 3, 1],
        "at": "2024-01-01",
    }
)


def hash_email(email, salt):
    return hashlib.sha256(f"{salt}{email}".encode()).hexdigest()


def capture_version(project_directory, user, columns=ORDERS.columns):
    """Rebuild the facts under `user`, and publish a table of scores with the same ids."""
    project_directory.write("orders.csv", ORDERS[list(columns)].to_csv(index=False))
    project_directory.write(
        "stratagem.yaml", f'name: shop\nsources: {{orders: {{path: orders.csv, user: "{user}", time: at}}}}'
    )
    workspace = Workspace(project_directory.path)
    capture_all_sources(workspace, rebuild=True, confirm_loss=True)
    [facts] = (
        set(project_directory.path.glob(".stratagem/store/facts/orders/*"))
        - project_directory.seen_directories
    )
    project_directory.seen_directories.add(facts)
    users = sorted(set(pd.read_parquet(facts)["__user"]))
    publish_scores(workspace, table := write_scores(workspace, users))
    return facts, project_directory.path / ".stratagem/store" / table.path


@pytest.fixture
def shop(project_directory):
    project_directory.seen_directories = set()
    return project_directory


def read_column(directory, name):
    return sorted(pd.read_parquet(directory)[name])


def test_the_input_of_a_salted_hash_is_erased_from_every_version_and_from_later_captures(shop):
    for salt in "ab":
        facts, scores = capture_version(shop, f"sha2(concat('{salt}', email), 256)")
    result = forget_users(Workspace(shop.path), ["ann@x.org"])
    assert (result["rows"], result["not_found"], result["unmatched"]) == ({"facts": 2, "scores": 2}, [], [])
    store = shop.path / ".stratagem/store"
    for value in ("ann@x.org", hash_email("ann@x.org", "a"), hash_email("ann@x.org", "b")):
        assert find_prefixes_with_user(store, value) == set()
    assert read_column(scores, "user") == sorted(hash_email(email, "b") for email in ORDERS.email[1:])

    facts, _ = capture_version(shop, "customer")
    assert read_column(facts, "email") == ["bob@x.org", "cy@x.org"]


def test_an_id_that_is_shared_or_reused_under_another_scheme_does_not_erase_other_users(shop):
    old_facts, old_scores = capture_version(shop, "account")
    new_facts, new_scores = capture_version(shop, "customer")
    result = forget_users(Workspace(shop.path), ["1"])
    assert (result["shared"], result["ambiguous"]) == (["1"], ["1"])
    assert read_column(old_facts, "email") == read_column(new_facts, "email") == ["bob@x.org", "cy@x.org"]
    assert (read_column(old_scores, "user"), read_column(new_scores, "user")) == (["1"], ["2", "3"])


def test_a_version_that_cannot_be_matched_is_reported_and_can_be_dropped(shop):
    old_facts, old_scores = capture_version(shop, "customer", ["customer", "at"])
    new_facts, new_scores = capture_version(shop, "email", ["email", "at"])
    output = run_command(shop, "forget", "ann@x.org", "--yes").stdout
    assert "Could not be matched in `orders`, version" in output
    assert "--drop-unmatched" in output
    assert read_column(old_facts, "__user") == ["1", "2", "3"]

    assert run_command(shop, "forget", "ann@x.org", "--drop-unmatched", "--yes").exit_code == 0
    assert (old_facts.exists(), old_scores.exists()) == (False, False)
    assert read_column(new_facts, "email") == read_column(new_scores, "user") == ["bob@x.org", "cy@x.org"]
    assert Workspace(shop.path).validate_store() == {}

    # The store's own list of hashes outlives the catalog.
    for path in shop.path.glob(".stratagem/catalog.db*"):
        path.unlink()
    shop.open().snapshot(rebuild=True)
    assert shop.open().facts("orders").count() == 2


def test_a_copy_is_erased_under_an_earlier_expression(project_directory):
    project_directory.write("people.csv", ORDERS.to_csv(index=False))
    project_directory.write(
        "stratagem.yaml", "name: club\nsources: {people: {path: people.csv, user: customer}}"
    )
    copy = ensure_source_copy(Workspace(project_directory.path), "people")
    project_directory.write(
        "stratagem.yaml", "name: club\nsources: {people: {path: people.csv, user: md5(email)}}"
    )
    assert forget_users(Workspace(project_directory.path), ["bob@x.org"])["rows"] == {"copies": 1}
    assert read_column(project_directory.path / ".stratagem/store" / copy.table.path, "email") == [
        "ann@x.org",
        "cy@x.org",
    ]


@pytest.mark.slow
def test_an_input_of_an_expression_of_several_columns_must_identify_one_user(shop):
    facts, _ = capture_version(shop, "md5(concat(account, email))")
    with pytest.raises(InputError, match="several users of `orders`"):
        forget_users(Workspace(shop.path), ["3"])
    assert forget_users(Workspace(shop.path), ["ann@x.org"])["rows"] == {"facts": 1, "scores": 1}
    assert read_column(facts, "email") == ["bob@x.org", "cy@x.org"]


@pytest.mark.parametrize(
    ("earlier_user", "current_user"),
    [
        ("customer", "account"),
        ("int(customer)", "customer"),
        ("customer + 0", "customer"),
        ("dropped_column", "customer"),
    ],
)
def test_a_forgotten_id_excludes_only_its_own_user_after_an_edit(
    local_engine, project_directory, earlier_user, current_user
):
    project_directory.write(
        "stratagem.yaml", f"name: shop\nsources: {{orders: {{path: o.csv, user: {current_user}}}}}"
    )
    workspace, hash_value = Workspace(project_directory.path), compute_hashes(local_engine, ["7"])["7"]
    workspace.catalog.forgotten.create_hashes([hash_value])
    workspace.catalog.forgotten.create_ids([ForgottenId("orders", earlier_user, hash_value)])
    rows = local_engine.run_query(
        "SELECT * FROM VALUES ('7', '1'), ('8', '7'), ('A12', '2') AS t(customer, account)", {}
    )
    forgotten_users = ForgottenUsers(workspace.project.spec, workspace.catalog, workspace.store)
    remaining = forgotten_users.exclude_rows("orders", rows, F.col(current_user))
    assert sorted(row.customer for row in remaining.collect()) == ["8", "A12"]


def test_a_changed_expression_is_reported_without_its_salt(project_directory):
    project_directory.write(
        "stratagem.yaml", "name: shop\nsources: {orders: {path: o.csv, user: email, time: at}}"
    )
    workspace = Workspace(project_directory.path)
    meaning = workspace.project.spec.sources["orders"].get_fact_semantics("UTC") | {
        "user": "md5('s3cret' || email)"
    }
    with pytest.raises(InputError, match="another `user` expression") as error_info:
        require_same_semantics(workspace.project, Capture.model_construct(source="orders", meaning=meaning))
    assert "s3cret" not in str(error_info.value)


def test_a_number_is_the_input_of_an_expression_only_if_no_user_has_it_as_an_id():
    scheme = IdScheme("people", "id + 1000")
    derived_ids = {scheme: {"107": "1107", "1107": "2107"}}
    known_ids = {SchemeId(scheme, "1107"), SchemeId(scheme, "2107")}
    for user in ("107", "1107"):
        assert _interpret_id(user, [[scheme]], derived_ids, known_ids) == [SchemeId(scheme, "1107")]
