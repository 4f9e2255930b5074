"""A template is built as it says, or refused with the cause."""

import pytest

from moorage.cli.heat.validation import check_for_openstack
from moorage_rpc.exceptions import InvalidRequest

SERVER = "type: OS::Nova::Server, properties: {flavor: m}"
ON_PORT = "networks: [{port: {get_resource: port}}]"
OTHERS = """
handle: {type: OS::Heat::WaitConditionHandle}
pair: {type: OS::Nova::KeyPair, properties: {name: made, save_private_key: true}}
init: {type: OS::Heat::CloudConfig, properties: {cloud_config: {a: {get_attr: [handle, token]}}}}"""


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("user_data: {get_attr: [volume, id]}", "user_data needs the resource volume"),
        ("user_data: {get_attr: [handle, curl_cli]}", "handle .* needs Heat's API"),
        ("user_data: {get_resource: init}", "handle .* needs Heat's API"),
        ("user_data: {get_attr: [port, dns_assignment]}", "the attribute dns_assignment of port"),
        ("user_data: {get_file: nothing.sh}", "cannot be read"),
        ("user_data: {get_file: 'http://example.org/a'}", "fetches no URL"),
        ("key_name: {get_resource: pair}", "generates no key pair"),
        ("key_name: made", "generates no key pair"),
        ("metadata: {a: {yaql: {}}}", "metadata needs the function yaql"),
        ("availability_zone: {'Fn::GetAZs': ''}", "the function Fn::GetAZs"),
        ("block_device_mapping_v2: [{volume_id: {get_resource: volume}}]", "the resource volume"),
        ("personality: {/etc/motd: hello}", "personality is not supported"),
        ("user_data_format: raw", "user_data_format must be one of"),
        ("user_data_update_policy: ignore", "user_data_update_policy"),
        ("usr_data: x", "usr_data is not supported"),
        ("user_data: {get_attr: [vm, first_address]}", "in a circle"),
    ],
)
def test_a_property_of_a_server(stack_of, server, words):
    with pytest.raises(InvalidRequest, match=f"resource vm.*{words}"):
        stack_of(server, OTHERS)


@pytest.mark.parametrize(
    ("kind", "properties", "words"),
    [
        ("Net", "shared: true", "shared is not supported"),
        ("Net", "value_specs: {mtu: 9000}", "mtu in value_specs"),
        ("Subnet", "network: net, subnetpool: p", "no subnet pools"),
        ("Subnet", "network: theirs, cidr: 10.9.0.0/24", "theirs is not one network"),
        ("Port", "network: net, device_id: d", "device_id"),
        ("FloatingIP", "floating_network: x, floating_subnet: y", "floating_subnet"),
        ("FloatingIP", "floating_network: x, port_id: elsewhere", "cannot be attached"),
        ("FloatingIPAssociation", "floatingip_id: f, port_id: port, fixed_ip_address: a", "fixed_"),
    ],
)
def test_a_property_of_another_type(stack_of, kind, properties, words):
    with pytest.raises(InvalidRequest, match=f"resource it: .*{words}"):
        stack_of(ON_PORT, f"it: {{type: OS::Neutron::{kind}, properties: {{{properties}}}}}")


@pytest.mark.parametrize(
    "key",
    ["deletion_policy: Snapshot", "update_policy: {a: b}", "metadata: {a: b}", "depends_on: none"],
)
def test_a_key_of_a_resource(stack_of, key):
    with pytest.raises(InvalidRequest, match=f"resource it.*{key.partition(':')[0]}"):
        stack_of(more=f"it: {{{SERVER}, {key}}}")


@pytest.mark.parametrize(
    "kind",
    [
        *("OS::Heat::InstanceGroup", "OS::Heat::ResourceChain", "OS::Heat::Stack"),
        *("My::Server", "OS::Nova::server", "AWS::EC2::Instance"),
    ],
)
def test_a_type_that_may_make_a_server(stack_of, kind):
    with pytest.raises(InvalidRequest, match=f"resource it: the type {kind} is not supported"):
        stack_of(more=f"it: {{type: {kind}}}")
    for key in ("condition: big", "external_id: theirs"):
        assert "it" in stack_of(more=f"it: {{type: {kind}, {key}}}").skipped


