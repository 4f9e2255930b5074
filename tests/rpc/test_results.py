"""The client's result types describe what the daemon returns."""

import inspect
import typing

import msgspec
import pytest

from moorage_rpc import results
from moorage_rpc.client import Client
from moorage_rpc.exceptions import NoValidHost
from tests.harness import AppClient, host, request

SIZE = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
FULL = {
    "request_spec": {
        "instance_uuids": ["full"],
        "instance_type": SIZE | {"extra_specs": {"resources:VGPU": "1"}},
        "instance_properties": {"project_id": "p", "user_id": "u", "availability_zone": "east"},
        "image": {"id": "debian", "properties": {"os_distro": "debian"}},
    },
    "filter_properties": {
        "scheduler_hints": {"group": "web", "same_host": ["described"]},
        "filter_class_names": ["ComputeFilter"],
    },
}
TOO_LARGE = request(ids=["refused"], memory_mb=2**30)
INSTANCES = [{"instance_uuid": name} for name in ("full", "moving", "described")]
CALLS = {
    "list_hosts": [{}],
    "show_host": [{"host": name} for name in ("plain", "gpu", "diskless", "off")],
    "list_aggregates": [{}],
    "list_server_groups": [{}],
    "select_destinations": [request(2), FULL],
    "explain": [request(), FULL, TOO_LARGE],
    "count_capacity": [request()],
    "report_capacity": [{"flavors": [SIZE], "hosts_lost": 1}],
    "list_decisions": [{"instance_uuid": name} for name in ("full", "moving", "refused")],
    "find_decisions": [{}],
    "list_instances": [{}],
    "show_instance": INSTANCES,
    "move_instance": [{"instance_uuid": "full", "flavor": {"vcpus": 2}}],
    "drain_hosts": [{"hosts": ["plain"], "dry_run": flag} for flag in (True, False)],
    "rebalance_instances": [{"goal": "consolidate", "max_moves": 3, "dry_run": True}],
}


@pytest.fixture
def client(app):
    client = AppClient(app)
    gpu = {"resources": {"VGPU": 4}, "traits": ["CUSTOM_NVME"], "cpu_allocation_ratio": 2}
    client.update_inventory(
        hosts=[host("plain"), host("off"), host("diskless", local_gb=None), host("gpu", **gpu)],
        aggregates=[{"name": "east", "hosts": ["gpu"], "metadata": {"availability_zone": "east"}}],
        server_groups=[{"uuid": "web", "policy": "soft-affinity"}],
        instances=[{"uuid": "described", "host": "plain", **SIZE}],
    )
    client.update_host("off", disabled=True, reason="a bad fan")
    client.select_destinations(**FULL)
    client.select_destinations(**request(ids=["moving"]))
    client.move_instance("moving")
    with pytest.raises(NoValidHost):
        client.select_destinations(**TOO_LARGE)
    return client


def result_type(method):
    return typing.get_type_hints(getattr(Client, method))["return"]


def check(client, method, **arguments):
    result = getattr(client, method)(**arguments)
    assert result
    # The conversion refuses a missing key or a wrong type, and drops an undeclared key.
    assert msgspec.convert(result, result_type(method)) == result


@pytest.mark.parametrize("method", CALLS)
def test_a_result_has_the_keys_and_types_that_are_declared(client, method):
    for arguments in CALLS[method]:
        check(client, method, **arguments)


def test_a_stored_plan_has_the_keys_and_types_that_are_declared(client):
    check(client, "show_plan", plan_id=client.drain_hosts(["plain"])["plan_id"])
    check(client, "list_plans")


def test_every_optional_key_of_a_decision_occurs(client):
    only_novas = {"global_request_id", "operation", "flavor", "project_id", "shadow", "nova"}
    assert only_novas.union(*client.find_decisions()) == set(results.Decision.__annotations__)


def test_every_typed_method_is_checked():
    public = [name for name, _ in inspect.getmembers(Client, inspect.isfunction) if name[0] != "_"]
    typed = {name for name in public if results.__name__ in repr(result_type(name))}
    assert typed == {*CALLS, "show_plan", "list_plans"}
