"""The claims of release 0.1.0 become instances. `claims` in make_0001.py describes the store."""

import itertools
import json
import time

import pytest
import sqlalchemy as sa

from moorage.db import engine, schema, transfer
from moorage.placement.size import Size
from moorage_rpc.exceptions import ClaimConflict, NoValidHost
from tests.db.released import FOLDER, lines_of, rows_of
from tests.harness import host, request

ROWS = rows_of(lines_of("claims"))
CLAIMS = {row["id"]: json.loads(row["record"]) for table, row in ROWS if table == "claims"}
OLD_HOSTS = json.loads((FOLDER / "claims.json").read_text())["answers"]["list_hosts"]
DEFAULTS = {
    "group": None,
    "building": True,
    "alternates": [],
    "image_properties": [],
    "forced": False,
}


@pytest.fixture
def upgraded(load):
    return load("claims")[0]()


@pytest.fixture
def store_unmigrated(database_url, monkeypatch):
    """Stores an export in the release's own schema, as `moorage db sync` finds it."""

    def store(lines):
        sync = schema.sync
        with monkeypatch.context() as patch:
            patch.setattr(schema, "sync", lambda database, *_: sync(database, "0001"))
            transfer.import_lines(engine.create_engine(database_url), lines, "claims")

    return store


def assert_whole(app):
    """Each claim is one instance with all its fields, and each host has the use that it had."""
    listed = app.call("list_instances")
    assert [each["uuid"] for each in listed] == sorted(CLAIMS)
    assert {each["uuid"]: each["state"] for each in listed} == {
        uuid: "running" if uuid in ("listed", "migrated") else "claimed" for uuid in CLAIMS
    }
    for uuid, claim in CLAIMS.items():
        old, new = DEFAULTS | claim, app.components.instances.get(uuid)
        assert new.size == Size(*map(old.pop, ("vcpus", "memory_mb", "disk_gb")))
        assert json.loads(json.dumps({name: getattr(new, name) for name in old})) == old
    for old, new in zip(OLD_HOSTS, app.call("list_hosts"), strict=True):
        assert old.items() <= new.items()
    assert app.call("audit") == []


def test_an_export_keeps_each_claim(upgraded):
    assert_whole(upgraded)


def test_an_upgrade_in_place_keeps_each_claim(store_unmigrated, make_app):
    store_unmigrated(lines_of("claims"))
    assert_whole(make_app())


def test_an_upgrade_that_is_cut_short_anywhere_can_be_run_again(
    store_unmigrated, database_url, make_app
):
    """MariaDB keeps what each run has done to the schema; the others keep nothing."""
    store_unmigrated(lines_of("claims"))
    schema.sync(engine.create_engine(database_url), "0002")
    refused = list(itertools.takewhile(bool, (sync_until(database_url, n) for n in range(99))))
    assert {"CREATE", "INSERT", "DROP", "UPDATE"} <= set(refused)
    assert_whole(make_app())


def sync_until(url, count):
    """Upgrades, but stops after `count` writes. Returns the verb of the next, if there is one."""
    database, writes = engine.create_engine(url), itertools.count()

    @sa.event.listens_for(database, "before_cursor_execute")
    def stop(connection, cursor, statement, *_):
        verb = statement.split()[0]
        if verb in ("CREATE", "DELETE", "INSERT", "DROP", "UPDATE") and next(writes) == count:
            raise InterruptedError(verb)

    try:
        return schema.sync(database)
    except InterruptedError as error:
        return str(error)
    finally:
        database.dispose()


def test_claims_beyond_the_first_page_are_kept(store_unmigrated, make_app):
    header, *lines, _ = lines_of("claims")
    [row] = [row for table, row in ROWS if (table, row.get("id")) == ("claims", "forced")]
    more = [f"{word}-{number}" for word in ("Vm", "vm", "v-m") for number in range(700)]
    for uuid in more:
        record = json.dumps(CLAIMS["forced"] | {"id": uuid})
        lines.append(json.dumps({"table": "claims", "row": row | {"id": uuid, "record": record}}))
    store_unmigrated([header, *lines, json.dumps({"rows": len(lines)})])
    assert [each["uuid"] for each in make_app().call("list_instances")] == sorted([*CLAIMS, *more])


