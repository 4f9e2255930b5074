"""Groups and nested templates."""

import pytest

from moorage_rpc.exceptions import InvalidRequest

NODE = """
heat_template_version: rocky
parameters:
  role: {type: string, default: none}
  zone: {type: string, default: inner}
  init: {type: string, default: ''}
resources:
  server:
    type: OS::Nova::Server
    properties:
      flavor: m
      image: {list_join: [-, [{get_param: role}, {get_param: zone}, {get_file: f}]]}
      user_data: {get_param: init}
      metadata: {resource_facade: metadata}
outputs:
  OS::stack_id: {value: {get_resource: server}}
  role: {value: {is: {get_param: role}}}
"""
FILES = {"lib/node.yaml": NODE, "lib/f": "beside"}
SERVER = "{type: OS::Nova::Server, properties: {flavor: m, name: 'web%index%'}}"


def group(properties, member=SERVER, keys=""):
    definition = f"resource_def: {member}, {properties}"
    return f"g: {{type: OS::Heat::ResourceGroup, properties: {{{definition}}}, {keys}}}"


def scaling(properties):
    definition = f"resource: {SERVER.replace('%index%', '')}, {properties}"
    return f"g: {{type: OS::Heat::AutoScalingGroup, properties: {{{definition}}}}}"


def names(stack):
    return {key: each["name"] for key, each in stack.servers.items() if key != "vm"}


@pytest.mark.parametrize(
    ("properties", "numbers"),
    [
        ("", [0]),
        ("count: 0", []),
        ("count: '3'", [0, 1, 2]),
        ("count: {get_param: size}, removal_policies: [resource_list: [0]]", [1, 2]),
        ("count: {get_param: unset}", [0]),
    ],
)
def test_a_resource_groups_members(stack_of, properties, numbers):
    assert names(stack_of(more=group(properties))) == {f"g.{n}": f"web{n}" for n in numbers}


@pytest.mark.parametrize(("sizes", "count"), [("", 2), (", desired_capacity: 3", 3)])
def test_a_scaling_groups_members_share_a_name_in_the_cloud(stack_of, sizes, count):
    stack = stack_of(more=scaling(f"min_size: 2, max_size: 3{sizes}"))
    assert list(names(stack).values()) == ["web", "demo-g-1", "demo-g-2"][:count]
    assert stack.servers["g.1"]["display_name"] == "web"


def test_a_nested_template_has_its_own_parameters_files_and_facade(stack_of):
    more = """
init: {type: OS::Heat::SoftwareConfig, properties: {config: '#!/bin/sh'}}
n: {type: lib/node.yaml, metadata: {a: b}, properties: {role: 1.10, init: {get_resource: init}}}"""
    environment = "{parameter_defaults: {zone: east, role: unused}, parameters: {size: 1}}"
    server = stack_of(more=more, files=FILES, environments=[environment]).servers["n.server"]
    assert server == server | {
        "name": "demo-n-server",
        "image": "1.10-east-beside",
        "user_data": "#!/bin/sh",
        "metadata": {"a": "b"},
    }


def test_a_template_may_stand_in_for_the_type_that_it_uses(stack_of):
    environment = "resource_registry: {'OS::Nova::Server': ../lib/node.yaml}"
    stack = stack_of(more="vm: {type: OS::Nova::Server}", files=FILES, environments=[environment])
    assert list(stack.servers) == ["vm.server"]


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("refs", ["<g.0.server>", "<g.1.server>"]),
        ("refs, 1", "<g.1.server>"),
        ("refs_map", {"0": "<g.0.server>", "1": "<g.1.server>"}),
        ("role, is", ["r0", "r1"]),
        ("attributes, role, is", {"0": "r0", "1": "r1"}),
        ("outputs_list, role, is", ["r0", "r1"]),
        ("resource.1", "<g.1.server>"),
        ("resource.1.role", {"is": "r1"}),
        ("resource.1.resource.server.name", "demo-g-1-server"),
        ("current_size", 2),
    ],
)
def test_a_groups_attributes(stack_of, path, value):
    more = group("count: 2, index_var: '#'", "{type: lib/node.yaml, properties: {role: 'r#'}}")
    outputs = f"{{it: {{value: {{get_attr: [g, {path}]}}}}}}"
    assert stack_of(more=more, files=FILES, outputs=outputs).outputs == {"it": value}


def test_dependencies_reach_into_and_out_of_a_group(stack_of):
    more = group("count: 3", keys="depends_on: vm, update_policy: {rolling_update: {}}")
    more += "\nlast: {type: OS::Nova::Server, depends_on: g, properties: {flavor: m}}"
    assert stack_of(more=more).depends_on == {
        "vm": [],
        "g.0": ["vm"],
        "g.1": ["g.0", "vm"],
        "g.2": ["g.1", "vm"],
        "last": ["g.0", "g.1", "g.2", "vm"],
    }


def test_only_what_a_server_uses_can_refuse_a_nested_template(stack_of):
    node = NODE.replace("parameters:", "parameters:\n  pool: {type: string}")
    more = "n: {type: lib/node.yaml, properties: {pool: {get_resource: volume}%s}}"
    assert "n.server" in stack_of(more=more % "", files=FILES | {"lib/node.yaml": node}).servers
    with pytest.raises(
        InvalidRequest, match=r"resource n\.server: image needs the resource volume"
    ):
        stack_of(more=more % ", role: {get_resource: volume}")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (group("count: -1"), "property count"),
        (group("count: 1000000000"), "past the limit of 20,000"),
        (group("count: {get_attr: [ip, ip]}"), "count cannot depend on .* ip"),
        (group("removal_policies: [resource_list: [some-id]]"), "by their numbers"),
        (group("", keys="update_policy: {rolling_update: {pause_time: 9}}"), "pause_time"),
        (scaling("min_size: 1, max_size: 2, desired_capacity: 3"), "from min_size to max_size"),
        ("n: {type: lib/node.yaml, properties: {rolle: x}}", "has no parameter rolle"),
        ("n: {type: lib/absent.yaml}", "lib/absent.yaml"),
        ("n: {type: t.yaml}", "past the limit of 16 levels"),
        (group("") + "\ng.0: {type: OS::Heat::None}", "the same full name"),
    ],
)
def test_a_refusal(stack_of, more, words):
    with pytest.raises(InvalidRequest, match=words):
        stack_of(more=more, files=FILES)


@pytest.mark.parametrize(
    ("kind", "text"),
    [("json", '{"hunter": ["swordfish", 12.50]}'), ("comma_delimited_list", "hunter,swordfish")],
)
def test_a_hidden_value_stays_hidden_in_another_type(stack_of, kind, text):
    head = "heat_template_version: rocky\nparameters: {p: {type: %s}}\n"
    files = {
        "n.yaml": head % kind + "outputs: {it: {value: {get_param: p}}}",
        "t.yaml": head % "string, hidden: true"
        + "resources: {n: {type: n.yaml, properties: {p: {get_param: p}}}}\n"
        + "outputs: {it: {value: {get_attr: [n, it]}}}",
    }
    stack = stack_of(files=files, p=text)
    assert "hunter" in str(stack.outputs)
    assert set(str(stack.secrets.shown(stack.outputs["it"]))) <= set("*[]{}:,' ")
