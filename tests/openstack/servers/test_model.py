"""Whatever happens to whichever call, the cloud ends with what moorage shows, and no more."""

import itertools
import random

import pytest

from moorage_rpc.exceptions import ServerNotFound
from tests.openstack.servers.scenarios import FULL, MAC

TROUBLES = ["lost", "unanswered", "late", "outage", "crash", "refusal"]
KILLS = ["killed before", "killed after"]
ITEMS = [
    *FULL,
    {"network": "front"},
    {"subnet": "front-1", "tag": "data"},
    {"network": "back", "port_extra_properties": {"admin_state_up": False}},
    {"network": "back", "fixed_ip": "10.1.0.77", "port_extra_properties": {"mac_address": MAC}},
]


def work(site, is_killed):
    """One commit of the queues and its calls. `is_killed` is asked before and after them."""
    attempts = site.app.turn()
    for attempt in attempts:
        if is_killed(attempt, "killed before"):
            return site.restart()
        attempt.do_work()
        if is_killed(attempt, "killed after"):
            return site.restart()
        site.app.runner.resumable.append(attempt)
    if not attempts and site.app.runner.next_turn_at() != 0:
        site.app.database.now += 6
        site.cloud.pass_time()
        if int(site.app.database.now) % 18 < 6:  # late, but within the settle time
            site.front.land()
    return None


def finish(site, is_killed):
    for _ in range(5000):
        if not site.app.tasks():
            return
        work(site, is_killed)
    raise AssertionError(site.app.tasks())


CHANGES = {
    "replacement": lambda site: site.ask([{"network": "front"}, *FULL[:2]], image="other"),
    "rollback": lambda site: site.ask([FULL[0], ITEMS[3]], flavor=site.tenant.name("huge")),
    "update": lambda site: site.ask([ITEMS[3] | {"floating_ip": "f1"}, FULL[2]], tags=["new"]),
    "deletion": lambda site: site.call("delete_server", name=site.tenant.name("web")),
}


@pytest.mark.parametrize("trouble", ["lost", "unanswered", "late", "refusal", *KILLS])
@pytest.mark.parametrize("change", CHANGES)
def test_one_trouble_at_each_call_in_turn(site, change, trouble):
    for position in itertools.count(1):
        old = site.apply(FULL)
        site.front.calls.clear()
        struck = []

        def strike(count, position=position, struck=struck):
            is_due = count == position and not struck
            struck += [trouble] * is_due
            return is_due and trouble

        def is_killed(attempt, when):
            sends = attempt.work.func.__name__ == "_send"
            made = len(site.front.changes()) + (when == "killed before")
            return when == trouble and sends and strike(made)

        if trouble in TROUBLES:
            site.front.trouble = lambda m, _: m != "GET" and strike(len(site.front.changes()))
        CHANGES[change](site)
        finish(site, is_killed)
        site.front.trouble = lambda *_: None
        site.check()
        for new in site.call("list_servers"):
            if new["fault"]:
                assert change == "rollback" or trouble == "refusal"
                assert new | {"fault": None} == old
            else:
                assert change in ("replacement", "update")
                assert new["nics"] != old["nics"]
        if not struck:
            assert position > 3
            return


@pytest.mark.parametrize("seed", range(8))
def test_any_requests_under_any_troubles(site, seed):
    chance = random.Random(seed)

    def trouble(method, path):
        return chance.random() < (0.02 if method == "GET" else 0.25) and chance.choice(TROUBLES)

    def is_killed(attempt, when):
        return chance.random() < 0.02

    def request():
        items = chance.sample(ITEMS, chance.randrange(5))
        flavor = chance.choice(["small"] * 4 + [site.tenant.name("huge")])
        return items, {"image": chance.choice(["plain", "other"]), "flavor": flavor}

    site.front.trouble, site.cloud.soft_deletes = trouble, seed % 3 == 0
    for _ in range(8):
        if chance.random() < 0.2:
            try:
                site.call("delete_server", name=site.tenant.name("web"))
            except ServerNotFound:
                continue
        else:
            items, fields = request()
            site.ask(items, **fields)
        if chance.random() < 0.5:  # the next request comes in the middle of this one
            for _ in range(chance.randrange(25)):
                work(site, is_killed)
                site.audit()
        else:
            finish(site, is_killed)
            site.check()
    finish(site, is_killed)
    site.check()

    site.front.trouble = lambda *_: None
    assert site.apply(FULL)["fault"] is None
    site.delete()
    site.check()
    assert site.cloud.all["servers"] == {}
