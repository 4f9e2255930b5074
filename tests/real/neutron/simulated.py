"""L3 agents that report to a real Neutron and acknowledge its calls, but build nothing."""

import contextlib
import datetime

import oslo_messaging
from oslo_config import cfg

from tests.integration.rig import repeating, running


class _Endpoint:
    target = oslo_messaging.Target(version="1.4")

    def ignore(self, context, **arguments):
        pass

    router_added_to_agent = router_removed_from_agent = agent_updated = ignore
    routers_updated = router_deleted = ignore


@contextlib.contextmanager
def simulated_agents(neutron, hosts, report_interval):
    conf = cfg.ConfigOpts()
    conf([])
    transport = oslo_messaging.get_rpc_transport(conf, neutron.broker)
    reports = oslo_messaging.Target("neutron", "q-reports-plugin", version="1.4")
    client = oslo_messaging.get_rpc_client(transport, reports, timeout=10)

    def report(send):
        for host in hosts:
            state = {"agent_type": "L3 agent", "binary": "neutron-l3-agent", "topic": "l3_agent"}
            state |= {"host": host, "availability_zone": "nova", "configurations": {}}
            now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
            send({"is_admin": True}, "report_state", agent_state={"agent_state": state}, time=now)

    with contextlib.ExitStack() as undo:
        undo.callback(transport.cleanup)
        for host in hosts:
            target = oslo_messaging.Target("neutron", "l3_agent", server=host)
            server = oslo_messaging.get_rpc_server(transport, target, [_Endpoint()], "threading")
            undo.enter_context(running(server))
        undo.enter_context(repeating(lambda: report(client.cast), report_interval))
        while not set(hosts) <= neutron.agents().keys():  # its RPC workers start after its API
            with contextlib.suppress(oslo_messaging.MessagingTimeout):
                report(client.call)
        yield
