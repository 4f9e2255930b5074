import logging

import pytest

from moorage.db.store import DatabaseUnavailable
from moorage.openstack.nova import recorder
from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import boot


def away(*arguments):
    raise DatabaseUnavailable("away")


def test_a_decision_waits_for_the_database_and_the_boot_does_not(cloud, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cloud.app.store, "writing", away)
        assert cloud.hosts(boot())[0][0] == "compute-1"
        with pytest.raises(DatabaseUnavailable):
            cloud.recorder.backlog.flush()
    assert [each["host"] for each in cloud.decisions("vm")] == ["compute-1"]


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_in_doubt_is_stored_once(cloud, monkeypatch, lands):
    commit = cloud.app.database.commit
    with pytest.raises(NoValidHost):
        cloud.send(boot("a", "b", flavor={"vcpus": 1000}))
    with monkeypatch.context() as patch:
        patch.setattr(cloud.app.database, "commit", lambda: away(lands and commit()))
        with pytest.raises(DatabaseUnavailable):
            cloud.recorder.backlog.flush()
    cloud.send(boot("c"))
    assert [len(cloud.decisions(uuid)) for uuid in "abc"] == [1, 1, 1]
    [event] = cloud.app.events("scheduler.select_destinations.error")
    assert event["instance_uuids"] == ["a", "b"]


def test_the_oldest_records_are_dropped_and_status_counts_them(cloud, app, monkeypatch):
    monkeypatch.setattr(recorder, "_MOST_WAITING", 450)
    cloud.recorder = small = recorder.Recorder(app.store)
    app.membership.trouble_sources = [small.backlog.troubles]
    for number in range(453):
        small.note_decision(str(number), {"request_id": None}, {})
    assert [len(cloud.decisions(uuid)) for uuid in ("2", "3", "452")] == [0, 1, 1]
    with app.store.writing() as tx:
        app.membership.renew(tx, None)
    [stuck] = app.call("show_status")["stuck"]
    assert stuck["what"] == "records of Nova's requests, on test"
    assert stuck["why"].startswith("3 dropped")


def test_a_record_that_cannot_be_stored_harms_no_other(cloud):
    cloud.send(boot("earlier"))
    cloud.recorder.note_decision("odd", {"request_id": None}, {"weight": object()})
    cloud.send(boot("later"))
    assert [len(cloud.decisions(uuid)) for uuid in ("earlier", "odd", "later")] == [1, 0, 1]
    assert cloud.recorder.backlog.dropped == 1


def test_the_log_names_each_server(cloud, caplog):
    caplog.set_level(logging.INFO)
    cloud.send(boot("a", "b", flavor={"name": "small"}))
    with pytest.raises(NoValidHost):
        cloud.send(boot("c", "d", flavor={"vcpus": 99}))
    assert "Placed a on compute-1, b on compute-2 (boot, flavor small, project 111" in caplog.text
    assert "Refused c, d (boot, flavor " in caplog.text
