import json

import pytest
import yaml

from moorage.cli.heat.template import Environment, parse_template
from moorage.cli.heat.translate import size_servers, translate
from moorage.cli.heat.validation import check_against
from moorage_rpc.exceptions import InvalidRequest

BASE = """
heat_template_version: wallaby
parameters:
  unset: {type: string}
  size: {type: number, default: 2, constraints: [range: {min: 1, max: 4}]}
  names: {type: comma_delimited_list, default: "a, b"}
  sites: {type: json, default: {east: [e0, e1]}}
  big: {type: boolean, default: "no"}
conditions:
  big: {get_param: big}
  small: {and: [{not: big}, {equals: [{get_param: size}, 2]}]}
  circle: {not: circle}
resources:
  net: {type: OS::Neutron::Net}
  other: {type: OS::Neutron::Net}
  sub: {type: OS::Neutron::Subnet, properties: {network_id: {get_resource: net}, cidr: 10.0.0.0/24}}
  port: {type: OS::Neutron::Port, properties: {network: {get_resource: net}}}
  ip: {type: OS::Nova::FloatingIP}
  volume: {type: OS::Cinder::Volume, properties: {size: {yaql: {}}}}
"""


def stack_of(server="", more="{}", environments=(), **parameters):
    data = yaml.safe_load(BASE)
    properties = {"flavor": "m"} | yaml.safe_load(f"{{{server}}}")
    data["resources"]["vm"] = {"type": "OS::Nova::Server", "properties": properties}
    data["resources"] |= yaml.safe_load(more)
    template = parse_template(data, "t.yaml")
    return translate(template, "demo", environments, parameters, {"f": "text"}.get, str)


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
        ("{if: [{equals: [{get_param: unset}, x]}, a, b]}", "<if of <equals of <unset>>>"),
    ],
)
def test_functions(expression, value):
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
def test_a_placeholder_passes_the_check_and_stops_apply(networks):
    stack = stack_of("networks: " + networks.replace("UNSET", "{get_param: unset}"))
    shown = json.loads(json.dumps(stack.servers["vm"]["networks"]))
    assert shown == yaml.safe_load(networks.replace("UNSET", "<unset>"))
    with pytest.raises(InvalidRequest, match="need a value: unset"):
        stack.refuse_if_incomplete()


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ("networks: [{port: {get_attr: [a, b]}}]", "property networks: the function get_attr"),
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
def test_a_refusal_names_its_place(server, words):
    with pytest.raises(InvalidRequest, match=rf"^t\.yaml: resource vm.*{words}"):
        stack_of(server)


def test_a_skipped_resource_that_matters_is_refused():
    with pytest.raises(InvalidRequest, match="networks needs the resource volume"):
        stack_of("networks: [{port: {get_resource: volume}}]").refuse_if_incomplete()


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
def test_each_way_to_attach_a_floating_ip(kind, properties):
    is_association = kind.endswith("Association")
    name = "link" if is_association else "ip"
    more = f"{name}: {{type: OS::{kind}, properties: {{{properties}}}}}"
    stack = stack_of("networks: [{port: {get_resource: port}}]", more)
    assert stack.servers["vm"]["networks"] == [{"port": "port", "floating_ip": "ip"}]
    assert ["could replace" in each for each in stack.warnings] == [True] * is_association


def test_later_sources_of_a_parameter_win():
    sources = [Environment({"size": 3}), Environment(None, {"size": 1, "unset": "d", "foreign": 0})]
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
def test_bad_parameters(given, words):
    with pytest.raises(InvalidRequest, match=words):
        stack_of(**given)


def test_a_false_condition_skips_a_resource():
    more = "spare: {type: OS::Nova::Server, condition: big, properties: {flavor: m}}"
    assert "spare" in stack_of(more=more).skipped
    assert "spare" in stack_of(more=more, big="true").servers


def test_what_lies_outside_the_template_must_exist():
    with pytest.raises(InvalidRequest, match="no flavor m"):
        size_servers(stack_of(), {})
    with pytest.raises(InvalidRequest, match=r"networks\[0\]: there is no network far"):
        check_against(stack_of("networks: [{uuid: far}]"), [], [], [])
