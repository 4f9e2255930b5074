import json

import pytest

from moorage.service import endpoints
from moorage_rpc.client import Client
from moorage_rpc.exceptions import InvalidRequest, NoValidHost
from tests.harness import host, message, request, result_of


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        pytest.param(b"{not json", "not valid JSON", id="bad-json"),
        pytest.param(b"\xff\xfe\x00", "not valid JSON", id="not-text"),
        pytest.param(b"[]", "not a JSON object", id="not-an-object"),
        pytest.param(b'{"oslo.message": "{}"}', "no method", id="no-method"),
        pytest.param(b"[" * 100_000, "64 levels", id="deeper-than-the-stack"),
        pytest.param(message("ping", False, x=nested(70)), "64 levels", id="too-deep"),
        pytest.param(message("ping", False, x="x" * 2**24), "16 MiB", id="too-large"),
        pytest.param(message("nonsense", False), "nonsense", id="unknown-method"),
        pytest.param(message("_agent_on", False), "_agent_on", id="private-method"),
        pytest.param(message("release_instances", False, ids=[]), "ids", id="unknown-argument"),
        pytest.param(message("delete_router", False, router_id="r"), "No router", id="refused"),
        pytest.param(message("update_inventory", False, hosts=[host("a\0")]), "host", id="nul"),
        pytest.param(message("update_inventory", False, hosts=[host("\ud800")]), "JSON", id="half"),
    ],
)
def test_a_poison_message_is_reported_and_spoils_no_neighbour(app, body, reason):
    before, after = (message("update_inventory", hosts=[host(name)]) for name in "ab")
    app.deliver(before, body, after)
    [event] = app.events("rpc.error")
    assert reason in event["reason"]
    assert set(app.used()) == {"a", "b"}


def test_a_request_that_the_commit_refuses_spoils_no_neighbour(app):
    huge = {"name": "huge", "metadata": {"key": '"' * (2**22 + 2**20)}}
    outcomes = app.deliver(
        message("update_inventory", hosts=[host("a")]),
        message("update_inventory", aggregates=[huge], hosts=[host("refused")]),
        message("update_inventory", hosts=[host("b")]),
    )
    with pytest.raises(InvalidRequest, match="15 MiB"):
        result_of(outcomes[1])
    assert set(app.used()) == {"a", "b"}


def test_a_redelivery_changes_nothing_and_gets_the_first_answer(make_app):
    app = make_app()
    app.call("update_inventory", hosts=[host("a")])
    placing = message("select_destinations", **request(ids=["vm"]))
    [first, twin] = app.deliver(placing, placing)
    app.call("release_instances", instance_uuids=["vm"])
    assert make_app().deliver(placing) == [first] == [twin]
    assert app.used() == {"a": 0}
    assert len(app.events("scheduler.select_destinations.end")) == 1


def test_a_refusal_is_announced_though_it_changes_nothing(app):
    with pytest.raises(NoValidHost):
        app.place()
    assert len(app.events("scheduler.select_destinations.error")) == 1
    assert not app.events("rpc.error")


def test_events_are_numbered_in_order_and_carry_their_request(app):
    for number in range(3):
        state = {"host": f"net-{number}", "agent_type": "L3 agent"}
        text = {"method": "report_state", "args": {"agent_state": state}}
        app.deliver(json.dumps(text | {"_context_request_id": f"req-{number}"}).encode())
    events = app.events("agent.up")
    assert [event["request_id"] for event in events] == ["req-0", "req-1", "req-2"]
    assert events[0]["sequence"] < events[1]["sequence"] < events[2]["sequence"]


def test_the_typed_client_has_every_method(app):
    served = endpoints.methods(app.components, app.membership).keys() - {"probe"}
    assert served - set(dir(Client)) == set()
