"""Invariants of addresses, and of what servers own."""

import ipaddress
from collections import Counter
from collections.abc import Iterator

from moorage.components import Components
from moorage.servers.ports import DEVICE_OWNER
from moorage.servers.records import Nic


def addresses(components: Components) -> Iterator[str]:
    subnets = {s.id: s for network in components.networks.records.all() for s in network.subnets}
    ports = components.ports
    taken = [(ip.subnet_id, ip.ip_address) for port in ports.records.all() for ip in port.fixed_ips]
    taken += [(each.subnet_id, each.floating_ip_address) for each in ports.floating_ips.all()]
    for (subnet_id, address), count in Counter(taken).items():
        subnet = subnets.get(subnet_id)
        if not subnet or ipaddress.ip_address(address) not in ipaddress.ip_network(subnet.cidr):
            yield f"{address} is in no subnet"
        if count > 1:
            yield f"{address} is given {count} times"


def servers(components: Components) -> Iterator[str]:
    """Checks that each server has its claim and ports, and that nothing outlives its server."""
    ports, nics = components.ports.records, list[Nic]()
    for server in components.servers.records.all():
        tasks = components.queues.order.tasks(f"server/{server.id}")
        if server.status not in ("ACTIVE", "ERROR") and not tasks:
            yield f"{server.id} is {server.status}, and has no task"
        ids = [instance.id for instance in server.claimed_instances]
        for instance in server.claimed_instances:
            nics += instance.nics
            claim = components.instances.records.get(instance.id)
            if not (claim and claim.host == instance.host):
                yield f"{server.id} has no claim on {instance.host}"
            for nic in instance.nics:
                if not (port := ports.get(nic.port_id)) or port.device_id not in ids:
                    yield f"{server.id} has lost its port {nic.port_id}"
    attached = {nic.port_id for nic in nics}
    for port in ports.all():
        if port.device_owner == DEVICE_OWNER and port.id not in attached:
            yield f"the port {port.name or port.id} belongs to no server"
    wanted = {(nic.request.floating_ip, nic.port_id) for nic in nics}
    for floating in components.ports.floating_ips.all():
        if floating.port_id and (floating.id, floating.port_id) not in wanted:
            yield f"the floating IP {floating.floating_ip_address} leads to no server that wants it"
