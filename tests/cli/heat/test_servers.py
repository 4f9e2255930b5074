"""What other resources give a server: its `user_data`, key, disks, rules and group."""

import email

import pytest
import yaml

from moorage_rpc.exceptions import InvalidRequest

CONFIGS = """
script: {type: OS::Heat::SoftwareConfig, properties: {group: ungrouped, config: '#!/bin/sh'}}
users: {type: OS::Heat::CloudConfig, properties: {cloud_config: {ssh_pwauth: false}}}
both: {type: OS::Heat::MultipartMime, properties: {parts: [
  {config: {get_resource: users}}, {config: {get_resource: script}}, {config: script}]}}"""


@pytest.mark.parametrize("form", ["RAW", "SOFTWARE_CONFIG", "HEAT_CFNTOOLS"])
def test_user_data_is_a_configurations_text(stack_of, form):
    stack = stack_of(f"user_data_format: {form}, user_data: {{get_resource: users}}", CONFIGS)
    text = stack.servers["vm"]["user_data"]
    assert (text.splitlines()[0], yaml.safe_load(text)) == ("#cloud-config", {"ssh_pwauth": False})
    assert stack.skipped == ["volume", "script", "both"]


def test_only_a_reference_stands_for_a_configuration(stack_of):
    text = stack_of("user_data: {get_resource: both}", CONFIGS).servers["vm"]["user_data"]
    parts = [each.get_payload() for each in email.message_from_string(text).get_payload()]
    assert parts == ["#cloud-config\nssh_pwauth: false\n", "#!/bin/sh", "script"]


def test_a_configuration_shows_what_only_apply_can_know(stack_of):
    more = """
secret: {type: OS::Heat::RandomString}
pair: {type: OS::Heat::Value, properties: {value: [{get_resource: secret}, {get_attr: [ip, ip]}]}}
users: {type: OS::Heat::CloudConfig, properties: {cloud_config: {a: {get_attr: [pair, value]}}}}"""
    stack = stack_of("user_data: {get_attr: [users, config]}", more)
    assert yaml.safe_load(stack.servers["vm"]["user_data"]) == {"a": ["<secret>", "<ip.ip>"]}
    assert stack.later() == ["vm"]


@pytest.mark.parametrize("name", ["{get_resource: pair}", "mine"])
def test_a_key_pair_gives_its_public_key(stack_of, name):
    more = "pair: {type: OS::Nova::KeyPair, properties: {name: mine, public_key: ssh-ed25519 AAAA}}"
    server = stack_of(f"key_name: {name}", more).servers["vm"]
    assert (server["key_name"], server["public_key"]) == ("mine", "ssh-ed25519 AAAA")
    assert "pair" in stack_of("key_name: theirs", more).skipped


def test_block_devices_and_attachments_of_volumes_that_exist(stack_of):
    attach = "type: OS::Cinder::VolumeAttachment, properties: {instance_uuid: {get_resource: vm}"
    more = f"a: {{{attach}, volume_id: data, mountpoint: /dev/vdb}}}}\n"
    more += f"b: {{{attach}, volume_id: {{get_resource: volume}}}}}}"
    stack = stack_of("block_device_mapping: [{device_name: vda, volume_id: root}]", more)
    assert stack.servers["vm"]["block_device_mapping_v2"] == [
        {"device_name": "vda", "volume_id": "root", "boot_index": 0},
        {"device_name": "/dev/vdb", "volume_id": "data", "boot_index": -1},
    ]
    assert stack.skipped == ["volume", "b"]
    assert "vm is made without it" in stack.warnings[0]


PING = {"protocol": "icmp", "remote_ip_prefix": "10.0.0.0/8"}
ALL_EGRESS = [{"direction": "egress", "ethertype": each} for each in ("IPv4", "IPv6")]
GROUP = "group: {type: OS::Neutron::SecurityGroup, properties: {name: web%s}}"


@pytest.mark.parametrize(
    ("more", "rule"),
    [
        (GROUP % f", rules: [{PING}]", PING),
        (GROUP % ", rules: [{remote_mode: remote_group_id}]", {"remote_group_id": "demo-group"}),
        (
            GROUP % "" + "\nrule: {type: OS::Neutron::SecurityGroupRule, properties: "
            "{security_group: {get_resource: group}, remote_group: lb}}",
            {"protocol": "tcp", "remote_group_id": "lb"},
        ),
        (
            "group: {type: AWS::EC2::SecurityGroup, properties: {SecurityGroupIngress: "
            "[{IpProtocol: icmp, FromPort: -1, ToPort: '-1', CidrIp: 10.0.0.0/8}]}}",
            PING | {"direction": "ingress"},
        ),
    ],
)
def test_a_server_carries_the_rules_of_its_groups_and_of_its_ports(stack_of, more, rule):
    groups = "security_groups: [{get_resource: group}]"
    port = f"\nport: {{type: OS::Neutron::Port, properties: {{network: net, {groups}}}}}"
    for stack in stack_of(groups, more), stack_of("networks: [{port: port}]", more + port):
        assert stack.servers["vm"]["security_group_rules"] == {"demo-group": [rule, *ALL_EGRESS]}
        assert stack.skipped == ["volume"]
    assert "group" in stack_of("security_groups: [theirs]", more).skipped


def test_a_server_group_is_made_for_the_servers_that_name_it(stack_of):
    more = "apart: {type: OS::Nova::ServerGroup, properties: {rules: {max_server_per_host: 2}}}"
    stack = stack_of("scheduler_hints: {group: {get_resource: apart}}", more)
    assert stack.servers["vm"]["scheduler_hints"] == {"group": "apart"}
    assert stack.server_groups["apart"]["policy"] == "anti-affinity"
    assert stack_of(more=more).server_groups == {}


def test_a_server_whose_address_is_needed_gets_a_network(stack_of):
    more = "db: {type: OS::Nova::Server, properties: {flavor: m}}"
    stack = stack_of("user_data: {get_attr: [db, first_address]}", more)
    assert stack.servers["db"]["networks"] == [{"allocate_network": "auto"}]
    assert (stack.later(), stack.depends_on["vm"]) == (["vm"], ["db"])


def test_a_groups_own_egress_rule_takes_the_place_of_the_default(stack_of):
    stack = stack_of(
        "security_groups: [web]", GROUP % ", rules: [{direction: egress, protocol: 6}]"
    )
    rules = {"web": [{"direction": "egress", "protocol": 6}]}
    assert stack.servers["vm"]["security_group_rules"] == rules


@pytest.mark.parametrize(
    ("kind", "use"),
    [("Nova::KeyPair", "key_name: same"), ("Neutron::SecurityGroup", "security_groups: [same]")],
)
def test_a_name_that_two_resources_have_is_refused(stack_of, kind, use):
    more = "".join(f"{n}: {{type: OS::{kind}, properties: {{name: same}}}}\n" for n in "ab")
    with pytest.raises(InvalidRequest, match="resource vm: a and b have the same"):
        stack_of(use, more)


def test_an_attachment_of_a_volume_that_a_parameter_will_name_passes_the_check(stack_of):
    given = "instance_uuid: {get_resource: vm}, volume_id: {get_param: unset}"
    stack = stack_of(
        "image: i", f"a: {{type: OS::Cinder::VolumeAttachment, properties: {{{given}}}}}"
    )
    assert stack.unset == {"unset"}
