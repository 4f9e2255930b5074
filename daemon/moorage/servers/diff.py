"""From a server's real ports and its new items to a plan. No I/O."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from moorage.networks.records import Port
from moorage.records import Json
from moorage.servers.records import Nic, Want, Wish
from moorage_rpc.exceptions import InvalidRequest

Action = Literal["keep", "update", "create", "attach", "delete", "detach"]


class Step(NamedTuple):
    action: Action
    port: Port | None  # as it is now
    want: Want | None = None
    fields: Json | None = None  # what an owned port must have


def plan_ports(nics: Sequence[Nic], ports: Mapping[str, Port], wish: Wish) -> list[Step]:
    """A step for each item in order, and then one for each port that is no longer wanted."""
    matches = _match(nics, ports, wish.wants)
    before = {nic.port_id: nic.want for nic in nics}
    steps = []
    for index, want in enumerate(wish.wants):
        port = ports[want.port_id] if want.port_id else matches.get(index)
        fields = None if want.port_id else _fields(wish, index)
        if port is None or port.id not in before:
            steps.append(Step("attach" if port else "create", port, want, fields))
            continue
        is_same = all(getattr(port, name) == value for name, value in (fields or {}).items())
        is_same = is_same and before[port.id].floating_ip == want.floating_ip
        steps.append(Step("keep" if is_same else "update", port, want, fields))
    staying = {step.port.id for step in steps if step.port}
    gone = [nic for nic in nics if nic.port_id not in staying]
    return steps + [
        Step("delete" if nic.is_owned else "detach", ports[nic.port_id]) for nic in gone
    ]


def recorded_ports(nics: Sequence[Nic], wish: Wish) -> dict[str, Port]:
    """Neutron's ports as they were last applied. Of a newly supplied one only the name is known."""
    supplied = {
        want.port_id: Port(want.port_id, 0, want.location.network_id, "", "", "")
        for want in wish.wants
        if want.port_id
    }
    return supplied | {nic.port_id: nic.port for nic in nics if nic.port}


def refuse_repeats(want: Want, seen: set[Hashable]) -> None:
    """No plan can give two items the same thing."""
    network_id = want.location.network_id
    for key, value, scope in (
        ("port", want.port_id, None),
        ("floating_ip", want.floating_ip, None),
        ("fixed_ip", want.location.ip_address, network_id),
        ("mac_address", want.extra.get("mac_address"), network_id),
    ):
        if value and (key, value, scope) in seen:
            raise InvalidRequest(f"{key} {value} is given twice")
        seen.add((key, value, scope))


def _match(
    nics: Sequence[Nic], ports: Mapping[str, Port], wants: Sequence[Want]
) -> dict[int, Port]:
    free = sorted((nic for nic in nics if nic.is_owned), key=lambda nic: ports[nic.port_id].serial)
    # An item that names an address can have no other port, so it chooses first. One that names
    # only a network can have any, so it chooses last.
    rounds: list[Callable[[Want, Want], bool]] = [
        lambda want, old: want.location.ip_address is not None,
        lambda want, old: want == old,
        lambda want, old: want.location.subnet_id is not None,
        lambda want, old: True,
    ]
    matches: dict[int, Port] = {}
    for takes_part in rounds:
        for index, want in enumerate(wants):
            if index not in matches and not want.port_id:
                fitting = (
                    n
                    for n in free
                    if takes_part(want, n.want) and want.location.holds(ports[n.port_id])
                )
                if nic := next(fitting, None):
                    free.remove(nic)
                    matches[index] = ports[nic.port_id]
    return matches


def _fields(wish: Wish, index: int) -> Json:
    extra = dict(wish.wants[index].extra)
    mac = {"mac_address": extra.pop("mac_address")} if "mac_address" in extra else {}
    name = f"{wish.spec.name}-port-{index}"
    return {"name": name, "security_groups": wish.spec.security_groups or (), "extra": extra, **mac}