def test_members_stay_in_their_groups(upgraded):
    def members(group):
        return [each["uuid"] for each in upgraded.call("list_instances", group=group)]

    assert members("apart") == ["declared", "listed"]
    assert members("together") == ["together-1", "together-2"]
    assert upgraded.place(scheduler_hints={"group": "together"}) == ["cousin"]
    assert upgraded.place(scheduler_hints={"group": "apart"}) == ["twin"]
    with pytest.raises(NoValidHost, match=r"(?i)affinity"):
        upgraded.call("move_instance", instance_uuid="listed")


@pytest.mark.parametrize("uuid", ["listed", "unlisted"])
def test_a_claim_moves_only_within_the_aggregates_of_its_host(upgraded, uuid):
    upgraded.call("update_inventory", hosts=[host("large", memory_mb=2**20)])
    assert upgraded.call("show_instance", instance_uuid=uuid)["request"] is None
    with pytest.raises(NoValidHost, match="not in every aggregate of home"):
        upgraded.call("move_instance", instance_uuid=uuid, host="large")
    before = upgraded.used()
    assert upgraded.call("move_instance", instance_uuid=uuid)["host"] == "twin"
    upgraded.call("confirm_move", instance_uuid=uuid)
    size = CLAIMS[uuid]["memory_mb"]
    assert upgraded.used() == before | {
        "home": before["home"] - size,
        "twin": before["twin"] + size,
    }
    with pytest.raises(NoValidHost, match="not in every aggregate of twin"):
        upgraded.call("move_instance", instance_uuid=uuid, host="cousin")
    assert upgraded.call("audit") == []


def test_a_claim_adopts_the_request_that_asks_for_it_again(upgraded):
    before = upgraded.used()
    with pytest.raises(ClaimConflict):
        upgraded.place(ids=["unlisted"])  # of another size
    again = request(ids=["unlisted"], vcpus=2, memory_mb=2048, root_gb=20)
    again["request_spec"]["availability_zone"] = "east"
    assert upgraded.call("select_destinations", **again)[0]["host"] == "home"
    assert upgraded.used() == before
    kept = upgraded.call("show_instance", instance_uuid="unlisted")["request"]
    assert (kept["availability_zone"], kept["flavor"]["root_gb"]) == ("east", 20)
    move = upgraded.call("move_instance", instance_uuid="unlisted", host="cousin")
    assert move["host"] == "cousin"  # in its zone, though not in both aggregates
    assert upgraded.call("audit") == []


def test_a_servers_claim_has_the_servers_request_and_goes_with_it(upgraded):
    [uuid] = [each["uuid"] for each in upgraded.call("list_instances") if each["server"] == "web"]
    shown = upgraded.call("show_instance", instance_uuid=uuid)
    assert shown["request"]["availability_zone"] == "east"
    with pytest.raises(ClaimConflict):
        upgraded.call("release_instances", instance_uuids=[uuid])
    upgraded.call("move_instance", instance_uuid=uuid, host="cousin")
    upgraded.call("confirm_move", instance_uuid=uuid)
    assert upgraded.call("show_server", name="web")["host"] == "cousin"
    upgraded.call("delete_server", name="web")
    upgraded.settle()
    assert {each["uuid"] for each in upgraded.call("list_instances")} == CLAIMS.keys() - {uuid}
    assert upgraded.call("audit") == []


def test_an_unlisted_claim_expires_an_hour_after_the_upgrade(upgraded):
    def state_at(moment):
        upgraded.database.now = moment
        upgraded.call("update_inventory", hosts=[host("home", instances=["listed"])])
        return upgraded.call("show_instance", instance_uuid="unlisted")["state"]

    since = upgraded.call("show_instance", instance_uuid="unlisted")["since"]
    assert since == pytest.approx(time.time(), abs=600)
    assert [state_at(since + 3599), state_at(since + 3601)] == ["claimed", "missing"]
