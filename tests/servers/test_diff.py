import pytest

from moorage.networks.records import Location, Port
from moorage.records import parse
from moorage.servers.diff import plan_ports
from moorage.servers.records import DesiredServer, Nic, NicRequest
from moorage.servers.spec import ServerSpec
from tests.servers.rig import spec

ANY, OTHER, SUBNET = (
    NicRequest(Location("n")),
    NicRequest(Location("m")),
    NicRequest(Location("n", "s")),
)
FIRST, SECOND = (NicRequest(Location("n", "s", f"10.0.0.{number}")) for number in (0, 1))
TAGGED, FLOATING = NicRequest(Location("n"), tag="t"), NicRequest(Location("n"), floating_ip="f")
EXTRA, SUPPLIED = NicRequest(Location("n"), extra={"qos": "q"}), NicRequest(Location("n"), "mine")

# The old items have the ports p0, p1..., in the subnet s with the addresses 10.0.0.0, 10.0.0.1...
CASES = {
    "nothing": ([], [], ""),
    "new": ([], [ANY, SUPPLIED], "create, attach mine"),
    "unchanged": ([ANY, SUPPLIED], [ANY, SUPPLIED], "keep p0, keep mine"),
    "emptied": ([ANY, SUPPLIED], [], "delete p0, detach mine"),
    "moved-ports-are-renamed": ([ANY, OTHER], [OTHER, ANY], "update p1, update p0"),
    "another-network": ([ANY], [OTHER], "create, delete p0"),
    "another-subnet": ([ANY], [NicRequest(Location("n", "t"))], "create, delete p0"),
    "another-address": ([FIRST], [SECOND], "create, delete p0"),
    "naming-the-address-it-has": ([ANY], [FIRST], "keep p0"),
    "no-longer-naming-it": ([FIRST], [ANY], "keep p0"),
    "new-floating-ip": ([ANY], [FLOATING], "update p0"),
    "new-properties": ([ANY], [EXTRA], "update p0"),
    "oldest-wins": ([ANY, ANY], [TAGGED], "keep p0, delete p1"),
    "identical-beats-oldest": ([ANY, TAGGED], [TAGGED], "update p1, delete p0"),
    "address-beats-identical": ([ANY], [ANY, FIRST], "create, update p0"),
    "subnet-beats-network": ([TAGGED], [ANY, SUBNET], "create, update p0"),
    "supplied-is-never-adopted": ([SUPPLIED], [ANY], "create, detach mine"),
}


@pytest.mark.parametrize(("old", "new", "expected"), CASES.values(), ids=CASES)
def test_plan(old, new, expected):
    ports = {"mine": Port("mine", 0, "n", "s", "10.0.0.99", "")}
    for i, want in enumerate(old):
        network = want.location.network_id
        ports[f"p{i}"] = Port(f"p{i}", i, network, "s", f"10.0.0.{i}", "", f"web-port-{i}")
    nics = [Nic(want, want.port_id or f"p{i}") for i, want in enumerate(old)]
    steps = plan_ports(nics, ports, DesiredServer(parse(spec(), ServerSpec), tuple(new)))
    assert ", ".join(f"{s.action} {s.port.id}" if s.port else s.action for s in steps) == expected
