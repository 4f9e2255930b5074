"""The notifications, beside those that Nova's own code makes of the same requests."""

import json
import socket

import pytest
from oslo_messaging.notify import _impl_test

from moorage.openstack.nova.endpoint import SchedulerEndpoint
from moorage.openstack.nova.notifications import Notifications
from moorage.openstack.nova.objects import NoValidHost
from moorage.openstack.nova.payloads import Spec
from tests.openstack.nova.captures import CELL, DATA, ZONE_AGGREGATE, boot, capture, selecting

NOVAS = capture("notifications")


def public(value):
    """Replaces the private attributes that Nova's legacy payload leaks by the plain fields."""
    if isinstance(value, list):
        return [public(each) for each in value]
    if not isinstance(value, dict):
        return value
    if "_changed_fields" in value:
        value = {k.removeprefix("_obj_"): v for k, v in value.items() if k.startswith("_obj_")}
    return {key: public(each) for key, each in value.items()}


@pytest.fixture
def sent(cloud):
    """Sends a request, and gives the context and the message of each notification."""

    def send(message, form="both", driver=("test",)):
        cloud.conf.set_override("host", "controller")
        cloud.conf.set_override("notification_format", form, "notifications")
        cloud.conf.set_override("driver", list(driver), "oslo_messaging_notifications")
        notifications = Notifications(cloud.conf)
        cloud.endpoint = SchedulerEndpoint(cloud.scheduler, cloud.recorder, notifications)
        _impl_test.reset()
        try:
            cloud.send(message)
        except NoValidHost:
            assert cloud.sent_failure
        assert _impl_test.NOTIFICATIONS == []  # the answer has waited for none
        notifications.backlog.flush()
        return [each[:2] for each in _impl_test.NOTIFICATIONS]

    return send


@pytest.mark.parametrize("name", NOVAS)
def test_the_payloads_are_novas(name):
    case = NOVAS[name]
    start = Spec.of(case["spec"])
    end = start.placed(case["uuids"][-1], ["compute-2"] * len(case["uuids"]))
    ours = [start.legacy(), start.versioned(), end.legacy(), end.versioned()]
    assert ours == [public(each["payload"]) for each in case["sent"]]


def test_the_messages_are_novas_and_have_no_secret(sent):
    found, novas = sent(selecting("resize")), NOVAS["resize"]
    ours = [{key: message[key] for key in novas["sent"][0]} for _, message in found]
    assert ours == public(novas["sent"])
    context = found[0][0]
    assert context["request_id"]
    assert (context | {"timestamp": 0}).items() <= (
        novas["sent_context"] | {"timestamp": 0}
    ).items()
    assert not any(secret in json.dumps(found) for secret in ("TOKEN", "PASSWORD"))


def test_the_destination_has_what_the_scheduler_adds(sent):
    def destination(message):
        return sent(message, "versioned")[0][1]["payload"][DATA]["requested_destination"][DATA]

    assert destination(boot(availability_zone="az1")) == {"aggregates": [ZONE_AGGREGATE]}
    assert destination(selecting("requested-host"))["node"] == "compute-2"


@pytest.mark.parametrize(("theirs", "ours"), [("1.34", "1.12"), ("1.36", "1.13"), ("1.38", "1.14")])
def test_the_image_properties_have_the_version_of_the_release(theirs, ours):
    spec = boot()["args"]["spec_obj"]
    spec[DATA]["image"][DATA]["properties"]["nova_object.version"] = theirs
    properties = Spec.of(spec).versioned()[DATA]["image"][DATA]["properties"]
    assert properties["nova_object.version"] == ours


@pytest.mark.parametrize(
    ("options", "publishers"),
    [
        ({"form": "unversioned"}, ["scheduler.controller"] * 2),
        ({"form": "versioned"}, ["nova-scheduler:controller"] * 2),
        ({"driver": []}, []),
    ],
)
def test_nova_conf_chooses_what_is_sent(sent, options, publishers):
    assert [message["publisher_id"] for _, message in sent(boot(), **options)] == publishers


def test_a_refusal_has_a_start_only_if_placement_had_candidates(cloud, sent):
    assert sent(boot(flavor={"vcpus": 1000})) == []
    cloud.sql(CELL, "UPDATE services SET forced_down = 1")
    [(_, message)] = sent(boot(), "unversioned")
    assert message["event_type"] == "scheduler.select_destinations.start"


def test_a_payload_that_cannot_be_built_fails_no_request(cloud, sent, monkeypatch):
    monkeypatch.setattr(Spec, "placed", lambda *_: 1 / 0)
    [(_, message)] = sent(boot(), "unversioned")
    assert message["event_type"] == "scheduler.select_destinations.start"
    assert cloud.decisions("vm")[0]["host"] == "compute-1"


def test_status_counts_what_the_broker_has_not_taken(cloud):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"rabbit://127.0.0.1:{deaf.getsockname()[1]}/"
        for name, value in {"driver": ["messagingv2"], "transport_url": url, "retry": 0}.items():
            cloud.conf.set_override(name, value, "oslo_messaging_notifications")
        notifications = Notifications(cloud.conf)
        cloud.endpoint = SchedulerEndpoint(cloud.scheduler, cloud.recorder, notifications)
        cloud.send(boot())
        notifications.backlog.flush()
    [(_, why)] = notifications.backlog.troubles()
    assert why.startswith("2 dropped")
