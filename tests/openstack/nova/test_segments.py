import pytest

from moorage.openstack.nova.doctor import examine
from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import boot
from tests.openstack.nova.fake_placement import Provider


@pytest.fixture(autouse=True)
def routed(cloud, placement):
    """Only compute-2 reaches the segment `left`, and only compute-3 `right`."""
    subnets = [{"id": f"{name}-subnet", "segment_id": name} for name in ("left", "right", "new")]
    for subnet, host in zip(subnets, ("compute-2", "compute-3"), strict=False):
        name = subnet["segment_id"]
        placement.providers[name] = Provider(name, name, {}, aggregates={f"{name}-hosts"})
        cloud.provider(host).aggregates.add(f"{name}-hosts")
    bodies = {f"subnets/{each['id']}": {"subnet": each} for each in subnets}
    bodies["subnets/flat-subnet"] = {"subnet": {"id": "flat-subnet", "segment_id": None}}
    for name in ("right", "new", "flat"):
        bodies[f"ports/{name}"] = {"port": {"fixed_ips": [{"subnet_id": f"{name}-subnet"}]}}
    bodies["ports/deferred"] = {"port": {"fixed_ips": [], "network_id": "routed"}}
    bodies["subnets"] = {"subnets": subnets[:2]}
    placement.other_paths = {f"/v2.0/{path}": (200, body) for path, body in bodies.items()}
    cloud.restart(scheduler={"query_placement_for_routed_network_aggregates": True})


def on(*networks):
    return boot(requested_networks={"objects": list(networks)})


@pytest.mark.parametrize(
    ("networks", "hosts"),
    [
        ([], ["compute-1", "compute-2", "compute-3"]),
        ([{"port_id": "flat"}], ["compute-1", "compute-2", "compute-3"]),
        ([{"network_id": "routed"}], ["compute-2", "compute-3"]),
        ([{"port_id": "deferred"}], ["compute-2", "compute-3"]),
        ([{"network_id": "routed"}, {"port_id": "right", "network_id": "routed"}], ["compute-3"]),
    ],
)
def test_a_server_goes_where_its_segments_are(cloud, networks, hosts):
    assert cloud.hosts(on(*networks)) == [hosts]


@pytest.mark.parametrize(("port", "cause"), [("new", "the segment new"), ("gone", "Neutron")])
def test_a_segment_that_cannot_be_found_never_fails_open(cloud, port, cause):
    with pytest.raises(NoValidHost):
        cloud.send(on({"port_id": port}))
    assert cause in cloud.decisions("vm")[0]["reason"]


def test_the_doctor_tries_neutron(cloud, placement):
    assert ("Neutron", "ok") in [each[:2] for each in examine(cloud.conf)]
    placement.other_paths.clear()
    assert ("Neutron", "unreachable") in [each[:2] for each in examine(cloud.conf)]
