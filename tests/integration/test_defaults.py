"""What default settings must not lose on a broker that others use too."""

import json
import shutil

import amqp
import oslo_messaging
import pytest

from moorage_rpc.client import Client
from tests.harness import host, request
from tests.integration.programs import Daemon, write_config
from tests.integration.rig import Cloud, envelope, wait
from tests.integration.services import amqp_connection

INFO = "notifications.info"
OTHERS = amqp.Message(envelope("billing"), content_type="application/json")


@pytest.fixture
def channel(broker):
    with amqp_connection(broker) as connection:
        yield connection.channel()


def drain(channel, queue):
    """Gives the first instance of each placement event, and None for any other message."""
    found = []
    while message := channel.basic_get(queue, no_ack=True):
        text = json.loads(json.loads(message.body).get("oslo.message", "{}"))
        found.append(text.get("payload", {}).get("instance_uuids", [None])[0])
    return found


def stuck(cloud):
    return str(cloud.call("show_status")["stuck"])


@pytest.mark.parametrize("exchange", ["moorage", "shared"])
def test_new_events_skip_a_full_queue_and_nothing_is_taken_from_it(start, channel, exchange):
    cloud = start(limits={"unread_notifications": 5}, DEFAULT={"control_exchange": exchange})
    cloud.call("update_inventory", hosts=[host("a")])
    cloud.place(ids=["first"])
    wait(lambda: channel.queue_declare(INFO, auto_delete=False).message_count == 1)
    for _ in range(4):
        channel.basic_publish(OTHERS, exchange, INFO)
    wait(lambda: "5 notifications are unread" in stuck(cloud))
    cloud.place(ids=["skips"])
    wait(lambda: "1 have been dropped" in stuck(cloud))
    if exchange == "moorage":
        wait(lambda: len(cloud.events("scheduler.select_destinations.end")) == 2)
    else:  # the others' events still reach the queue
        channel.basic_publish(OTHERS, exchange, INFO)
        wait(lambda: "6 notifications are unread" in stuck(cloud))
    assert drain(channel, INFO) == ["first", *[None] * (4 + (exchange == "shared"))]
    cloud.place(ids=["last"])
    assert wait(lambda: drain(channel, INFO)) == ["last"]
    wait(lambda: "unread" not in stuck(cloud))
    assert "with no listener, new events skip it" in (cloud.folder / "daemon-0.log").read_text()
    channel.exchange_delete("shared")


def test_a_slow_listener_loses_nothing_and_is_told_of(start, channel):
    cloud = start(limits={"unread_notifications": 2})
    cloud.call("update_inventory", hosts=[host("a")])
    channel.queue_declare(INFO, auto_delete=False)
    channel.basic_qos(0, 1, False)
    channel.basic_consume(INFO, callback=lambda message: None)
    for _ in range(5):
        cloud.place()
    wait(lambda: "4 notifications are unread, and its listeners are behind; 0 " in stuck(cloud))


def test_a_deleted_notification_queue_gets_its_events_again_but_a_restart_repeats_none(
    start, channel
):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("a")])
    cloud.place(ids=["one"])
    cloud.daemons[0].terminate()
    cloud.daemons[0].wait()
    cloud.start()
    cloud.place(ids=["two"])
    wait(lambda: len(cloud.events("scheduler.select_destinations.end")) == 2)
    assert channel.queue_delete(INFO) == 2
    wait(lambda: channel.queue_declare(INFO, auto_delete=False).message_count == 2)
    assert drain(channel, INFO) == ["one", "two"]


def test_a_transient_queue_becomes_durable_and_keeps_its_casts(tmp_path, broker, channel):
    cloud = Cloud(tmp_path, broker)
    try:
        channel.queue_declare("moorage", auto_delete=False)
        channel.basic_publish(
            amqp.Message(envelope("update_inventory", hosts=[host("a")])), "", "moorage"
        )
        daemon = cloud.start()
        assert cloud.used() == {"a": 0}
        daemon.terminate()
        assert daemon.wait() == 0
        assert channel.queue_declare("moorage", durable=True, auto_delete=False).queue == "moorage"
    finally:
        cloud.close()


def test_a_cast_that_no_queue_takes_raises(tmp_path, broker, channel, monkeypatch):
    monkeypatch.setattr("moorage_rpc.rabbit.sender._UNROUTABLE_SECONDS", 1)
    channel.queue_delete("moorage")
    config = write_config(tmp_path / "m.conf", {"DEFAULT": {"transport_url": broker}})
    with (
        Client.from_config(config) as client,
        pytest.raises(oslo_messaging.MessageDeliveryFailure, match="No queue takes"),
    ):
        client.cast("select_destinations", **request())


@pytest.mark.parametrize("database", ["empty", "a copy"])
def test_a_daemon_with_another_database_takes_no_message_and_says_why(start, tmp_path, database):
    cloud, folder = start(), tmp_path / "other"
    first = cloud.call("ping")
    folder.mkdir()
    if database == "a copy":
        for file in tmp_path.glob("moorage.sqlite*"):
            shutil.copy(file, folder)
    sections = {"DEFAULT": {"transport_url": cloud.url, "state_path": folder}}
    log = tmp_path / "daemon-other.log"
    with (
        log.open("w") as out,
        Daemon(write_config(folder / "m.conf", sections), stdout=out, stderr=out) as second,
    ):
        wait(lambda: "a daemon with another database" in log.read_text())
        assert {cloud.call("ping") for _ in range(10)} == {first}
        if database == "empty":
            assert second.wait(60) == 1
            assert log.read_text().splitlines()[-1].startswith("moorage-server: a daemon with")
    assert "Now the leader" not in log.read_text()