@pytest.mark.parametrize("kind", ["SoftwareDeployment", "WaitCondition"])
def test_what_awaits_a_guest_is_skipped_unless_a_server_must_wait_for_it(stack_of, kind):
    more = f"ready: {{type: OS::Heat::{kind}}}\nlb: {{type: OS::Octavia::Pool, depends_on: ready}}"
    stack = stack_of("user_data_format: SOFTWARE_CONFIG", more)
    assert stack.skipped == ["volume", "ready", "lb"]
    assert ("made without it" in "".join(stack.warnings)) == (kind == "SoftwareDeployment")
    with pytest.raises(InvalidRequest, match=r"resource it: it must wait for .* Heat's API"):
        stack_of(more=f"{more}\nit: {{{SERVER}, depends_on: lb}}")


@pytest.mark.parametrize(
    ("registry", "words"),
    [
        ("{'OS::Nova::Server': mine.yaml}", "env/mine.yaml"),
        ("{'OS::Nova::Server': 'http://example.org/mine.yaml'}", "fetches no URL"),
        ("{'OS::Cinder::Volume': A, A: B, B: A}", "circle"),
        ("{'OS::Nova::*': 'My::*'}", "the type My::Server"),
        ("{resources: {vm: {restricted_actions: replace}}}", "its key resources"),
    ],
)
def test_a_resource_registry(stack_of, registry, words):
    with pytest.raises(InvalidRequest, match=words):
        stack_of(environments=[f"resource_registry: {registry}"])


def test_a_misspelt_key_of_a_parameter(stack_of):
    text = "heat_template_version: rocky\nparameters: {p: {type: number, hiden: true}}"
    with pytest.raises(InvalidRequest, match=r"parameter p: .*hiden"):
        stack_of(files={"t.yaml": text})


def test_what_changes_nothing_is_passed_over(stack_of):
    harmless = "user_data_format: RAW, personality: {}, reservation_id: {get_attr: [a, b]}"
    stack = stack_of(harmless, "it: {type: OS::Neutron::Net, properties: {shared: no}}")
    assert stack.warnings == ["t.yaml: resource vm: ignored: reservation_id"]
    assert stack.skipped == ["volume"]


def test_a_port_that_a_parameter_will_name_passes_the_check(stack_of):
    more = "ip: {type: OS::Neutron::FloatingIP, properties: {floating_network: x, port_id: p}}"
    assert stack_of("networks: [{port: {get_param: unset}}]", more).unset == {"unset"}


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("OS::Neutron::SecurityGroup", "security_groups: [{get_resource: group}]"),
        ("AWS::EC2::SecurityGroup", "security_groups: [{get_resource: group}]"),
        ("OS::Nova::ServerGroup", "scheduler_hints: {group: {get_resource: group}}"),
    ],
)
def test_openstack_is_not_given_a_group_that_nobody_made(stack_of, kind, use):
    stack = stack_of(use, f"group: {{type: {kind}}}")
    stack.networks = stack.ports = stack.floating_ips = {}
    with pytest.raises(InvalidRequest, match=r"resource group: the back end openstack makes"):
        check_for_openstack(stack)


def test_servers_depend_on_each_other_through_other_resources(stack_of):
    more = "disk: {type: OS::Cinder::Volume, depends_on: vm}\n"
    stack = stack_of(more=more + f"it: {{{SERVER}, depends_on: [disk, net]}}")
    assert stack.request()["depends_on"] == {"it": ["demo-vm"]}
    with pytest.raises(InvalidRequest, match="circle"):
        stack_of(more=f"it: {{{SERVER}, depends_on: it}}")


def test_an_empty_environment_file(stack_of):
    with pytest.raises(InvalidRequest, match="the file is empty"):
        stack_of(environments=[""])
    assert stack_of(environments=["# nothing yet"]).servers
