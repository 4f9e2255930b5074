"""A template is built as it says, or refused."""

import pytest
import yaml

from moorage.cli.heat.template import Environment, parse_template
from moorage.cli.heat.translate import translate
from moorage.cli.heat.validation import check_for_openstack
from moorage_rpc.exceptions import InvalidRequest
from tests.cli.heat import test_templates

SERVER = "type: OS::Nova::Server, properties: {flavor: m}"
ON_PORT = "networks: [{port: {get_resource: port}}]"


def stack_of(*arguments, **named):
    """The stack, if `apply` would take it once its parameters have values."""
    stack = test_templates.stack_of(*arguments, **named)
    if stack.obstacles:
        stack.refuse_if_incomplete()
    return stack


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("user_data: {get_attr: [volume, id]}", "user_data: the function get_attr"),
        ("key_name: {get_resource: volume}", "key_name needs the resource volume"),
        ("metadata: {a: {yaql: {}}}", "metadata: the function yaql"),
        ("user_data: {get_file: 'http://example.org/a'}", "does not fetch URLs"),
        ("block_device_mapping_v2: [{volume_id: v}]", "block_device_mapping_v2 is not supported"),
        ("personality: {/etc/motd: {get_attr: [a, b]}}", "personality is not supported"),
        ("admin_pass: {get_param: unset}", "admin_pass is not supported"),
        ("user_data_format: SOFTWARE_CONFIG", "user_data_format is not supported unless it is RAW"),
        ("user_data_update_policy: ignore", "user_data_update_policy"),
        ("usr_data: x", "usr_data is not supported"),
        ("scheduler_hints: {different_host: {get_resource: vm}}", "the id of the server vm"),
    ],
)
def test_a_property_of_a_server(server, words):
    with pytest.raises(InvalidRequest, match=f"resource vm.*{words}"):
        stack_of(server)


@pytest.mark.parametrize(
    ("kind", "properties", "words"),
    [
        ("Net", "shared: true", "shared is not supported"),
        ("Net", "value_specs: {mtu: 9000}", "mtu in value_specs"),
        ("Subnet", "network: net, cidr: 10.9.0.0/24, host_routes: [{}]", "host_routes"),
        ("Port", "network: net, port_security_enabled: false", "port_security_enabled"),
        ("Port", "network: net, allowed_address_pairs: [{ip_address: a}]", "allowed_address_pairs"),
        ("FloatingIP", "floating_network: x, floating_subnet: y", "floating_subnet"),
        ("FloatingIP", "floating_network: x, port_id: elsewhere", "cannot be attached"),
        ("FloatingIPAssociation", "floatingip_id: f, port_id: port, fixed_ip_address: a", "fixed_"),
    ],
)
def test_a_property_of_another_type(kind, properties, words):
    with pytest.raises(InvalidRequest, match=f"resource it: .*{words}"):
        stack_of(ON_PORT, f"it: {{type: OS::Neutron::{kind}, properties: {{{properties}}}}}")


@pytest.mark.parametrize(
    "key",
    ["deletion_policy: Retain", "update_policy: {a: b}", "metadata: {a: b}", "depends_on: nothing"],
)
def test_a_key_of_a_resource(key):
    with pytest.raises(InvalidRequest, match=f"resource it.*{key.partition(':')[0]}"):
        stack_of(more=f"it: {{{SERVER}, {key}}}")


