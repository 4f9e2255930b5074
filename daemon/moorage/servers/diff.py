"""Compares a server's ports with its new items, and plans the changes. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from moorage.networks.records import Port
from moorage.records import Json
from moorage.servers.records import DesiredServer, Nic, NicRequest

Action = Literal["keep", "update", "create", "attach", "delete", "detach"]


class PortStep(NamedTuple):
    action: Action
    port: Port | None  # as it is now
    request: NicRequest | None = None
    fields: Json | None = None  # what an owned port must have


def plan_ports(
    nics: Sequence[Nic],
    ports: Mapping[str, Port],
    desired: DesiredServer,
    needs_ipv4: Callable[[str | None], bool] = bool,
) -> list[PortStep]:
    """Gives a step for each item in order, then one for each port that is no longer wanted.

    `needs_ipv4` says whether an item's floating IP is an IPv4 one, as all of Neutron's are.
    """
    matches = _match(nics, ports, desired.nic_requests, needs_ipv4)
    before = {nic.port_id: nic.request for nic in nics}
    steps = []
    for index, request in enumerate(desired.nic_requests):
        port = ports[request.port_id] if request.port_id else matches.get(index)
        fields = None if request.port_id else _fields(desired, index)
        if port is None or port.id not in before:
            steps.append(PortStep("attach" if port else "create", port, request, fields))
            continue
        is_same = all(getattr(port, name) == value for name, value in (fields or {}).items())
        is_same = is_same and before[port.id].floating_ip == request.floating_ip
        steps.append(PortStep("keep" if is_same else "update", port, request, fields))
    staying = {step.port.id for step in steps if step.port}
    gone = [nic for nic in nics if nic.port_id not in staying]
    return steps + [
        PortStep("delete" if nic.is_owned else "detach", ports[nic.port_id]) for nic in gone
    ]


def recorded_ports(nics: Sequence[Nic], desired: DesiredServer) -> dict[str, Port]:
    """Gives external ports as last applied. A newly supplied one has only its id and network."""
    supplied = {
        request.port_id: Port(request.port_id, 0, request.location.network_id, "", "", "")
        for request in desired.nic_requests
        if request.port_id
    }
    return supplied | {nic.port_id: nic.port for nic in nics if nic.port}


def _match(
    nics: Sequence[Nic],
    ports: Mapping[str, Port],
    nic_requests: Sequence[NicRequest],
    needs_ipv4: Callable[[str | None], bool],
) -> dict[int, Port]:
    free = sorted((nic for nic in nics if nic.is_owned), key=lambda nic: ports[nic.port_id].serial)
    with_ipv6_port = {port.network_id for nic in free if not (port := ports[nic.port_id]).ipv4}

    def fits(request: NicRequest, port: Port) -> bool:
        return request.location.matches(port) and bool(
            port.ipv4 or not needs_ipv4(request.floating_ip)
        )

    # An item that names an address can have no other port, so it chooses first. One that names
    # only a network can have any, so it chooses last.
    rounds: list[Callable[[NicRequest, NicRequest], bool]] = [
        lambda request, old: request.location.ip_address is not None,
        lambda request, old: request == old,
        lambda request, old: request.location.subnet_id is not None,
        lambda request, old: (
            request.location.network_id in with_ipv6_port and needs_ipv4(request.floating_ip)
        ),
        lambda request, old: True,
    ]
    matches: dict[int, Port] = {}
    for takes_part in rounds:
        for index, request in enumerate(nic_requests):
            if index not in matches and not request.port_id:
                at_place = (n for n in free if fits(request, ports[n.port_id]))
                fitting = (nic for nic in at_place if takes_part(request, nic.request))
                if nic := next(fitting, None):
                    free.remove(nic)
                    matches[index] = ports[nic.port_id]
    return matches


def _fields(desired: DesiredServer, index: int) -> Json:
    extra = dict(desired.nic_requests[index].extra)
    mac = {"mac_address": extra.pop("mac_address")} if "mac_address" in extra else {}
    name, groups = f"{desired.spec.name}-port-{index}", desired.spec.security_groups or ()
    return {"name": name, "security_groups": groups, "extra": extra, **mac}
