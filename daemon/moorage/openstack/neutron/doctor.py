"""Checks Neutron's API and failover settings for `moorage doctor`, and changes nothing."""

from collections.abc import Iterator

from oslo_config import cfg

from moorage.conf.explicit import is_set
from moorage.openstack.mode import Finding
from moorage.openstack.neutron.api import connect
from moorage.openstack.neutron.ownership import failover_mode
from moorage_rpc.exceptions import CloudUnreachable

_OWN_FAILOVER = "allow_automatic_l3agent_failover"


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    try:
        agents = connect(conf).agents()
        alive = sum(agent.alive for agent in agents)
        yield "Neutron", "ok", f"It answers an admin; {alive} of {len(agents)} L3 agents are alive"
    except CloudUnreachable as error:
        yield "Neutron", "unreachable", str(error)
    if failover_mode(conf) == "observe":
        yield "failover", "note", "It only reports what it would move, until [failover] mode = act"
    yield _own_failover(conf)


def _own_failover(conf: cfg.ConfigOpts) -> Finding:
    subject = "Neutron's failover"
    if not is_set(conf, _OWN_FAILOVER):
        advice = "The API does not show it; pass neutron.conf too. Unless set there, it is off"
        return subject, "note", advice
    if conf[_OWN_FAILOVER]:
        harm = "it moves routers with no brake or fence. Turn it off before moorage acts"
        verdict = "conflict" if failover_mode(conf) == "act" else "note"
        return subject, verdict, f"{_OWN_FAILOVER} is on too: {harm}"
    return subject, "ok", "It is off"
