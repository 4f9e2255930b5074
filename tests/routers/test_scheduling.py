import pytest

from moorage_rpc import exceptions


def test_routers_go_to_the_least_loaded_agent_in_one_cast_each(app):
    app.agent("a")
    app.routers("r1")
    app.agent("b")
    app.forget_sent()
    app.routers("r2", "r3", "r4")
    assert app.bindings() == {"r1": ["a"], "r2": ["b"], "r3": ["a"], "r4": ["b"]}
    assert app.told("b") == [("router_added_to_agent", ["r2", "r4"])]


def test_chance_uses_every_agent(make_app):
    app = make_app(DEFAULT={"router_scheduler_driver": "chance"})
    for name in "ab":
        app.agent(name)
    app.routers(*map(str, range(60)))
    assert {hosts[0] for hosts in app.bindings().values()} == {"a", "b"}


def test_a_waiting_router_is_bound_when_an_agent_appears_or_opens(app):
    app.routers("first")
    agent_id = app.agent("a")
    app.call("update_agent", agent_id=agent_id, admin_state_up=False)
    app.routers("second")
    assert app.bindings() == {"first": ["a"], "second": []}
    app.call("update_agent", agent_id=agent_id, admin_state_up=True)
    assert app.bindings()["second"] == ["a"]


def test_a_router_unbound_by_hand_stays_so_until_an_agent_syncs(app):
    app.agent("a")
    app.routers("r")
    app.call("router_removed_from_agent", router_id="r", host="a")
    app.agent("b")
    app.call("update_router", router_id="r", router={"name": "edge"})
    assert app.bindings() == {"r": []}
    assert app.call("auto_schedule_routers", host="b") == ["r"]


def test_agents_hear_of_updates_and_deletions(app):
    app.agent("a")
    app.routers("r")
    app.call("update_router", router_id="r", router={"name": "edge"})
    assert app.call("sync_routers", host="a")[0]["name"] == "edge"
    app.call("delete_router", router_id="r")
    assert app.told("a")[1:] == [("routers_updated", ["r"]), ("router_deleted", "r")]


def test_a_new_gateway_moves_a_router_off_an_agent_that_cannot_serve_it(app):
    app.agent("a", gateway_external_network_id="blue")
    app.routers("r")
    app.agent("b")
    app.call(
        "update_router", router_id="r", router={"external_gateway_info": {"network_id": "red"}}
    )
    assert app.bindings() == {"r": ["b"]}


def test_creating_twice_is_harmless_but_an_id_is_not_reused(app):
    app.routers("r", name="edge")
    app.routers("r", name="edge")
    with pytest.raises(exceptions.RouterExists):
        app.routers("new", "r", name="other")
    assert list(app.bindings()) == ["r"]


@pytest.mark.parametrize(
    ("settings", "router", "error"),
    [
        ({"agent_mode": "dvr"}, {}, "DVRL3CannotAssignToDvrAgent"),
        ({}, {"distributed": True}, "RouterL3AgentMismatch"),
        ({"handle_internal_only_routers": False}, {}, "InvalidL3Agent"),
        (
            {"gateway_external_network_id": "x"},
            {"external_gateway_info": {"network_id": "y"}},
            "InvalidL3Agent",
        ),
        ({"agent_type": "compute"}, {}, "InvalidL3Agent"),
    ],
)
def test_an_unsuitable_agent_is_skipped_and_refused_by_hand(app, settings, router, error):
    app.agent("a", **settings)
    app.routers("r", **router)
    with pytest.raises(getattr(exceptions, error)):
        app.call("router_added_to_agent", router_id="r", host="a")
    assert app.bindings() == {"r": []}


def test_a_plain_router_has_one_agent(app):
    for name in "ab":
        app.agent(name)
    app.routers("r")
    app.call("router_added_to_agent", router_id="r", host="a")
    with pytest.raises(exceptions.RouterHostedByL3Agent):
        app.call("router_added_to_agent", router_id="r", host="b")