@pytest.mark.parametrize(
    "kind",
    [
        *("OS::Heat::ResourceGroup", "OS::Heat::AutoScalingGroup", "OS::Heat::Stack"),
        *("nested.yaml", "My::Server", "OS::Nova::server", "AWS::EC2::Instance"),
        *("OS::Cinder::VolumeAttachment", "OS::Heat::SoftwareDeployment", "OS::Neutron::Trunk"),
    ],
)
def test_a_type_that_may_make_or_change_a_server(kind):
    with pytest.raises(InvalidRequest, match=f"resource it: the type {kind} is not supported"):
        stack_of(more=f"it: {{type: {kind}}}")
    for key in ("condition: big", "external_id: theirs"):
        assert "it" in stack_of(more=f"it: {{type: {kind}, {key}}}").skipped


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"resource_registry": {"OS::Nova::Server": "mine.yaml"}}, "the type mine.yaml"),
        ({"resource_registry": {"OS::Cinder::Volume": "A", "A": "a.yaml"}}, "the type a.yaml"),
        ({"resource_registry": {"OS::Cinder::Volume": "A", "A": "B", "B": "A"}}, "circle"),
        ({"resource_registry": {"OS::Nova::*": "My::*"}}, "wildcards"),
        ({"resource_registry": {"resources": {"vm": {"restricted_actions": "replace"}}}}, "single"),
        ({"parameter_merge_strategies": {"names": "merge"}}, "parameter_merge_strategies"),
    ],
)
def test_an_environment(environment, words):
    with pytest.raises(InvalidRequest, match=words):
        stack_of(environments=[Environment(**environment)])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("hiden: true", "hiden"),
        ("constraints: [modulo: {step: 2, offset: 0}]", "breaks the constraint modulo"),
        ("constraints: [rnage: {max: 2}]", "rnage .* is not a valid constraint"),
    ],
)
def test_a_parameter(keys, words):
    text = f"heat_template_version: rocky\nparameters: {{p: {{type: number, default: 3, {keys}}}}}"
    with pytest.raises(InvalidRequest, match=words):
        translate(parse_template(yaml.safe_load(text), "t"), "demo", [], {}, str, str)


def test_what_changes_nothing_is_passed_over():
    harmless = "user_data_format: RAW, personality: {}, reservation_id: {get_attr: [a, b]}"
    more = "it: {type: OS::Neutron::Net, deletion_policy: Retain, properties: {shared: false}}"
    stack = stack_of(harmless, more)
    assert stack.warnings == ["t.yaml: resource vm: ignored: reservation_id"]
    assert stack.skipped == ["volume"]


def test_a_port_that_a_parameter_will_name_passes_the_check():
    more = "ip: {type: OS::Neutron::FloatingIP, properties: {floating_network: x, port_id: p}}"
    assert stack_of("networks: [{port: {get_param: unset}}]", more).unset == {"unset"}


@pytest.mark.parametrize("kind", ["OS::Neutron::SecurityGroup", "AWS::EC2::SecurityGroup"])
def test_openstack_is_not_given_a_security_group_that_nobody_made(kind):
    more = f"group: {{type: {kind}}}"
    stack = stack_of("security_groups: [{get_resource: group}]", more)
    stack.networks = stack.ports = stack.floating_ips = {}
    with pytest.raises(InvalidRequest, match=r"resource group: .* makes no security group"):
        check_for_openstack(stack)


def test_servers_depend_on_each_other_through_other_resources():
    more = "disk: {type: OS::Cinder::Volume, depends_on: vm}\n"
    stack = stack_of(more=more + f"it: {{{SERVER}, depends_on: [disk, net]}}")
    assert stack.request()["depends_on"] == {"it": ["demo-vm"]}
    with pytest.raises(InvalidRequest, match="circle"):
        stack_of(more=f"it: {{{SERVER}, depends_on: it}}")


@pytest.mark.parametrize(
    "more",
    [
        "group: {type: OS::Neutron::SecurityGroup, properties: {rules: [{protocol: icmp}]}}",
        "group: {type: AWS::EC2::SecurityGroup, properties: {SecurityGroupIngress: [{}]}}",
        "group: {type: OS::Neutron::SecurityGroup}\nrule: {type: OS::Neutron::SecurityGroupRule, "
        "properties: {security_group: {get_resource: group}}}",
    ],
)
def test_a_server_is_not_built_without_its_security_groups_rules(more):
    with pytest.raises(InvalidRequest, match=r"resource group: .* security group's rules"):
        stack_of("security_groups: [{get_resource: group}]", more)
    assert "group" in stack_of("security_groups: [theirs]", more).skipped


def test_the_daemon_is_told_when_an_immutable_parameter_has_another_value():
    parameters = "{p: {type: number, immutable: true}, q: {type: number}}"
    text = f"heat_template_version: rocky\nparameters: {parameters}"
    template = parse_template(yaml.safe_load(text), "t")
    first, same, other = (
        translate(template, "demo", [], {"p": p, "q": q}, str, str).request()["immutable"]
        for p, q in ((1, 1), ("1", 2), (2, 1))
    )
    assert first == same != other
