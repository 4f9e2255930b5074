import collections
import logging

import pytest

from moorage.agents.silence import Proof
from moorage.routers import ha_ports, queries
from tests.harness import configuration
from tests.routers.simulation import DOWN_TIME, OUTAGES, World

RUNS = 2000


@pytest.fixture
def conf(monkeypatch, caplog):
    """What depends only on the configuration is worked out once for all runs."""
    caplog.set_level(logging.ERROR, "moorage")
    conf = configuration(
        DEFAULT={"agent_down_time": DOWN_TIME, "max_l3_agents_per_router": 2},
        queues={"retry_initial": 1, "retry_max": 1},
    )
    rules, subnet = queries.load_rules(conf), ha_ports.ha_subnet(conf)
    monkeypatch.setattr(queries, "load_rules", lambda _: rules)
    monkeypatch.setattr(ha_ports, "ha_subnet", lambda _: subnet)
    return conf


def simulate(conf):
    """Gives how often each kind of outage and of move came about."""
    seen = collections.Counter()
    for seed in range(RUNS):
        try:
            seen += World(conf, seed).run()
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
    return seen


def test_routers_come_to_no_harm_and_all_end_hosted(conf):
    seen = simulate(conf)
    rare = [n for n in (*OUTAGES, "failover", "drain", "restore", "rebalance") if seen[n] < 100]
    assert rare == []


def test_the_simulation_catches_a_failover_without_grace(conf, monkeypatch):
    monkeypatch.setattr(Proof, "dead_before", lambda proof, seconds: proof.checked_at - seconds)
    with pytest.raises(AssertionError, match="kept reporting"):
        simulate(conf)