def test_binding_by_agent_id_tells_the_agent_and_shows_in_the_lists(make_app):
    app = make_app(DEFAULT={"router_auto_schedule": False})
    agent_id = app.agent("a")
    app.routers("r", "s", "unbound")
    for name in "rs":
        app.call("add_router_to_l3_agent", agent_id=agent_id, router_id=name)
    assert app.call("list_router_ids_on_host", host="a", router_ids=["s", "unbound"]) == ["s"]
    app.call("remove_router_from_l3_agent", agent_id=agent_id, router_id="s")
    listed = app.call("list_routers_on_l3_agent", agent_id=agent_id)["routers"]
    assert [router["id"] for router in listed] == ["r"]
    assert app.told("a")[1:] == [
        ("router_added_to_agent", ["s"]),
        ("router_removed_from_agent", {"router_id": "s"}),
    ]


def test_without_auto_scheduling_only_a_request_or_a_sync_binds(make_app):
    app = make_app(DEFAULT={"router_auto_schedule": False})
    app.routers("r", "s", "t")
    for name in "ab":
        app.agent(name)
    assert app.call("schedule_router", router_id="r", candidates=["b"]) == ["b"]
    assert app.call("schedule_router", router_id="r", candidates=["a"]) == ["b"]
    assert app.call("auto_schedule_routers", host="a", router_ids=["r", "s"]) == ["s"]
    assert app.bindings() == {"r": ["b"], "s": ["a"], "t": []}


@pytest.mark.parametrize(
    ("ha", "candidates", "hosts"),
    [
        pytest.param(False, None, ["b"], id="anywhere else"),
        pytest.param(False, ["a", "d"], ["d"], id="among candidates"),
        pytest.param(True, None, ["d", "b", "c"], id="as many replicas as have a place"),
    ],
)
def test_rescheduling(app, ha, candidates, hosts):
    for name in "abcd":
        app.agent(name)
    app.routers("r", ha=ha)
    assert app.call("reschedule_router", router_id="r", candidates=candidates) == hosts
    assert app.told("a")[-1] == ("router_removed_from_agent", {"router_id": "r"})
    assert app.told(hosts[0]) == [("router_added_to_agent", ["r"])]


def test_rescheduling_with_nowhere_to_go_keeps_the_binding(app):
    app.agent("a")
    app.routers("r")
    with pytest.raises(exceptions.RouterReschedulingFailed):
        app.call("reschedule_router", router_id="r")
    assert app.bindings() == {"r": ["a"]}


def test_sync_leaves_out_allocating_routers_and_refuses_an_unknown_host(app):
    app.agent("a")
    app.routers("ready")
    app.routers("early", status="ALLOCATING")
    assert [router["id"] for router in app.call("sync_routers", host="a")] == ["ready"]
    with pytest.raises(exceptions.AgentNotFound):
        app.call("sync_routers", host="b")


def test_why_says_that_the_routers_own_agent_is_dead(make_watch):
    watch = make_watch("a", routers=1)
    watch.kill("a")
    [agent] = watch.app.call("explain_router", router_id="r0")["agents"]
    assert agent["reason"] == "has the router, but is dead"


def test_why_gives_each_agent_a_reason_and_lists_the_moves(make_watch):
    watch = make_watch("abcd", routers=1)
    watch.app.call("update_agent", agent_id=watch.ids["d"], admin_state_up=False)
    watch.kill("a")
    found = watch.app.call("explain_router", router_id="r0")
    assert [(agent["eligible"], agent["reason"]) for agent in found["agents"]] == [
        (False, "is dead"),
        (False, "has the router"),
        (True, "may take it"),
        (False, "is closed to new routers"),
    ]
    assert {(m["to"], m["reason"]) for m in found["moves"]} == {("a", "created"), ("b", "failover")}


def test_why_says_that_the_agent_with_the_router_is_dead(make_watch):
    watch = make_watch("a", routers=1)
    watch.kill("a")
    [agent] = watch.app.call("explain_router", router_id="r0")["agents"]
    assert agent["reason"] == "has the router, but is dead"
