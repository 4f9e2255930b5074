"""The queues and exchanges through which Neutron's L3 agents reach their server."""

from oslo_config import cfg

from moorage.messaging.amqp.topology import Bridge, QueueTopology
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.targets import L3_AGENT_TOPIC

EXCHANGE = "neutron"
REPORTS_TOPIC, L3_TOPIC, CORE_TOPIC = "q-reports-plugin", "q-l3-plugin", "q-plugin"

_OPTION = "[l3] serve_neutron_agents"


def topology_for(conf: cfg.ConfigOpts) -> QueueTopology:
    """Raises for a configuration with which stock agents cannot be served."""
    if not conf.transport_url:
        raise InvalidConfiguration(f"{_OPTION} needs the agents' broker in transport_url")
    if conf.neutron_scheduler.enabled:
        raise InvalidConfiguration(
            f"{_OPTION} replaces neutron-server, and [neutron_scheduler] enabled works beside "
            "one; turn one of them off"
        )
    # An agent may be on Neutron's default exchange or on moorage's, and casts go to the latter.
    others = [conf.control_exchange] if conf.control_exchange != EXCHANGE else []
    return QueueTopology(
        borrowed=(REPORTS_TOPIC, L3_TOPIC),
        exchanges=(EXCHANGE, *others),
        owner_queue=CORE_TOPIC,
        bridges=tuple(Bridge(each, EXCHANGE, f"{L3_AGENT_TOPIC}.#") for each in others),
        probe_route=(EXCHANGE, REPORTS_TOPIC),
    )
