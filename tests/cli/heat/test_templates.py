"""Functions, parameters and networks, as `template check` reads them."""

import json

import pytest
import yaml

from moorage.cli.heat.translate import size_servers
from moorage_rpc.exceptions import InvalidRequest


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("{get_param: [names, 1]}", "b"),
        ("{get_param: [sites, east, 0]}", "e0"),
        ("{get_param: OS::stack_name}", "demo"),
        ("{get_param: unset}", "<unset>"),
        ("{get_resource: net}", "net"),
        ("{get_file: f}", "text"),
        ("{str_replace: {template: $a-$ab, params: {$a: $ab, $ab: 1}}}", "$ab-1"),
        ("{list_join: ['-', {get_param: names}, [{get_param: size}]]}", "a-b-2"),
        ("{list_join: ['', {repeat: {for_each: {X: [1, 2]}, template: nX}}]}", "n1n2"),
        ("{str_split: [',', 'x,y', 1]}", "y"),
        ("{if: [small, s, {get_attr: [never, read]}]}", "s"),
        ("{get_param: [sites, release]}", "22.10"),
        ("{if: [small, 0123, 1]}", "0123"),
        ("no", "no"),
        ("{Ref: size}", "2"),
        ("{Ref: net}", "net"),
        ("{'Fn::Join': [-, [{'Fn::Select': [1, {Ref: names}]}, x]]}", "b-x"),
        ("{get_attr: [sub, cidr]}", "10.0.0.0/24"),
        ("{get_attr: [net, name]}", "demo-net"),
        ("{get_attr: [port, fixed_ips, 0, ip_address]}", "<port.fixed_ips.0.ip_address>"),
        ("{str_replace: {template: at X, params: {X: {get_attr: [ip, ip]}}}}", "at <ip.ip>"),
        ("{digest: [md5, {get_attr: [ip, ip]}]}", "<digest of <ip.ip>>"),
        ("{if: [{equals: [{get_param: unset}, x]}, a, b]}", "<if of <equals of <unset>>>"),
    ],
)
def test_functions(stack_of, expression, value):
    assert stack_of(f"image: {expression}").servers["vm"]["image"] == value


@pytest.mark.parametrize(
    "networks",
    [
        "UNSET",
        "[UNSET]",
        "[{network: UNSET, fixed_ip: UNSET, floating_ip: UNSET}]",
        "[{subnet: sub, fixed_ip: UNSET, port_extra_properties: {mac_address: UNSET}}]",
        "[{allocate_network: UNSET}]",
    ],
)
def test_a_placeholder_passes_the_check_and_stops_apply(stack_of, networks):
    stack = stack_of("networks: " + networks.replace("UNSET", "{get_param: unset}"))
    shown = json.loads(json.dumps(stack.servers["vm"]["networks"]))
    assert shown == yaml.safe_load(networks.replace("UNSET", "<unset>"))
    with pytest.raises(InvalidRequest, match="need a value: unset"):
        stack.refuse_unset()


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("networks: [{port: {get_attr: [a, b]}}]", "property networks: there is no resource a"),
        ("networks: [{port: p, fixed_ip: {get_param: unset}}]", "port cannot go with fixed_ip"),
        ("networks: [{network: a, uuid: b}]", "two names"),
        ("networks: [{netwrk: a}]", "netwrk"),
        ("networks: 3", "networks"),
        ("networks: [{network: other, subnet: sub}]", "not in the network"),
        ("networks: [{subnet: sub, fixed_ip: 10.9.0.1}]", "outside 10.0.0.0/24"),
        ("networks: [{port: port}, {port: port}]", "has the same port"),
        ("image: {get_param: nope}", "no parameter nope"),
        ("image: {get_resource: nope}", "no resource nope"),
        ("image: {if: [circle, a, b]}", "depends on itself"),
        ("image: {str_replace: [a]}", "str_replace"),
    ],
)
def test_a_refusal_names_its_place(stack_of, server, words):
    with pytest.raises(InvalidRequest, match=rf"^t\.yaml: resource vm.*{words}"):
        stack_of(server)


def test_a_skipped_resource_that_matters_is_refused(stack_of):
    with pytest.raises(InvalidRequest, match="networks needs the resource volume"):
        stack_of("networks: [{port: {get_resource: volume}}]")


