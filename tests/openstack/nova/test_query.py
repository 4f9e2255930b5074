from urllib.parse import parse_qsl, urlsplit

import pytest

from moorage.openstack.nova.query import Cloud, build_query
from moorage.openstack.nova.spec import parse_spec
from moorage_rpc.exceptions import InvalidRequest, NoValidHost
from tests.harness import configuration
from tests.openstack.nova.captures import NODES, ZONE_AGGREGATE, boot, selecting

AGGREGATES = {
    ZONE_AGGREGATE: {"availability_zone": "az1"},
    "ours": {"filter_tenant_id_2": "p"},
    "theirs": {"filter_tenant_id": "q", "paid_by": "p"},
    "licensed": {"trait:CUSTOM_LICENSED": "required"},
}
SIZES = "DISK_GB:1,MEMORY_MB:512,VCPU:1"
PORT = {"requester_id": "port", "resources": {"CUSTOM_BANDWIDTH": 5}}


def query(message, oldest_compute=74, node=None, **options):
    spec = parse_spec(message["args"]["spec_obj"])
    return build_query(
        spec, configuration(scheduler=options), Cloud(AGGREGATES, oldest_compute, only_node=node)
    )


def table(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


@pytest.mark.parametrize(
    "name",
    [
        "single",
        "multi",
        "group-az-image",
        "requested-host",
        "resize",
        "novalidhost-partial",
        "novalidhost-placement",
    ],
)
def test_a_captured_request_gives_the_captured_query(name):
    message = selecting(name)
    novas = parse_qsl(urlsplit(message["placement_calls"][0].split()[1]).query)
    tree = NODES["compute-2"] if name == "requested-host" else None
    assert sorted(query(message, node=tree).parameters()) == [p for p in novas if p[0] != "limit"]


@table(
    {
        "swap is rounded up": (
            boot(flavor={"swap": 1025, "ephemeral_gb": 3}),
            "resources",
            "DISK_GB:6,MEMORY_MB:512,VCPU:1",
        ),
        "a volume needs no disk": (boot(is_bfv=True), "resources", "MEMORY_MB:512,VCPU:1"),
        "a zero overrides the flavor": (
            boot(extra_specs={"resources:VCPU": "0"}),
            "resources",
            "DISK_GB:1,MEMORY_MB:512",
        ),
        "a value that Nova passes over": (
            boot(extra_specs={"resources:VCPU": "many"}),
            "resources",
            SIZES,
        ),
        "a forbidden trait": (
            boot(extra_specs={"trait:CUSTOM_A": "forbidden"}),
            "required",
            "!CUSTOM_A",
        ),
        "secure boot": (
            boot(image={"os_secure_boot": "required"}),
            "required",
            "COMPUTE_SECURITY_UEFI_SECURE_BOOT",
        ),
        "a TPM": (
            boot(extra_specs={"hw:tpm_version": "2.0"}),
            "required",
            "COMPUTE_SECURITY_TPM_2_0,COMPUTE_SECURITY_TPM_TIS",
        ),
        "stateless firmware needs UEFI": (
            boot(image={"hw_firmware_stateless": True}),
            "required",
            None,
        ),
        "a port's group": (boot(requested_resources=[PORT]), "resourcesport", "CUSTOM_BANDWIDTH:5"),
        "two groups need a policy": (
            boot(requested_resources=[PORT], extra_specs={"resources1:VGPU": "1"}),
            "group_policy",
            "none",
        ),
        "a stated policy": (
            boot(extra_specs={"group_policy": "isolate"}),
            "group_policy",
            "isolate",
        ),
        "an unknown policy": (boot(extra_specs={"group_policy": "apart"}), "group_policy", None),
        "the default zone": (boot(availability_zone="nova"), "member_of", None),
        "an empty zone": (boot(availability_zone=""), "member_of", None),
    }
)
def test_a_request_shapes_the_query(case):
    message, parameter, value = case
    assert dict(query(message).parameters()).get(parameter) == value


@table(
    {
        "tenants": ("limit_tenants_to_placement_aggregate", "member_of", "in:ours"),
        "isolation": ("enable_isolated_aggregate_filtering", "member_of", "!in:licensed"),
        "image type": (
            "query_placement_for_image_type_support",
            "root_required",
            "COMPUTE_IMAGE_TYPE_RAW",
        ),
        "image metadata": ("image_metadata_prefilter", "root_required", "COMPUTE_STORAGE_BUS_SCSI"),
    }
)
def test_a_prefilter_counts_only_when_it_is_on(case):
    option, parameter, value = case
    for is_on in (False, True):
        asked = query(boot(project_id="p", image={"hw_disk_bus": "scsi"}), **{option: is_on})
        assert (value in dict(asked.parameters()).get(parameter, "").split(",")) == is_on


def test_a_project_without_an_aggregate_can_be_refused():
    with pytest.raises(NoValidHost, match="this project"):
        query(
            boot(),
            limit_tenants_to_placement_aggregate=True,
            placement_aggregate_required_for_tenants=True,
        )


def test_the_owner_trait_waits_for_the_oldest_compute():
    assert query(boot(), oldest_compute=72).root.required == set()


def test_two_groups_cannot_share_a_suffix():
    with pytest.raises(InvalidRequest, match="suffix 'port'"):
        query(boot(requested_resources=[PORT], extra_specs={"resourcesport:VGPU": "1"}))
