"""Checks for `moorage doctor` that the broker's vhost is fit for serving Neutron's L3 agents."""

import contextlib
from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.l3_agents.topics import CORE_TOPIC, topology_for
from moorage.openstack.mode import Finding
from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit import link
from moorage_rpc.rabbit.broker import Broker


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    try:
        topology = topology_for(conf)
        with contextlib.closing(Broker(conf, conf.transport_url).connect()) as broker:
            queues = (*topology.queues, CORE_TOPIC, targets.L3_AGENT_TOPIC)
            consumers = {queue: broker.queue_state(queue).consumers for queue in queues}
            broker.close_gracefully()
    except InvalidConfiguration as error:
        yield "configuration", "unsupported", str(error)
        return
    except link.ERRORS as error:
        yield "broker", "unreachable", str(error)
        return

    daemons = consumers[targets.TOPIC]
    taken = [queue for queue in topology.borrowed if consumers[queue] > daemons]
    taken += [CORE_TOPIC] if consumers[CORE_TOPIC] else []
    if taken:
        yield (
            "vhost",
            "unsupported",
            f"A neutron-server, or something like one, consumes {', '.join(taken)}. "
            "Stop it, or give moorage and its agents another vhost",
        )
    else:
        yield "vhost", "ok", "No neutron-server uses it"
        if any(consumers[queue] < daemons for queue in topology.borrowed):
            yield "daemons", "unsupported", "One runs without [l3] serve_neutron_agents; restart it"
    agents = consumers[targets.L3_AGENT_TOPIC]
    yield "L3 agents", "ok" if agents else "note", f"{agents} listening in this vhost"