@pytest.mark.parametrize(
    ("kind", "properties"),
    [
        ("Nova::FloatingIPAssociation", "floating_ip: ip, server_id: {get_resource: vm}"),
        ("Neutron::FloatingIPAssociation", "floatingip_id: ip, port_id: {get_resource: port}"),
        ("Neutron::FloatingIP", "floating_network: x, port_id: {get_resource: port}"),
        (
            "Neutron::FloatingIP",
            "floating_network: x, port_id: {get_attr: [vm, addresses, n, 0, port]}",
        ),
    ],
)
def test_each_way_to_attach_a_floating_ip(stack_of, kind, properties):
    is_association = kind.endswith("Association")
    name = "link" if is_association else "ip"
    more = f"{name}: {{type: OS::{kind}, properties: {{{properties}}}}}"
    stack = stack_of("networks: [{port: {get_resource: port}}]", more)
    assert stack.servers["vm"]["networks"] == [{"port": "port", "floating_ip": "ip"}]
    assert ["could replace" in each for each in stack.warnings] == [True] * is_association


def test_later_sources_of_a_parameter_win(stack_of):
    sources = ["parameters: {size: 3}", "parameter_defaults: {size: 1, unset: d, foreign: 0}"]
    image = "image: {list_join: ['', [{get_param: size}, {get_param: unset}]]}"
    assert stack_of(image, environments=sources).servers["vm"]["image"] == "3d"
    assert stack_of(image, environments=sources, size="4").servers["vm"]["image"] == "4d"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"size": "x"}, "type number"),
        ({"size": "9"}, "range"),
        ({"sise": "1"}, "no parameter sise"),
    ],
)
def test_bad_parameters(stack_of, given, words):
    with pytest.raises(InvalidRequest, match=words):
        stack_of(**given)


def test_a_false_condition_skips_a_resource(stack_of):
    more = "spare: {type: OS::Nova::Server, condition: big, properties: {flavor: m}}"
    assert "spare" in stack_of(more=more).skipped
    assert "spare" in stack_of(more=more, big="true").servers


def test_a_flavor_must_be_among_those_given(stack_of):
    with pytest.raises(InvalidRequest, match="no flavor m"):
        size_servers(stack_of(), {})


def test_numbers_are_text_where_text_is_wanted(stack_of):
    given = "name: 007, networks: [{network: 100}], metadata: {v: 1.10}, tags: [on], key_name: 1"
    server = stack_of(given).servers["vm"]
    assert server == server | {
        "name": "007",
        "networks": [{"network": "100"}],
        "metadata": {"v": "1.10"},
        "tags": ["on"],
        "key_name": "1",
    }


def test_a_port_has_several_addresses_and_further_properties(stack_of):
    more = """
six: {type: OS::Neutron::Subnet, properties: {network: demo-net, cidr: '2001:db8::5/64'}}
port: {type: OS::Neutron::Port, properties: {network: net, port_security_enabled: false,
  fixed_ips: [{subnet_id: {get_resource: six}}, {ip_address: 10.0.0.9}]}}"""
    stack = stack_of(more=more)
    assert stack.ports["port"]["fixed_ips"] == [{"subnet": "six"}, {"ip_address": "10.0.0.9"}]
    assert stack.ports["port"]["extra"] == {"port_security_enabled": False}
    assert [each["id"] for each in stack.networks["net"]["subnets"]] == ["sub", "six"]


def test_a_floating_ip_for_a_load_balancer_is_skipped(stack_of):
    more = """
lb: {type: OS::Octavia::LoadBalancer}
vip: {type: OS::Neutron::FloatingIP,
  properties: {floating_network: x, port_id: {get_attr: [lb, vip_port_id]}}}"""
    stack = stack_of(more=more)
    assert (stack.skipped, list(stack.floating_ips)) == (["volume", "lb", "vip"], ["ip"])


def test_an_output_that_cannot_be_known_is_null_and_stops_nothing(stack_of):
    outputs = """{
  at: {value: {get_attr: [vm, first_address]}}, size: {value: {get_param: size}},
  disk: {value: {get_attr: [volume, size]}}, wrong: {value: {get_resource: nothing}},
  never: {value: 1, condition: big}}"""
    stack = stack_of(outputs=outputs)
    assert stack.outputs == dict.fromkeys(["disk", "wrong", "never"]) | {
        "at": "<vm.first_address>",
        "size": 2,
    }
    assert ["output disk" in stack.warnings[0], "output wrong" in stack.warnings[1]] == [True] * 2
    assert stack.servers["vm"]["networks"] == []


def test_two_outputs_of_one_invalid_resource_are_both_null(stack_of):
    outputs = "{a: {value: {get_resource: it}}, b: {value: {get_attr: [it, value]}}}"
    stack = stack_of(
        more="it: {type: OS::Heat::RandomString, properties: {length: 0}}", outputs=outputs
    )
    assert (stack.outputs, len(stack.warnings)) == ({"a": None, "b": None}, 2)
